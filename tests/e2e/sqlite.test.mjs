import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

import { created } from "./support/api.mjs";
import { gate, makeFolder, test, until } from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { testCrashes } from "./support/crash-suite.mjs";
import { testKeys } from "./support/key-suite.mjs";
import { semel, startPair } from "./support/semel.mjs";

const makeLedger = (t) => `sqlite:${makeFolder(t)}/semel.db`;
testKeys(makeLedger);
testCrashes(makeLedger);

test("on a full disk nothing keyed is forwarded, nothing is lost, and the gateway recovers", async (t) => {
  const go = gate();
  const { api, gateway } = await startPair(t, 'idempotency.lease = "100ms"', async (request, response) => {
    if (request.url === "/slow") await go;
    created(request, response);
  });
  const allowFileBytes = (size) => execFileSync("prlimit", [`--pid=${gateway.pid}`, `--fsize=${size}:`]);
  await gateway.keyed("before");
  const during = gateway.keyed("during", { target: "/slow" });
  await until(() => api.calls.length === 2);

  allowFileBytes(0);
  go.open();
  assertProblem(await during, 503, "LEDGER_UNAVAILABLE");
  assertProblem(await gateway.keyed("after"), 503, "LEDGER_UNAVAILABLE");
  await until(async () => (await gateway.json("keys", "list", "--state", "unknown")).length === 1);
  assertProblem(await gateway.keyed("during", { target: "/slow" }), 409, "IDEMPOTENT_IN_FLIGHT");
  assert.ok((await gateway.keyed("before")).replayed);
  assert.equal((await gateway.send("/")).json.call, 3);
  await gateway.logged(/disk/);

  allowFileBytes("unlimited");
  await until(async () => (await gateway.keyed("during", { target: "/slow" })).json.call === 2);
  assert.equal((await gateway.keyed("after")).json.call, 4);
});

test("a ledger from a newer version, or a file that is no ledger, is refused and left alone", async (t) => {
  const [newer, text] = ["newer.db", "notes.txt"].map((name) => path.join(makeFolder(t), name));
  await semel(["migrate", "--ledger", `sqlite:${newer}`]);
  execFileSync("sqlite3", [newer, "UPDATE semel_version SET version = 999"]);
  fs.writeFileSync(text, "not a database\n".repeat(99));
  const upstream = ["--upstream", "http://127.0.0.1:1", "--listen", "127.0.0.1:0"];
  for (const [file, message] of [
    [newer, /newer Semel/],
    [text, /not a database/],
  ]) {
    const before = fs.readFileSync(file);
    for (const command of [["serve", ...upstream], ["check", ...upstream], ["migrate"], ["keys", "list"]]) {
      const { code, stderr } = await semel([...command, "--ledger", `sqlite:${file}`]);
      assert.equal(code, 1);
      assert.match(stderr, message);
    }
    assert.ok(fs.readFileSync(file).equals(before));
  }
});

test("a mistyped path does not look like an empty ledger", async (t) => {
  const { code, stderr } = await semel(["keys", "list", "--ledger", makeLedger(t)]);
  assert.deepEqual([code, /check the path/.test(stderr)], [1, true]);
});
