// The reviewer's decisions: kept in the browser, and written out as decisions.csv.

/** A value in the browser's storage, which may be forbidden or full. */
function stored(area, key, onFailure = () => {}) {
  let kept = null;
  let hasFailed = false;
  const attempt = (use) => {
    try {
      use(window[area]);
    } catch {
      hasFailed = true;
      onFailure();
    }
  };
  return {
    read() {
      // After a failure the storage is out of date, and only the copy in memory is right.
      if (!hasFailed) attempt((storage) => (kept = JSON.parse(storage.getItem(key))));
      return kept;
    },
    write(value) {
      kept = value;
      attempt((storage) => storage.setItem(key, JSON.stringify(value)));
    },
  };
}

// An apostrophe keeps a spreadsheet from running a name as a formula. The reader takes it off.
function csvCell(value) {
  const text = String(value ?? "").replace(/^(?='*(\s*[=+\-@]|[\t\r]))/, "'");
  return `"${text.replaceAll('"', '""')}"`;
}

/**
 * Decisions by card id. They belong to the dataset, and so outlast the report they were made in.
 *
 * A decision is `{action, outcome, basis, line}`, where `line` is its line in the file.
 * An entry is `{decision, saved, replaced}`: the decision, or null once it is cleared; the line
 * that was last saved; and the line that the run had been given at that time.
 */
class Decisions {
  #columns;
  #givenLines;
  #given = new Map();
  #bases;
  #storage;
  #entries = new Map();

  constructor({ columns, given, cards }, storage) {
    this.#columns = columns;
    this.#givenLines = given.map(({ id, row }) => [id, this.lineOf(row)]);
    this.#bases = new Map(cards.map(({ id, basis }) => [id, basis]));
    this.#storage = storage;
  }

  lineOf(row) {
    return this.#columns.map((name) => csvCell(row[name])).join(",");
  }

  load() {
    this.#entries = new Map(this.#storage.read() ?? []);
    // A line belongs to the cards that saved it, even if it is about their twin and has that id.
    const savers = new Map();
    for (const [id, { saved, replaced }] of this.#entries) {
      for (const line of [saved, replaced]) savers.set(line, (savers.get(line) ?? new Set()).add(id));
    }
    this.#given = new Map();
    for (const [id, line] of this.#givenLines) {
      for (const saver of savers.get(line) ?? []) this.#given.set(saver, line);
      if (!savers.has(line) || this.#entries.has(id)) this.#given.set(id, line);
    }
  }

  get(id) {
    return this.#isPending(id) ? this.#entries.get(id).decision : null;
  }

  isUnsaved(id) {
    return (
      this.#isPending(id) && Decisions.#line(this.#entries.get(id)) !== this.#entries.get(id).saved
    );
  }

  /** The ids of what was decided in this browser, and is not yet in the run's own decisions. */
  get pending() {
    return [...this.#entries.keys()].filter((id) => this.#isPending(id));
  }

  /** Take `[id, decision or null]` pairs. Return a function that undoes the change. */
  set(changes) {
    const before = changes.map(([id]) => [id, this.get(id)]);
    for (const [id, decision] of changes) {
      const { saved = null, replaced = null } = this.#entries.get(id) ?? {};
      this.#entries.delete(id); // the latest goes last, where it wins in the file
      if (decision || saved) this.#entries.set(id, { decision, saved, replaced });
    }
    this.#store();
    return () => this.set(before);
  }

  /** Forget these ids altogether. Return a function that brings them back. */
  forget(ids) {
    const before = ids.map((id) => [id, this.#entries.get(id)]);
    for (const id of ids) this.#entries.delete(id);
    this.#store();
    return () => {
      for (const [id, entry] of before) this.#entries.set(id, entry);
      this.#store();
    };
  }

  /** Mark everything as saved. Return the file's text, and how many decisions it holds. */
  save() {
    const lines = new Map(this.#given);
    for (const id of this.pending) {
      const [entry, given] = [this.#entries.get(id), this.#given.get(id) ?? null];
      // Clearing takes back what this browser saved, and never a decision from elsewhere.
      if (!entry.decision && entry.saved && entry.saved !== given) {
        this.#entries.delete(id);
        continue;
      }
      Object.assign(entry, { saved: Decisions.#line(entry), replaced: given });
      lines.delete(id);
      if (entry.saved) lines.set(id, entry.saved);
    }
    this.#store();
    const distinct = new Set(lines.values());
    const text = `\ufeff${[this.#columns.join(","), ...distinct].join("\n")}\n`;
    return { text, count: distinct.size };
  }

  #isPending(id) {
    const entry = this.#entries.get(id);
    if (!entry) return false;
    const [line, given] = [Decisions.#line(entry), this.#given.get(id) ?? null];
    // What has been edited in the dataset since has not been looked at.
    if (entry.decision && this.#bases.has(id) && this.#bases.get(id) !== entry.decision.basis)
      return false;
    if (line === given) return !line && entry.saved !== null; // a clearing that is still to be saved
    // A file that was edited after the save has the last word.
    return line !== entry.saved || given === null || given === entry.replaced;
  }

  #store() {
    this.#storage.write([...this.#entries]);
  }

  static #line(entry) {
    return entry.decision?.line ?? null;
  }
}
