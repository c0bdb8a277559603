// ./dev bench [GROUP...]

import { keyed, memory, proxy } from "./gateway.mjs";
import { library } from "./library.mjs";

/** @type {Record<string, () => Promise<void>>} */
const groups = { proxy, keyed, library, memory };

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(groups);
for (const name of names) {
  if (!(name in groups)) throw new Error(`there is no group "${name}"; there are: ${Object.keys(groups).join(", ")}`);
  await groups[name]();
}
