// What any released version has stored opens whole.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

import { sendAll, settings } from "../fixtures/traffic.mjs";
import { created, startApi } from "./support/api.mjs";
import { build, makeFolder, root, test, until } from "./support/basics.mjs";
import { connectTo, sharedPostgres } from "./support/postgres.mjs";
import { startGateway } from "./support/semel.mjs";

const server = await sharedPostgres();
const folder = path.join(root, "tests", "fixtures");

async function restore(t, name) {
  const dump = fs.readFileSync(path.join(folder, name), "utf8");
  if (name.startsWith("postgres")) {
    const url = await server.makeDatabase();
    await (await connectTo(t, url)).query(dump);
    return url;
  }
  const file = path.join(makeFolder(t), "semel.db");
  execFileSync("sqlite3", [file], { input: dump });
  return `sqlite:${file}`;
}

const names = fs.readdirSync(folder).filter((name) => name.endsWith(".sql"));
assert.ok(names.length >= 2);
for (const name of names) {
  test(`${name} opens whole`, async (t) => {
    const [ledger, api] = [await restore(t, name), await startApi(t, created)];
    const printed = execFileSync(path.join(build, "fixture_records"), [ledger.replace("sqlite:", "")], {
      encoding: "utf8",
    });
    assert.equal(printed, "replay [7]\nreplay [7]\nnew event 0\nheld 7\n[1]\nfirst\nsecond\n");

    const gateway = await startGateway(t, `${settings}\ndestination.billing.url = "${api.url}/billing"`, {
      upstream: api.url,
      ledger,
    });
    const { unknown, webhook, ...keyed } = await sendAll(gateway);
    assert.deepEqual(
      Object.values(keyed).map(({ replayed, json }) => replayed && json.call),
      [1, 2, 3, 4],
    );
    assert.deepEqual([unknown.code, webhook.replayed], ["IDEMPOTENT_OUTCOME_UNKNOWN", true]);

    await until(() => api.calls.length === 2);
    await gateway.json("outbox", "retry", "--state", "dead", "--force");
    await until(() => api.calls.length === 3);
    assert.deepEqual(
      api.calls.map(({ url, body }) => `${url} ${body}`),
      ["/billing first", "/billing second", "/hooks/a {}"],
    );
  });
}
