// Reading what the reviewer types.

/** Name a key in lower case. On a layout without Latin letters, a letter is known by its place. */
function keyName({ key = "", code }) {
  const isLatin = /^[ -~\p{Script=Latin}]$/u.test(key);
  return (isLatin ? key : (/^Key([A-Z])$/.exec(code)?.[1] ?? key)).toLowerCase();
}

/** Asks for one of the dataset's classes. Case and surrounding spaces matter only if they must. */
class ClassChooser {
  #dialog;
  #input;
  #classes;
  #onChosen;

  constructor(dialog, classes) {
    this.#dialog = dialog;
    this.#input = dialog.querySelector("input");
    this.#classes = classes;
    for (const name of classes) this.#input.list.append(new Option(name, name));
    this.#input.addEventListener("input", () => this.#validate());
    dialog.addEventListener("submit", (event) => {
      event.preventDefault();
      dialog.close();
      if (event.submitter.value) this.#onChosen(this.#matches[0]);
    });
  }

  get isOpen() {
    return this.#dialog.open;
  }

  ask(onChosen) {
    this.#onChosen = onChosen;
    this.#input.value = "";
    this.#validate();
    this.#dialog.showModal();
  }

  get #matches() {
    const typed = this.#input.value;
    const folded = (name) => name.normalize("NFKC").trim().toLowerCase();
    return this.#classes.includes(typed)
      ? [typed]
      : this.#classes.filter((name) => folded(name) === folded(typed));
  }

  #validate() {
    const matches = this.#matches;
    const advice = matches.length
      ? `Choose one of: ${matches.join(", ")}.`
      : "Choose one of the dataset's classes.";
    this.#input.setCustomValidity(matches.length === 1 ? "" : advice);
  }
}
