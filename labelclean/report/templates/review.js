"use strict";
const byId = (id) => document.getElementById(id);
const { storageKey, classes, earlier, suspects } = JSON.parse(byId("state").textContent);
const cards = [...byId("suspects").children];
const filters = Object.fromEntries(
  ["class", "pair", "split", "rule", "state"].map((name) => [name, byId(`filter-${name}`)]),
);
const COLUMNS = ["path", "label", "decision", "new_label", "split", "sample", "copy", "copies"];
const FORMAT_VERSION = 1;

// Decisions are kept by content, so that they also outlast a new report on the same dataset.
const keyOf = ({ sample, copy, copies }) => `${sample}/${copy}/${copies}`;
const undoable = [];
let decisions = new Map();
let current = 0;

function notify(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = false;
}

function withStorage(use) {
  try {
    use(window.localStorage);
  } catch {
    notify("This browser is not keeping your progress. Save decisions.csv before you leave.");
  }
}

function load() {
  withStorage((storage) => {
    decisions = new Map(JSON.parse(storage.getItem(storageKey) ?? "[]").map((d) => [keyOf(d), d]));
  });
  // A label that was edited since has not been looked at.
  for (const suspect of suspects) {
    if (decisions.get(keyOf(suspect))?.label !== suspect.label) decisions.delete(keyOf(suspect));
  }
}

function set(index, decision) {
  decisions.delete(keyOf(suspects[index]));
  if (decision) decisions.set(keyOf(decision), decision);
  withStorage((storage) => storage.setItem(storageKey, JSON.stringify([...decisions.values()])));
  paint(index);
  count();
}

function decide(index, action, newLabel = "") {
  const { path, label, split, sample, copy, copies } = suspects[index];
  if (action === "relabel" && newLabel === label) [action, newLabel] = ["keep", ""];
  const before = decisions.get(keyOf(suspects[index]));
  const clears = before?.decision === action && before.new_label === newLabel;
  undoable.push({ index, before });
  const made = { path, label, decision: action, new_label: newLabel, split, sample, copy, copies };
  set(index, clears ? undefined : made);
  if (clears) return focus(index);
  const next = neighbour(index, 1) ?? neighbour(index, -1);
  cards[index].hidden = !fits(suspects[index]);
  count();
  focus(neighbour(index, 1) ?? (cards[index].hidden ? next : index));
}

function act(index, action) {
  const { suggested } = suspects[index];
  if (action === "other") {
    focus(index);
    byId("new-label").value = byId("chooser").returnValue = "";
    byId("new-label").setCustomValidity("");
    byId("chooser").showModal();
  } else if (action !== "relabel") decide(index, action);
  else if (suggested) decide(index, action, suggested);
}

function undo() {
  const last = undoable.pop();
  if (!last) return;
  cards[last.index].hidden = false;
  set(last.index, last.before);
  focus(last.index);
}

function paint(index) {
  const made = decisions.get(keyOf(suspects[index]));
  const isOther = made?.decision === "relabel" && made.new_label !== suspects[index].suggested;
  const pressed = isOther ? "other" : made?.decision;
  cards[index].dataset.decision = made?.decision ?? "";
  for (const button of cards[index].querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.dataset.action === pressed);
  }
  const words = { keep: `Kept as ${made?.label}`, relabel: `Now ${made?.new_label}`, drop: "Dropped" };
  cards[index].querySelector("output").textContent = words[made?.decision] ?? "";
}

function count() {
  const decided = suspects.filter((suspect) => decisions.has(keyOf(suspect))).length;
  const shown = cards.filter((card) => !card.hidden).length;
  const filtered = shown < cards.length ? `, ${shown} shown` : "";
  byId("progress").textContent = `${decided} of ${cards.length} decided${filtered}`;
  byId("undo").disabled = !undoable.length;
  byId("nothing").hidden = shown > 0;
}

function fits(suspect) {
  const [label, suggested] = JSON.parse(filters.pair.value || "[]");
  const passes = {
    class: (name) => name === suspect.label || name === suspect.suggested,
    pair: () => label === suspect.label && suggested === suspect.suggested,
    split: (name) => name === suspect.split,
    rule: (name) => suspect.rules.includes(name),
    state: (name) => decisions.has(keyOf(suspect)) === (name === "decided"),
  };
  return Object.entries(filters).every(([name, { value }]) => !value || passes[name](value));
}

function refresh() {
  cards.forEach((card, index) => {
    card.hidden = !fits(suspects[index]);
    paint(index);
  });
  count();
  const open = cards.findIndex((card) => !card.hidden && !card.dataset.decision);
  mark(open >= 0 ? open : neighbour(-1, 1));
}

