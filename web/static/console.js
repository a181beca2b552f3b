import { $, bindKeys, camera, clock, ignoreTyping, isForThePage, make, write } from "./page.js";
import { offerSteering, wish } from "./steering.js";

const BEAT_MS = 100, SILENCE_MS = 1500, RETRY_MS = 1000, STALE_IMAGE_MS = 1500;
const TITLES = { policy: "Policy", human: "Human", hold: "Holding", paused: "Paused", fault: "Fault", unknown: "No signal" };
const EVENTS = ["start", "success", "failure", "undo", "discard", "pause", "resume", "home"];
const holders = new Set(); // Space, and each finger on the button
let socket, setting, state = {}, views = [], decoding = [], heardMs = 0, seenMs = 0, isRollBack = false;

function send(request) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ ...request, seen_ms: seenMs }));
}

function connect() {
  socket = new WebSocket(`ws://${location.host}/socket`);
  socket.binaryType = "arraybuffer";
  socket.onclose = () => {
    loseContact();
    setTimeout(connect, RETRY_MS);
  };
  socket.onmessage = async ({ data }) => {
    heardMs = performance.now();
    if (typeof data !== "string") return decoding.push(paint(data));
    const message = JSON.parse(data);
    seenMs = message.stamp_ms ?? seenMs;
    message.setting ? setUp(message.setting) : show(message.state);
    await Promise.allSettled(decoding.splice(0));
    send({ view: document.hidden ? "state" : "images" });
  };
}

function loseContact() {
  loseHold();
  show({ control: "unknown", advice: "This page has lost the run, and is trying again. Use the pedal or the terminal." });
}

async function paint(data) {
  const view = views[new Uint8Array(data)[0]], image = await createImageBitmap(new Blob([data.slice(1)]));
  if (view.width !== image.width) Object.assign(view, { width: image.width, height: image.height });
  view.getContext("2d").drawImage(image, 0, 0);
  view.paintedMs = performance.now();
  image.close();
}

function setUp(given) {
  setting = given;
  write("task", setting.task);
  write("where", `${setting.rig} · ${setting.dataset}`);
  views = setting.cameras.map(() => make("canvas"));
  $("cameras").replaceChildren(...views.map((view, at) => camera(setting.cameras[at], view)));
  $("takeover").hidden = !setting.may_take_over;
  $("policy").hidden = !setting.has_policy;
  $("stages").hidden = $("undo").hidden = $("rules").hidden = !setting.trial;
  $("changes").hidden = Boolean(setting.trial);
  write("starts", `Starts ${setting.trial?.attempt_starts}.`);
  write("fails", `Fails ${setting.trial?.attempt_fails}.`);
  offerSteering(setting.trial ? [] : setting.steerable_sides);
}

function show(given) {
  const changed = (name) => JSON.stringify(given[name]) !== JSON.stringify(state[name]);
  const isRecording = given.clock_s != null, isLive = given.control !== "unknown";
  const isStill = given.control === "paused" || given.control === "hold";
  const control = given.fault && isStill ? "fault" : given.control;
  if (isRecording && $("swapping").open) { // a pedal has started an episode
    $("swapping").close();
    ignoreTyping(["p"]);
  }
  document.body.dataset.control = control;
  write("control", TITLES[control]);
  write("advice", given.advice);
  write("notice", given.notice ?? "");
  write("clock", isRecording ? clock(given.clock_s) : "");
  write("episode", isLive ? episodeInWords(given, isRecording) : "");
  $("trouble").hidden = !(given.fault || given.waiting_for);
  write("fault", given.fault ? `${given.fault}.` : "Waiting:");
  write("remedy", given.fault ? given.remedy : `${given.waiting_for}.`);
  for (const id of ["takeover", "success", "failure", "undo", "discard"]) $(id).disabled = !isRecording && !(id === "takeover" && holders.size);
  for (const id of ["start", "home", "swap", "roll-back"]) $(id).disabled = isRecording || !isLive;
  $("resume").disabled = !(given.control === "paused" || given.fault);
  if (given.devices) {
    showFigures(given);
    if (changed("counts")) showCounts(given.counts);
    if (changed("devices")) showDevices(given.devices);
    if (setting.trial && (changed("attempts") || !$("stages").firstChild)) showStages(given.attempts ?? []);
  }
  state = given;
}

function episodeInWords({ takes_kept: kept }, isRecording) {
  const wanted = setting.takes_wanted, name = setting.trial ? "trial" : "episode";
  const number = `${name} ${Math.min(kept + 1, wanted ?? Infinity)}${wanted ? ` of ${wanted}` : " of this run"}`;
  return isRecording ? `● Recording ${number} · limit ${clock(setting.limit_s)}` : `Not recording · next is ${number}`;
}

