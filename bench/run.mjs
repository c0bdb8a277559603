// ./dev bench [GROUP...]

import { admin } from "./admin.mjs";
import { functions } from "./functions.mjs";
import { keyed, memory, proxy } from "./gateway.mjs";
import { full, postgres } from "./ledger.mjs";
import { library } from "./library.mjs";
import { budgets, llm } from "./llm.mjs";
import { outbox, snapshot, stuck } from "./outbox.mjs";
import { proxying } from "./proxying.mjs";
import { redis } from "./redis.mjs";
import { sweepAdmin } from "./sweep-admin.mjs";
import { sweepGateway } from "./sweep-gateway.mjs";
import { sweepLibrary } from "./sweep-library.mjs";
import { sweepSql } from "./sweep-sql.mjs";
import { sweep } from "./sweep.mjs";

/** @type {Record<string, () => Promise<void>>} */
const groups = {
  proxy,
  proxying,
  keyed,
  library,
  memory,
  postgres,
  functions,
  full,
  outbox,
  stuck,
  snapshot,
  redis,
  llm,
  budgets,
  admin,
  sweep,
  "sweep-library": sweepLibrary,
  "sweep-sql": sweepSql,
  "sweep-admin": sweepAdmin,
  "sweep-gateway": sweepGateway,
};

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(groups);
for (const name of names) {
  if (!(name in groups)) throw new Error(`there is no group "${name}"; there are: ${Object.keys(groups).join(", ")}`);
  await groups[name]();
}
