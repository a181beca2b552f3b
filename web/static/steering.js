// Moving a simulated leader with the keyboard, or by dragging across the cameras.

import { $, isForThePage, write } from "./page.js";

const KEYS = {
  ArrowRight: ["right", 1], ArrowLeft: ["right", -1], ArrowUp: ["away", 1], ArrowDown: ["away", -1],
  KeyX: ["up", 1], KeyZ: ["up", -1], Comma: ["turn", 1], Period: ["turn", -1],
  KeyO: ["opening", 1], KeyG: ["opening", -1],
};
const FULL_SPEED_PX = 90;
const down = new Set();
let sides = [], side = 0, isByHand = false, drag = null, wheel = 0;

export function offerSteering(steerable) {
  sides = steerable;
  $("steering").hidden = !sides.length;
  side = sides.length - 1;
  show();
}

// What the operator asks of the leader now, or nothing while the scripted operator has it.
export function wish() {
  if (!isByHand || !sides.length) return null;
  const speeds = { right: 0, away: 0, up: wheel, turn: 0, opening: 0 };
  for (const code of down) speeds[KEYS[code][0]] += KEYS[code][1];
  speeds.right += drag ? (drag.x - drag.fromX) / FULL_SPEED_PX : 0;
  speeds.away += drag ? (drag.fromY - drag.y) / FULL_SPEED_PX : 0;
  wheel = 0;
  for (const name in speeds) speeds[name] = Math.max(-1, Math.min(1, speeds[name]));
  return { side: sides[side], ...speeds };
}

function show() {
  $("by-hand").ariaPressed = isByHand;
  $("side").disabled = !isByHand || sides.length < 2;
  $("cameras").classList.toggle("steered", isByHand);
  write("side-name", sides[side] === "left" ? "Left arm" : "Right arm");
  write("steering-help", isByHand
    ? "Arrows or a drag move it. Z, X or the wheel lower and raise it. Comma and full stop turn. G grips, O opens."
    : "The scripted operator moves them whenever a human has control.");
}

$("by-hand").onclick = () => { isByHand = !isByHand; show(); };
$("side").onclick = () => { side = (side + 1) % sides.length; show(); };
addEventListener("keydown", (event) => {
  if (!(isByHand && event.code in KEYS && isForThePage(event))) return;
  event.preventDefault();
  down.add(event.code);
});
addEventListener("keyup", (event) => down.delete(event.code));
addEventListener("blur", () => { down.clear(); drag = null; });
$("cameras").onpointerdown = (event) => {
  $("cameras").setPointerCapture(event.pointerId);
  drag = { fromX: event.x, fromY: event.y, x: event.x, y: event.y };
};
$("cameras").onpointermove = ({ x, y }) => drag && Object.assign(drag, { x, y });
$("cameras").onlostpointercapture = () => { drag = null; };
$("cameras").onwheel = (event) => {
  if (!isByHand) return;
  event.preventDefault();
  wheel = -Math.sign(event.deltaY);
};