function showFigures({ checkpoint, inference_ms, round_trip_ms, queued_steps, disk_left_s: left }) {
  write("checkpoint", checkpoint ?? "No answer yet");
  write("speed", [
    inference_ms != null && `Inference ${inference_ms.toFixed(0)} ms`,
    round_trip_ms != null && `round trip ${round_trip_ms.toFixed(0)} ms`,
    queued_steps != null && `${queued_steps} steps queued`,
  ].filter(Boolean).join(" · "));
  const time = left >= 7200 ? `${Math.floor(left / 3600)} hours` : `${Math.floor(left / 60)} minutes`;
  write("disk", left == null ? "" : `The disk has room for ${time}.`);
}

function showCounts(counts) {
  const shown = Object.entries({ success: 0, failure: 0, discarded: 0, ...counts });
  $("counts").replaceChildren(...shown.map(([name, count]) => make("div", {}, make("b", {}, count), make("span", { className: `dot ${name}` }, name))));
}

function showDevices(devices) {
  $("devices").replaceChildren(...Object.entries(devices).map(([node, problem]) => {
    const name = node.replace(/^cam_(camera_)?/, "").replaceAll("_", " ");
    return make("span", { className: `dot ${problem ? "failure" : "success"}` }, problem ? `${name}: ${problem}` : name);
  }));
}

function showStages(attempts) {
  $("stages").replaceChildren(...setting.trial.stages.map((stage, at) => {
    const className = at < attempts.length - 1 ? "done" : at < attempts.length ? "open" : "";
    const note = { done: ` ✓ in ${attempts[at]}`, open: ` · attempt ${attempts[at] + 1}`, "": "" }[className];
    return make("li", { className }, make("b", {}, `U${at + 1}${note}`), stage);
  }));
}

function hold(holder) {
  holders.add(holder);
  $("takeover").ariaPressed = true;
  send({ takeover: "held" });
  steer();
}

function release(holder) {
  if (!holders.delete(holder) || holders.size) return;
  $("takeover").ariaPressed = false;
  send({ takeover: "released" });
}

// Only a release hands back. Losing the keyboard, the tab or the link pauses the rig.
function loseHold() {
  if (holders.size) send({ takeover: "lost" });
  holders.clear();
  $("takeover").ariaPressed = false;
}

function steer() {
  const asked = (holders.size || state.control === "human") && state.clock_s != null && document.hasFocus() && wish();
  if (asked) send({ steer: asked });
}

function askToSwap(rollBack) {
  if (setting.trial || !setting.has_policy) return;
  isRollBack = $("location").hidden = rollBack;
  write("swapping-title", rollBack ? "Roll back" : "Swap the checkpoint");
  write("swapping-help", rollBack
    ? "Go back to the checkpoint before the last swap, for every robot on this server?"
    : "A folder on the server's machine, or a Hub id. Every robot on this server gets it.");
  $("swapping").showModal();
}

$("confirm").onclick = () => {
  const swap = $("location").value.trim();
  if (isRollBack || swap) send(isRollBack ? { roll_back: true } : { swap });
  $("swapping").close();
};
$("location").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  event.stopPropagation(); // or the same press would start an episode
  $("confirm").click();
};
$("cancel").onclick = () => $("swapping").close();
$("swapping").onclose = () => document.activeElement.blur();
$("swap").onclick = () => askToSwap(false);
$("roll-back").onclick = () => askToSwap(true);
for (const event of EVENTS) $(event).onclick = () => send({ press: event });
$("takeover").onpointerdown = (event) => {
  if ($("takeover").disabled) return;
  $("takeover").setPointerCapture(event.pointerId);
  hold(event.pointerId);
};
$("takeover").onpointerup = (event) => release(event.pointerId);
$("takeover").onpointercancel = loseHold;
$("takeover").oncontextmenu = () => false;
addEventListener("keydown", (event) => {
  if (event.code !== "Space" || !isForThePage(event)) return;
  event.preventDefault();
  if (!event.repeat && setting?.may_take_over) hold("Space");
});
addEventListener("keyup", (event) => {
  if (event.code !== "Space") return;
  if (holders.has("Space")) event.preventDefault(); // or it would click a button with the focus
  release("Space");
});
addEventListener("blur", loseHold);
document.addEventListener("visibilitychange", loseHold);
setInterval(() => {
  const nowMs = performance.now();
  if (heardMs && nowMs - heardMs > SILENCE_MS && !document.hidden) loseContact();
  if (holders.size) send({ takeover: "held" });
  steer();
  for (const view of views) view.parentNode.classList.toggle("stale", !(nowMs - view.paintedMs < STALE_IMAGE_MS));
}, BEAT_MS);
bindKeys();
connect();
