// The C++ library on inputs that it has not been tuned to. The cases are in sweep_library.cpp.

import { execFileSync } from "node:child_process";
import path from "node:path";

import { only, reportGap, reportWorst, rounds } from "./gaps.mjs";
import { build } from "./rig.mjs";
import { everything, filledLedger, heldItems, postgres, sqlite } from "./rows.mjs";

/** @param {(string | number)[]} ledgers */
function run(...ledgers) {
  const output = execFileSync(path.join(build, "bench_sweep_library"), [rounds, only, ...ledgers].map(String));
  for (const line of `${output}`.split("\n")) if (line) reportGap(JSON.parse(line));
}

export async function sweepLibrary() {
  run();
  for (const dialect of [sqlite, postgres]) {
    // The sweep of the SQL functions takes PostgreSQL to a million.
    const rows = dialect === sqlite ? 1e5 : 1e4;
    const usual = await filledLedger(dialect, [...everything(dialect, rows), ...heldItems(dialect)]);
    const fuller = await filledLedger(dialect, everything(dialect, rows * 10));
    run(usual.url, rows, fuller.url, rows * 10);
    await Promise.all([usual.stop(), fuller.stop()]);
  }
  reportWorst();
}
