// The cards: what each offers, and which of them is current and in view.

/**
 * One problem. Its data is `{id, basis, row, facets}`, and its buttons say what can be decided:
 * see `Action` in cards.py.
 */
class Card {
  constructor(element, data) {
    Object.assign(this, data, { element, buttons: [...element.querySelectorAll("[data-action]")] });
    this.proposal = this.buttons.find(({ dataset }) => "proposed" in dataset);
  }

  get isShown() {
    return !this.element.hidden;
  }

  buttonWith(name, value) {
    return this.buttons.find(({ dataset }) => dataset[name] === value);
  }

  paint(decision, isUnsaved) {
    this.element.dataset.decision = decision?.action ?? "";
    for (const button of this.buttons) {
      button.setAttribute("aria-pressed", button.dataset.action === decision?.action);
    }
    this.element.querySelector("output").textContent = decision?.outcome ?? "";
    this.element.querySelector(".unsaved").hidden = !isUnsaved;
  }
}

/** The list as it lies between the toolbar above it and the status bar below. */
class CardList {
  static #SEEN_SHARE = 0.8;
  static #GAP_PX = 4;
  static #PREVIEW_PX = 90; // of the next card

  #element;
  #bars;
  current;

  constructor(element, data, bars) {
    this.#element = element;
    this.#bars = bars;
    this.cards = data.map((each, index) => new Card(element.children[index], { ...each, index }));
    this.byId = new Map(this.cards.map((card) => [card.id, card]));
  }

  get shown() {
    return this.cards.filter((card) => card.isShown);
  }

  containing(target) {
    return this.cards.find(({ element }) => element.contains(target));
  }

  neighbour({ index }, step) {
    do index += step;
    while (this.cards[index]?.isShown === false);
    return this.cards[index];
  }

  mark(card) {
    this.current?.element.classList.remove("current");
    this.current = card;
    card?.element.classList.add("current");
  }

  focus(card) {
    this.mark(card);
    card?.element.focus({ preventScroll: true });
    this.reveal();
  }

  /** Enlarging is a mode: it follows the current card. */
  toggleEnlarged(card) {
    this.#element.classList.toggle("enlarged", card !== this.current || !this.#isEnlarged);
    this.focus(card);
  }

  /** Say whether most of the current card, or as much as there is room for, can be seen. */
  get isCurrentSeen() {
    if (!this.current?.isShown) return false;
    const [card, room] = [this.current.element.getBoundingClientRect(), this.#room];
    const seen = Math.min(card.bottom, room.bottom) - Math.max(card.top, room.top);
    return seen >= CardList.#SEEN_SHARE * Math.min(card.height, room.bottom - room.top);
  }

  /** Scroll no further than it takes to show the current card. If it is too tall, show its top. */
  reveal() {
    if (!this.current?.isShown) return;
    // The toolbar only comes to rest once the list is in view, so the room is measured twice.
    for (let pass = 0; pass < 2; pass++) {
      const [card, room] = [this.current.element.getBoundingClientRect(), this.#room];
      const below = Math.max(0, card.bottom + CardList.#PREVIEW_PX - room.bottom);
      window.scrollBy(0, Math.min(below, card.top - CardList.#GAP_PX - room.top));
    }
  }

  /** Where the reviewer is. It is told by a card, since the heights above that card can change. */
  get place() {
    const isWithin = this.#element.getBoundingClientRect().top < 0;
    const isBelowTop = ({ element }) => element.getBoundingClientRect().bottom > 0;
    const anchor = this.isCurrentSeen
      ? this.current
      : isWithin
        ? this.shown.find(isBelowTop)
        : null;
    return {
      current: this.current?.id,
      isEnlarged: this.#isEnlarged,
      anchor: anchor?.id,
      top: (anchor?.element ?? document.body).getBoundingClientRect().top,
    };
  }

  set place({ current, isEnlarged, anchor, top }) {
    if (this.byId.get(current)?.isShown) this.mark(this.byId.get(current));
    this.#element.classList.toggle("enlarged", isEnlarged);
    const element = this.byId.get(anchor)?.element ?? document.body;
    window.scrollBy(0, element.getBoundingClientRect().top - top);
    if (anchor && anchor === current) this.reveal();
  }

  get #isEnlarged() {
    return this.#element.classList.contains("enlarged");
  }

  get #room() {
    const [above, below] = this.#bars.map((bar) => bar.getBoundingClientRect());
    const top = above.top < below.top ? Math.max(0, above.bottom) : 0;
    return { top: Math.min(top, below.top - 1), bottom: below.top };
  }
}
