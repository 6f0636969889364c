// The review itself: joins the parts above to the page's keys and buttons.

const byId = (id) => document.getElementById(id);
const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

const state = JSON.parse(byId("state").textContent);
const list = new CardList(byId("suspects"), state.cards, [byId("toolbar"), byId("status-bar")]);
const filters = new Filters([...byId("toolbar").querySelectorAll("select")], list.cards);
const chooser = new ClassChooser(byId("chooser"), state.classes);
const view = stored("sessionStorage", state.viewKey);
const decisions = new Decisions(
  state,
  stored("localStorage", state.storageKey, () => (byId("no-storage").hidden = false)),
);
const followers = [...document.querySelectorAll("[data-follows]")].map((element) => ({
  element,
  undecided: element.textContent,
}));
const undoable = [];
byId("review").ariaBusy = "true";

// Showing

/** Show a message until the next step, without letting it cover the current card. */
function notify(text) {
  const wasSeen = list.isCurrentSeen;
  byId("notice").textContent = text;
  if (text && wasSeen) list.reveal();
}

const isUndecided = (card) => !decisions.get(card.id);
const acceptable = () => list.shown.filter((card) => card.proposal && isUndecided(card));
const offPage = () => decisions.pending.filter((id) => !list.byId.has(id) && decisions.get(id));

/** Count the fixes of these cards. A doubtful one may well be wrong, so those are named. */
function fixesOf(cards) {
  const doubtful = cards.filter(({ facets }) => facets.status.includes("doubtful")).length;
  return counted(cards.length, "fix", "fixes") + (doubtful ? ` (${doubtful} doubtful)` : "");
}

function paint(cards) {
  for (const card of cards) card.paint(decisions.get(card.id), decisions.isUnsaved(card.id));
  for (const { element, undecided } of followers) {
    const text = decisions.get(element.dataset.follows)?.outcome ?? undecided;
    if (element.textContent !== text) element.textContent = text;
  }
  const [total, shown] = [list.cards.length, list.shown.length];
  const unsaved = decisions.pending.filter((id) => decisions.isUnsaved(id)).length;
  const [fixes, elsewhere] = [acceptable().length, offPage().length];
  const decided = total - list.cards.filter(isUndecided).length;
  byId("progress").textContent =
    `${decided} of ${total} decided${shown < total ? `, ${shown} shown` : ""}`;
  byId("unsaved").textContent = unsaved ? `${unsaved} unsaved` : "";
  byId("accept").textContent = fixes ? `Accept ${fixesOf(acceptable())}` : "Accept fixes";
  byId("accept").disabled = !fixes;
  byId("undo").disabled = !undoable.length;
  byId("nothing").hidden = shown > 0;
  byId("off-page").hidden = !elsewhere;
  byId("off-page-count").textContent = counted(elsewhere, "decision");
}

function filterAndPaint(cards) {
  const passes = filters.test;
  for (const card of cards) {
    const states = [
      isUndecided(card) ? "undecided" : "decided",
      decisions.isUnsaved(card.id) && "unsaved",
    ];
    card.element.hidden = !passes({ ...card.facets, state: states });
  }
  paint(cards);
}

function refresh() {
  filterAndPaint(list.cards);
  list.mark(list.shown.find(isUndecided) ?? list.shown[0]);
}

function showFromTop() {
  notify("");
  refresh();
  byId("review").scrollIntoView();
  list.reveal();
}

/** Follow a figure in a table to its cards. `expected` is the figure, if it counts cards. */
function showOnly({ filters: chosen, expected = 0 }) {
  filters.chosen = JSON.parse(chosen);
  showFromTop();
  list.focus(list.current);
  if (list.shown.length < expected) {
    notify(`This page has ${list.shown.length} of these ${expected}. findings.csv lists them all.`);
  }
}

function signalEnd() {
  const left = list.shown.filter(isUndecided).length;
  const scope = Object.keys(filters.chosen).length ? "these filters show" : "on this page";
  notify(
    `That was the last card ${scope}. ${left ? `${counted(left, "card is", "cards are")} still undecided.` : "Save your decisions."}`,
  );
}

// Deciding

function decisionOf(card, { dataset }, className) {
  const fields = {
    ...JSON.parse(dataset.fields),
    ...(dataset.asks && { [dataset.asks]: className }),
  };
  return {
    action: dataset.action,
    outcome: dataset.asks ? `${dataset.outcome} ${className}` : dataset.outcome,
    basis: card.basis,
    line: decisions.lineOf({ ...card.row, ...fields }),
  };
}

/** Make `[card, decision or null]` changes, as one step that can be undone. */
function change(changes) {
  const cards = changes.map(([card]) => card);
  undoable.push({
    cards,
    revert: decisions.set(changes.map(([card, decision]) => [card.id, decision])),
  });
  notify("");
  filterAndPaint(cards);
}

function decide(card, decision) {
  if (decision.line !== decisions.get(card.id)?.line) change([[card, decision]]);
  const next = list.neighbour(card, 1);
  list.focus(next ?? (card.isShown ? card : list.neighbour(card, -1)));
  if (!next) signalEnd();
}

function act(card, button) {
  if (!button.dataset.asks) return decide(card, decisionOf(card, button));
  list.focus(card);
  chooser.ask((name) =>
    decide(card, decisionOf(card, card.buttonWith("class", name) ?? button, name)),
  );
}

function clear(card) {
  if (!isUndecided(card)) change([[card, null]]);
  list.focus(card.isShown ? card : (list.neighbour(card, 1) ?? list.neighbour(card, -1)));
}

