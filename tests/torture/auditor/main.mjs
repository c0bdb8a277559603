// node main.mjs FOLDER LEDGER SEMEL...: judges a finished run. It shares no code with the driver.

import { checks } from "./checks.mjs";
import { readEvidence } from "./evidence.mjs";

const shown = 5;
const evidence = await readEvidence(...process.argv.slice(2));

console.log("Audit:");
for (const [promise, check] of Object.entries(checks)) {
  const violations = [];
  const extent = check(evidence, (text) => violations.push(text));
  for (const text of violations.slice(0, shown)) console.log(`VIOLATION, ${promise}: ${text}`);
  if (violations.length > shown) console.log(`  and ${violations.length - shown} more`);
  if (violations.length > 0) process.exitCode = 1;
  else if (extent) console.log(`  ok, ${promise} (${extent})`);
}