function neighbour(index, step) {
  do index += step;
  while (cards[index]?.hidden);
  return cards[index] ? index : undefined;
}

function mark(index) {
  cards[current]?.classList.remove("current", "enlarged");
  current = index;
  cards[current]?.classList.add("current");
}

function focus(index) {
  if (index === undefined) return;
  if (index !== current) mark(index);
  cards[index].focus({ preventScroll: true });
  cards[index].scrollIntoView({ block: "nearest" });
}

function enlarge(index) {
  cards[index].classList.toggle("enlarged");
  focus(index);
}

function showOnly(name, value, title) {
  for (const filter of Object.values(filters)) filter.value = "";
  if (![...filters[name].options].some((option) => option.value === value)) {
    filters[name].add(new Option(title, value));
  }
  filters[name].value = value;
  refresh();
  byId("review").scrollIntoView();
  cards[current]?.focus({ preventScroll: true });
}

function showPair(label, suggested) {
  const known = [...filters.pair.options].find(({ value }) => {
    const pair = JSON.parse(value || "[]");
    return pair[0] === label && pair[1] === suggested;
  });
  if (label === suggested) showOnly("class", label, label);
  else showOnly("pair", known?.value ?? JSON.stringify([label, suggested]), `${label} → ${suggested}`);
}

// An apostrophe keeps a spreadsheet from running a name as a formula. The reader takes it off.
function cell(value) {
  const text = String(value).replace(/^(?='*(\s*[=+\-@]|[\t\r]))/, "'");
  return `"${text.replaceAll('"', '""')}"`;
}

function save() {
  const kept = earlier.filter((decision) => !decisions.has(keyOf(decision)));
  const rows = [...kept, ...decisions.values()];
  const lines = [
    [...COLUMNS, "format_version"],
    ...rows.map((decision) => [...COLUMNS.map((name) => cell(decision[name])), FORMAT_VERSION]),
  ];
  const text = `\ufeff${lines.map((line) => line.join(",")).join("\n")}\n`;
  const link = Object.assign(document.createElement("a"), { download: "decisions.csv" });
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.click();
  notify(`Saved ${rows.length} in decisions.csv, among your downloads. Run the same command with --decisions and that file.`);
}

function isInView(card) {
  const { top, bottom } = card.getBoundingClientRect();
  return bottom > 0 && top < window.innerHeight;
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isList = event.target.matches("select");
  if (byId("chooser").open || event.altKey || isList) return;
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" && key !== "s") return;
    (key === "z" ? undo : save)();
    return event.preventDefault();
  }
  const action = { k: "keep", r: "relabel", o: "other", d: "drop" }[key];
  const step = { arrowdown: 1, arrowup: -1 }[key];
  const card = cards[current];
  if (key === "s" || key === "u") (key === "s" ? save : undo)();
  else if (!card || card.hidden || !(action || step || key === "z")) return;
  else if (!isInView(card)) {
    if (step) return; // the arrows still scroll the rest of the page
    focus(current); // nothing is decided unseen
  } else if (step) {
    if (neighbour(current, step) === undefined) return;
    focus(neighbour(current, step));
  } else if (!action) enlarge(current);
  else if (!event.repeat) act(current, action);
  event.preventDefault();
});

byId("suspects").addEventListener("click", ({ target }) => {
  const index = cards.indexOf(target.closest(".suspect"));
  const action = target.closest("button")?.dataset.action;
  if (index < 0) return;
  if (action) return act(index, action);
  (target.matches(".main") ? enlarge : focus)(index);
});
document.addEventListener("click", ({ target }) => {
  const pair = target.closest("[data-label]")?.dataset;
  if (pair) showPair(pair.label, pair.suggested ?? pair.label);
});
byId("new-label").addEventListener("input", ({ target }) => {
  target.setCustomValidity(classes.includes(target.value) ? "" : "Choose one of the dataset's classes.");
});
byId("chooser").addEventListener("close", ({ target }) => {
  if (target.returnValue) decide(current, "relabel", byId("new-label").value);
});
for (const filter of Object.values(filters)) {
  filter.addEventListener("change", refresh);
  // After a choice with the mouse, the keys should decide, and not search the list.
  filter.addEventListener("change", () => filter.matches(":hover") && filter.blur());
}
byId("undo").addEventListener("click", undo);
byId("save").addEventListener("click", save);
window.addEventListener("storage", ({ key }) => {
  if (key !== storageKey) return;
  load();
  refresh();
});
byId("class-names").append(...classes.map((name) => new Option(name, name)));
load();
refresh();
