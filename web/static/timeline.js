// An episode's control sources, subtasks, joints and scores, one above another.

export const LEFT_PX = 84;
const GAP_PX = 5;
const LINES = ["#7fa9ff", "#35c48a", "#f2c744", "#f28ab2", "#a78bfa", "#5ed6e0", "#eef1f7"];
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

export function drawTimeline(canvas, { card, curves, joints, pending }) {
  const { scores, step } = curves;
  const lanes = [["Control", 14, control], ["Subtasks", 17, subtasks], ["Joints", scores ? 62 : 110, jointLines]];
  if (scores) lanes.push(["Value", 40, score("value", "link")], ["Advantage", 40, score("advantage", "good")]);
  const width = canvas.clientWidth, height = lanes.reduce((sum, [, px]) => sum + px + GAP_PX, 0);
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.height = `${height}px`;
  const pen = canvas.getContext("2d"), x = (frame) => LEFT_PX + ((width - LEFT_PX) * frame) / card.frames;
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });

  function band([start, end], px, fill) {
    pen.fillStyle = fill;
    pen.fillRect(x(start), 0, Math.max(1, x(end) - x(start)), px);
  }

  function line(values, first, px, [low, high], stroke, dashes = []) {
    pen.beginPath();
    values.forEach((value, at) => value === null || pen.lineTo(x(first + at * step + 0.5), px - 3 - ((px - 6) * (value - low)) / (high - low)));
    Object.assign(pen, { strokeStyle: stroke, lineWidth: dashes.length ? 1 : 1.5 });
    pen.setLineDash(dashes);
    pen.stroke();
  }

  function control(px) {
    for (const [source, ...span] of card.control) band(span, px, colour(source));
  }

  function subtasks(px) {
    if (pending) band(pending, px, `${colour("link")}66`);
    for (const { start_frame: start, end_frame: end, instruction } of card.subtasks) {
      pen.save();
      pen.beginPath();
      pen.rect(x(start), 0, x(end) - x(start) - 1, px);
      pen.clip();
      band([start, end], px, "#3b4660");
      pen.fillStyle = colour("ink");
      pen.fillText(instruction, x(start) + 5, px / 2 + 1);
      pen.restore();
    }
  }

  // Each joint has its own scale, of at least a few units so that noise stays flat.
  function jointLines(px) {
    joints.forEach((joint, at) => {
      const range = rangeOf([...curves.state[joint], ...curves.action[joint]], 4), stroke = LINES[at % LINES.length];
      line(curves.state[joint], 0, px, range, stroke);
      if (joints.length > 1) return;
      line(curves.action[joint], 0, px, range, stroke, [3, 3]);
      write(`${range[0].toFixed(0)} to ${range[1].toFixed(0)}`, px / 2 + 15);
    });
  }

  function score(name, stroke) {
    return (px) => {
      const range = rangeOf([0, ...scores[name]], 0.01);
      for (const span of scores.selected) band(span, px, `${colour("gold")}38`);
      line(scores[name].map(() => 0), scores.first, px, range, colour("hold"), [2, 4]);
      line(scores[name], scores.first, px, range, colour(stroke));
    };
  }

  function write(text, y) {
    pen.fillStyle = colour("soft");
    pen.fillText(text, 0, y, LEFT_PX - 6);
  }

  const [first, end] = card.trim ?? [0, card.frames];
  for (const [name, px, draw] of lanes) {
    write(name, px / 2);
    band([0, card.frames], px, colour("page"));
    draw(px);
    for (const span of [[0, first], [end, card.frames], ...card.excluded]) if (span[0] < span[1]) band(span, px, "#000b");
    pen.translate(0, px + GAP_PX);
  }
}

function rangeOf(values, least) {
  const known = values.filter((it) => it !== null), low = Math.min(...known), high = Math.max(...known);
  const spare = Math.max(0, least - (high - low)) / 2;
  return [low - spare, high + spare];
}
