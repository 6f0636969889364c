// The toolbar's lists. Each is named after a facet, and offers the values that the cards have.

class Filters {
  #lists;

  constructor(lists, cards) {
    this.#lists = lists;
    for (const list of lists.filter(({ options }) => options.length === 1)) {
      const counts = new Map();
      for (const value of cards.flatMap(({ facets }) => facets[list.name] ?? [])) {
        counts.set(value, (counts.get(value) ?? 0) + 1);
      }
      const isCounted = "counted" in list.dataset;
      const values = [...counts.keys()].sort(
        new Intl.Collator(undefined, { numeric: true }).compare,
      );
      if (isCounted) values.sort((first, second) => counts.get(second) - counts.get(first));
      for (const value of values) {
        list.add(new Option(isCounted ? `${value} (${counts.get(value)})` : value, value));
      }
      list.parentElement.hidden = [...counts.values()].every((count) => count === cards.length);
    }
  }

  /** The chosen value of each list that has one, by facet. */
  get chosen() {
    return Object.fromEntries(
      this.#lists.filter(({ value }) => value).map(({ name, value }) => [name, value]),
    );
  }

  set chosen(values) {
    for (const list of this.#lists) {
      const value = values[list.name] ?? "";
      if (![...list.options].some((option) => option.value === value))
        list.add(new Option(value, value));
      list.value = value;
      if (value) list.parentElement.hidden = false;
    }
  }

  /** Return a test of whether a card's facets pass every list. */
  get test() {
    const chosen = Object.entries(this.chosen);
    return (facets) => chosen.every(([name, value]) => facets[name]?.includes(value));
  }
}