function acceptShown() {
  const cards = acceptable();
  change(cards.map((card) => [card, decisionOf(card, card.proposal)]));
  const left = list.shown.filter(isUndecided);
  list.focus(left[0] ?? (list.current.isShown ? list.current : list.shown[0]));
  const rest = left.length
    ? ` ${counted(left.length, "card has", "cards have")} no proposed fix.`
    : "";
  notify(`Accepted ${fixesOf(cards)}.${rest} Undo takes this back.`);
}

function forgetOffPage() {
  undoable.push({ cards: [], revert: decisions.forget(offPage()) });
  paint([]);
}

function undo() {
  const { cards, revert } = undoable.pop() ?? {};
  if (!revert) return;
  revert();
  notify("");
  filterAndPaint(cards);
  if (!cards.length) return;
  const card = cards.find(({ isShown }) => isShown) ?? cards[0];
  card.element.hidden = false; // nothing changes unseen, whatever the filters are by now
  paint([]);
  list.focus(card);
}

function save() {
  const { text, count } = decisions.save();
  const link = Object.assign(document.createElement("a"), { download: "decisions.csv" });
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.click();
  paint(list.cards);
  notify(
    `Saved ${counted(count, "decision")}. Run the same command with --decisions and your newest ` +
      "download, which may be named decisions (1).csv.",
  );
}

// Keys

const PAGE_KEYS = new Map([
  ["s", save],
  ["u", undo],
]);
const CONTROL_KEYS = new Map([
  ["s", save],
  ["z", undo],
]);
const CARD_KEYS = new Map([
  ["z", (card) => list.toggleEnlarged(card)],
  ["delete", clear],
  ["backspace", clear],
]);
const STEPS = new Map([
  ["arrowdown", 1],
  ["arrowup", -1],
]);

/** Return what a key does now, or nothing if it is left to the browser. */
function commandFor(event) {
  const [key, card] = [keyName(event), list.current];
  if (chooser.isOpen || event.altKey) return null;
  if (event.ctrlKey || event.metaKey) return !event.shiftKey && CONTROL_KEYS.get(key);
  if (PAGE_KEYS.has(key) || !card?.isShown) return PAGE_KEYS.get(key);
  if (STEPS.has(key)) {
    if (event.target.matches("select") || !list.isCurrentSeen) return null;
    const next = list.neighbour(card, STEPS.get(key));
    return next ? () => list.focus(next) : STEPS.get(key) > 0 && signalEnd;
  }
  const button = key === "a" ? card.proposal : card.buttonWith("key", key);
  if (!button && !CARD_KEYS.has(key)) return null;
  if (!list.isCurrentSeen) return () => list.focus(card); // nothing is decided unseen
  return button ? () => act(card, button) : () => CARD_KEYS.get(key)(card);
}

document.addEventListener("keydown", (event) => {
  const command = commandFor(event);
  if (!command) return;
  event.preventDefault();
  if (!event.repeat || STEPS.has(keyName(event))) command();
});

// Clicks

/** The first click of a double click moves the page, so the second would hit something else. */
function onSingleClick(element, handle) {
  element.addEventListener("click", (event) => event.detail > 1 || handle(event));
}

onSingleClick(byId("suspects"), ({ target }) => {
  const [card, button] = [list.containing(target), target.closest("[data-action]")];
  if (!card) return;
  if (button?.getAttribute("aria-pressed") === "true" && !button.dataset.asks) clear(card);
  else if (button) act(card, button);
  else if (target.closest(".stage .picture:not(.absent)")) list.toggleEnlarged(card);
  else list.focus(card);
});
onSingleClick(document, ({ target }) => {
  const link = target.closest("[data-filters]");
  if (link) showOnly(link.dataset);
});
onSingleClick(byId("accept"), acceptShown);
onSingleClick(byId("forget"), forgetOffPage);
onSingleClick(byId("save"), save);
byId("undo").addEventListener("click", undo);
byId("start")?.addEventListener("click", (event) => {
  event.preventDefault(); // a jump within the page would add a step to Back
  byId("review").scrollIntoView();
  list.focus(list.current);
});

// After a choice with the pointer, the arrows move through the cards and not through the list.
let usesPointer = false;
byId("toolbar").addEventListener("pointerdown", () => (usesPointer = true));
byId("toolbar").addEventListener("keydown", () => (usesPointer = false));
byId("toolbar").addEventListener("change", () => {
  showFromTop();
  if (usesPointer) list.focus(list.current);
});

// Coming and going

window.addEventListener("storage", ({ key }) => {
  if (key !== state.storageKey) return;
  decisions.load();
  paint(list.cards);
});
let isRestored = false;

/** Bring back the stored decisions, filters and place, once for each visit. */
function restore() {
  if (isRestored) return;
  isRestored = true;
  const { chosen = {}, place } = view.read() ?? {};
  decisions.load();
  filters.chosen = chosen;
  refresh();
  byId("review").ariaBusy = "false";
  if (!place) return;
  list.place = place;
  // In a long list, the cards nearby only get their real heights once they have been drawn.
  if (byId("suspects").matches(".long"))
    requestAnimationFrame(() => requestAnimationFrame(() => (list.place = place)));
}

// Chromium silently cuts a page off from its storage, if the page asks for it before the browser
// has registered the page. An answer from the browser, or any input, shows that it has.
window.addEventListener("pageshow", () =>
  Promise.allSettled([navigator.locks?.query()]).then(restore),
);
for (const type of ["keydown", "pointerdown"]) window.addEventListener(type, restore, true);
window.addEventListener("pagehide", () => {
  if (isRestored) view.write({ chosen: filters.chosen, place: list.place });
  isRestored = false;
});
history.scrollRestoration = "manual";
