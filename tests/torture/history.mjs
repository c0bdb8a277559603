// Writes down what the clients saw and which faults struck. docs/torture.md gives the lines' fields.

import fs from "node:fs";
import path from "node:path";

export class History {
  outcomes = {};
  #lines = [];

  constructor(scope, folder) {
    this.file = path.join(folder, "history");
    scope.defer(() => this.flush());
  }

  note(...fields) {
    if (this.#lines.push(`${fields.join(" ")}\n`) >= 4096) this.flush();
  }

  /** Counts a request, and gives the word for its outcome. */
  count(kind, { status, code, replayed }) {
    const outcome = code ?? (replayed ? `${status}r` : status);
    const name = `${kind} ${code ?? (replayed ? `${status} replayed` : status)}`;
    this.outcomes[name] = (this.outcomes[name] ?? 0) + 1;
    return outcome;
  }

  flush() {
    fs.appendFileSync(this.file, this.#lines.splice(0).join(""));
  }
}
