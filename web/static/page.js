// What both pages use. Text only ever enters a page as text.

const TYPING_PAUSE_MS = 1500;
let ignoring = null;

export const $ = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function write(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

export function clock(seconds, decimals = 0) {
  const cut = Math.floor(seconds * 10 ** decimals + 1e-6) / 10 ** decimals;
  const rest = (cut % 60).toFixed(decimals).padStart(decimals ? 3 + decimals : 2, "0");
  return `${Math.floor(cut / 60)}:${rest}`;
}

export function camera(name, view) {
  return make("figure", {}, view, make("figcaption", {}, name));
}

export function isForThePage(event) {
  const isTyping = event.target.closest?.("input, select, dialog[open]");
  return !(isTyping || event.ctrlKey || event.metaKey || event.altKey);
}

// What is left of some typing must not act as keys, but for these.
export function ignoreTyping(exceptions) {
  ignoring = { exceptions, lastMs: performance.now() };
}

function isIgnored(key) {
  if (!ignoring || performance.now() - ignoring.lastMs > TYPING_PAUSE_MS) return false;
  ignoring.lastMs = performance.now();
  return !ignoring.exceptions.includes(key);
}

// A button's `data-key` clicks it. A click leaves no focus behind, which would take Enter.
export function bindKeys() {
  addEventListener("keydown", (event) => {
    if (!isForThePage(event)) return;
    const key = event.key.length > 1 ? event.key : event.key.toLowerCase();
    const button = [...document.querySelectorAll("[data-key]")].find((it) => it.dataset.key === key);
    if (isIgnored(key) || !button || (key === "Enter" && event.target.matches("button"))) return;
    event.preventDefault();
    if (!button.hidden && (!event.repeat || "repeats" in button.dataset)) button.click();
  });
  addEventListener("pointerup", (event) => event.target.closest?.("button")?.blur());
}
