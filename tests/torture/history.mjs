// Writes down what the clients saw and which faults struck. docs/torture.md gives the lines' fields.

import fs from "node:fs";
import path from "node:path";

export const outcomeOf = ({ status, code, replayed }) => code ?? (replayed ? `${status}r` : status);

// In these the request may have reached the application.
const failureCodes = ["NO_REPLY", "UPSTREAM_FAILED", "UPSTREAM_TIMEOUT", "IDEMPOTENT_OUTCOME_UNKNOWN"];

function sortOf({ status, code, replayed }) {
  if (replayed) return "replays";
  if (status >= 200 && status < 300) return "first runs";
  return code && !failureCodes.includes(code) ? "refusals" : "failures";
}

export class History {
  outcomes = { "first runs": {}, replays: {}, refusals: {}, failures: {} };
  #lines = [];

  constructor(scope, folder) {
    this.file = path.join(folder, "history");
    scope.defer(() => this.flush());
  }

  note(...fields) {
    if (this.#lines.push(`${fields.join(" ")}\n`) >= 4096) this.flush();
  }

  /** Counts a request, and gives the word for its outcome. */
  count(kind, reply) {
    const counts = this.outcomes[sortOf(reply)];
    const name = `${kind} ${reply.code ?? reply.status}`;
    counts[name] = (counts[name] ?? 0) + 1;
    return outcomeOf(reply);
  }

  flush() {
    fs.appendFileSync(this.file, this.#lines.splice(0).join(""));
  }
}
