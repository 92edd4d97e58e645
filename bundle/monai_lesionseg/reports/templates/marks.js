/** A reviewer's marks, which the browser keeps for this index. A mark lapses when its case's figures change. */
export class Marks {
  #key = `lesionseg marks ${location.pathname}`;
  #marks = new Map();
  isKept = true;

  constructor() {
    this.reload();
  }

  /** Take up what another tab has marked. */
  reload() {
    this.#withStorage(() => {
      this.#marks = new Map(JSON.parse(localStorage.getItem(this.#key)));
    });
  }

  /** "accepted", "to correct", or "" for none. */
  of({ name, revision }) {
    const [mark, marked] = this.#marks.get(name) ?? [];
    return marked === revision ? mark : "";
  }

  set({ name, revision }, mark) {
    this.reload();
    this.#marks.set(name, [mark, revision]);
    this.#withStorage(() => localStorage.setItem(this.#key, JSON.stringify([...this.#marks])));
  }

  /** The marked cases as a list for `lesionseg measure`, in which no text becomes a spreadsheet's formula. */
  asCsv(cases) {
    const rows = cases.filter((item) => this.of(item)).map((item) => [item.name, item.path, "", this.of(item)]);
    const cell = (text) => `"${text.replace(/^ *[=+\-@\t\r\n]/, "'$&").replaceAll('"', '""')}"`;
    return `\ufeffcase,path,mask,review\r\n${rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("")}`;
  }

  #withStorage(action) {
    try {
      if (this.isKept) action();
    } catch {
      this.isKept = false; // The browser's settings forbid storage, or it is full.
    }
  }
}
