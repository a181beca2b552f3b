import { $, bindKeys, clock, isForThePage, make, write } from "./page.js";
import { Player } from "./player.js";
import { drawTimeline } from "./timeline.js";

const NOTICE_MS = 5000, SEARCH_PAUSE_MS = 200;
let dataset, player, page, card, curves, pending = null, unsaved = [], work = Promise.resolve(), noticeTimer, searchTimer;

function tell(text) {
  write("notice", text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => write("notice", ""), NOTICE_MS);
}

// Another dataset may be served here by now.
function addressOf(path) {
  const url = new URL(path, location);
  if (dataset) url.searchParams.set("dataset", dataset.id);
  return url;
}

async function ask(path, labels) {
  const answer = await fetch(addressOf(path), labels && { method: "POST", body: JSON.stringify(labels) }).catch(() => {
    throw new Error("evorl review is not running, so nothing was saved.");
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

// In the order of the keys, so that a quick J and S label the episode that they were meant for.
function inTurn(job) {
  work = work.then(job).catch((error) => tell(error.message));
}

async function list(first) {
  const chosen = [...$("filters").children].filter((it) => it.value).map((it) => [it.name, it.value]);
  page = await ask(`/pages/${first}?${new URLSearchParams([...chosen, ["words", $("words").value]])}`);
  const last = page.first + page.rows.length, count = (it) => it.toLocaleString("en");
  write("matches", page.matches ? `${count(page.first + 1)}–${count(last)} of ${count(page.matches)}` : "None");
  $("earlier").disabled = !page.first;
  $("later").disabled = last >= page.matches;
  showList();
}

// The buttons stay, since an edit may be saved in the middle of a click on one.
function showList() {
  const buttons = $("episodes").children;
  while (buttons.length > page.rows.length) $("episodes").lastChild.remove();
  while (buttons.length < page.rows.length) $("episodes").append(make("button", {}, make("b"), make("span"), make("span", { className: "soft" })));
  page.rows.forEach((row, at) => {
    const [number, kind, length] = Object.assign(buttons[at], {
      className: row.discarded ? "discarded" : "",
      ariaCurrent: row.episode_index === card?.episode_index,
      title: row.outcome ?? "unlabelled",
      onclick: () => inTurn(() => open(row.episode_index)),
    }).children;
    Object.assign(number, { className: `dot ${row.outcome}`, textContent: row.episode_index });
    kind.textContent = row.evaluation ? "evaluation" : row.kind;
    length.textContent = `${row.quality ? `★${row.quality} ` : ""}${clock(row.frames / dataset.fps)}`;
  });
}

async function search() {
  await list(0);
  page.matches ? await open(page.rows[0].episode_index) : (card = null);
  $("episode").hidden = !page.matches;
  $("nothing").hidden = Boolean(page.matches);
}

async function open(index) {
  const path = `/episodes/${index}`, none = { step: 1, state: [], action: [], scores: null };
  // A damaged table must not keep its episode from being discarded.
  [card, curves] = await Promise.all([ask(path), ask(`${path}/curves`).catch((error) => tell(error.message) ?? none)]);
  pending = null;
  history.replaceState(null, "", `#${index}`);
  $("episode").hidden = false;
  player.open(index, card.frames);
  show();
  $("episodes").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

// By number, since a label may have taken the open episode out of the filter.
async function step(way) {
  const from = card?.episode_index ?? -1;
  const beyond = () => page.rows.filter((it) => way * (it.episode_index - from) > 0).at(way > 0 ? 0 : -1);
  if (!beyond()) await list(page.first);
  if (!beyond()) await list(Math.max(0, page.first + way * page.size));
  if (beyond()) await open(beyond().episode_index);
}

function label(labelsOf) {
  inTurn(async () => {
    if (!card) return;
    const path = `/episodes/${card.episode_index}`;
    card = await ask(path, labelsOf(await ask(path))); // it may have been edited elsewhere
    show();
    if (curves.scores) write("scores-note", (await ask("/dataset")).scores_note);
  });
}

function show() {
  const takeovers = card.has_policy && `${card.takeovers} takeover${card.takeovers === 1 ? "" : "s"}`;
  const facts = [card.discarded && "DISCARDED", card.kind, card.outcome === "aborted" && `aborted: ${card.end_reason}`, takeovers, card.checkpoint, card.instruction];
  write("title", `Episode ${card.episode_index}`);
  write("facts", ($("facts").title = facts.filter(Boolean).join(" · ")));
  for (const button of document.querySelectorAll("[data-outcome]")) button.ariaPressed = button.dataset.outcome === (card.outcome ?? "");
  for (const button of $("quality").children) button.ariaPressed = Number(button.dataset.key) === card.quality;
  $("discard").ariaPressed = card.discarded;
  write("discarding", card.discarded ? "Restore" : "Discard");
  write("mistakes", `${card.mistakes ?? "–"}`);
  $("trial").hidden = !card.trial;
  const typed = { note: card.note, attempts: card.stage_attempts.join(" "), done: card.stages_done };
  for (const id in typed) if (document.activeElement !== $(id)) $(id).value = typed[id] ?? "";
  $("subtasks").replaceChildren(...card.subtasks.map((it) => make(
    "div", {},
    make("button", { onclick: () => player.seek(it.start_frame) }, `${it.start_frame}..${it.end_frame}`),
    make("span", {}, it.instruction),
    make("button", { ariaLabel: "Remove", onclick: () => removeSubtasks((other) => JSON.stringify(other) === JSON.stringify(it)) }, "✕"),
  )));
  page.rows = page.rows.map((row) => (row.episode_index === card.episode_index ? card : row));
  showList();
  draw();
}

function draw() {
  if (!card) return;
  const names = Object.keys(dataset.joint_units), chosen = $("joints").value;
  const joints = [...curves.state.keys()].filter((at) => names[at].startsWith(chosen));
  drawTimeline($("timeline"), { card, curves, joints, pending });
}

function removeSubtasks(isMeant) {
  label((it) => ({ subtasks: it.subtasks.filter((subtask) => !isMeant(subtask)) }));
}

// With no start given, a subtask begins where the one before it ends.
function endSubtask() {
  const end = player.frame + 1, ends = [...card.subtasks, ...unsaved].map((it) => it.end_frame).filter((it) => it < end);
  const start = pending?.[0] ?? Math.max(0, ...ends);
  pending = [Math.min(start, end - 1), Math.max(start + 1, end)];
  player.seek(end - 1);
  draw();
}

$("subtask").onkeydown = (event) => {
  const instruction = $("subtask").value.trim();
  if (event.key !== "Enter" || !instruction) return;
  if (!pending) endSubtask();
  const [start_frame, end_frame] = pending, isElsewhere = (it) => it.start_frame !== start_frame || it.end_frame !== end_frame;
  label((it) => ({ subtasks: [...it.subtasks.filter(isElsewhere), { start_frame, end_frame, instruction }].sort((a, b) => a.start_frame - b.start_frame) }));
  unsaved.push({ end_frame });
  inTurn(() => unsaved.shift());
  if (![...$("earlier-subtasks").options].some((it) => it.value === instruction)) $("earlier-subtasks").append(new Option(instruction));
  pending = null;
  $("subtask").value = "";
};
$("in").onclick = () => { pending = [player.frame, player.frame + 1]; draw(); };
$("out").onclick = () => { endSubtask(); $("subtask").focus(); };
for (const button of document.querySelectorAll("[data-outcome]")) button.onclick = () => label(() => ({ outcome: button.dataset.outcome || null }));
for (const quality of [1, 2, 3, 4, 5]) {
  $("quality").append(make("button", { onclick: () => label((it) => ({ quality: it.quality === quality ? null : quality })) }, quality));
  $("quality").lastChild.dataset.key = quality;
}
$("more").onclick = () => label((it) => ({ mistakes: (it.mistakes ?? 0) + 1 }));
$("fewer").onclick = () => label((it) => ({ mistakes: Math.max(0, (it.mistakes ?? 0) - 1) }));
$("discard").onclick = () => label((it) => ({ discarded: !it.discarded }));
$("note").onchange = ({ target: { value } }) => label(() => ({ note: value.trim() || null }));
$("attempts").onchange = ({ target: { value } }) => label(() => ({ stage_attempts: value.split(/[\s,;]+/).filter(Boolean) }));
$("done").onchange = ({ target: { value } }) => label(() => ({ stages_done: value.trim() || null }));
$("undo").onclick = () => inTurn(async () => {
  const undone = await ask("/undo", {}), what = Object.keys(undone.new).join(", ");
  tell(undone.changes > 1 ? `Undid an edit of ${undone.changes} episodes.` : `Undid ${what} of ${undone.episode === null ? "the dataset" : `episode ${undone.episode}`}.`);
  await list(page.first);
  if (undone.episode !== null) await open(undone.episode);
});
$("next").onclick = () => inTurn(() => step(1));
$("previous").onclick = () => inTurn(() => step(-1));
$("earlier").onclick = () => inTurn(() => list(page.first - page.size));
$("later").onclick = () => inTurn(() => list(page.first + page.size));
$("joints").onchange = () => { $("joints").blur(); draw(); };
$("filters").onchange = ({ target }) => { target.blur(); inTurn(search); };
$("words").oninput = () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout($("words").onblur, SEARCH_PAUSE_MS);
};
$("words").onblur = () => { // before any key that follows
  if (searchTimer) inTurn(search);
  searchTimer = clearTimeout(searchTimer);
};
addEventListener("pagehide", () => {
  const note = $("note").value.trim() || null;
  if (card && document.activeElement === $("note") && note !== card.note) {
    navigator.sendBeacon(addressOf(`/episodes/${card.episode_index}`), JSON.stringify({ note }));
  }
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" || (event.key === "Enter" && event.target.matches("input"))) event.target.blur();
  if (!isForThePage(event)) return;
  if (event.key === "/") {
    event.preventDefault();
    $("words").focus();
  }
  const { frame } = player, isHere = (it) => it.start_frame <= frame && frame < it.end_frame;
  if (event.key === "Delete") removeSubtasks(isHere);
});
addEventListener("resize", draw);
bindKeys();

inTurn(async () => {
  dataset = await ask("/dataset");
  write("name", dataset.name);
  write("task", dataset.task);
  write("scores-note", dataset.scores_note);
  const usual = { outcome: ["success", "failure", "timeout", "unlabelled"], use: ["training", "discarded"], quality: [..."12345", "none"] };
  $("filters").append(...Object.entries(dataset.choices).map(([name, seen]) => {
    const choices = [...new Set([...(usual[name] ?? []), ...seen])].map((it) => new Option(it));
    return make("select", { name, ariaLabel: name }, new Option(`Any ${name}`, ""), ...choices);
  }));
  const names = Object.keys(dataset.joint_units), sides = ["left", "right"].filter((it) => names.some((name) => name.startsWith(`${it}_`)));
  $("joints").append(
    ...sides.map((it) => new Option(`The ${it} arm`, `${it}_`)),
    new Option("All joints", ""),
    ...names.map((it) => new Option(`${it} (${dataset.joint_units[it]})`, it)),
  );
  player = new Player(dataset.cameras, dataset.fps, tell);
  const linked = /^#\d{1,9}$/.test(location.hash) && Number(location.hash.slice(1));
  await (linked ? list(linked).then(() => open(linked)) : search());
});
