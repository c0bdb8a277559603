// The C++ programs that need servers.

import assert from "node:assert/strict";
import path from "node:path";

import { build, makeFolder, test } from "./support/basics.mjs";
import { sharedPostgres, startPgBouncer } from "./support/postgres.mjs";
import { launch } from "./support/semel.mjs";

const server = await sharedPostgres();

test("every ledger conforms", async (t) => {
  const pooled = await startPgBouncer(t, server);
  const env = { SEMEL_POSTGRES: await server.makeDatabase(), SEMEL_PGBOUNCER: pooled(await server.makeDatabase()) };
  const { code, stdout, stderr } = await launch([path.join(build, "ledger_tests"), "--gtest_brief=1"], { env }).ended;
  assert.equal(code, 0, stdout + stderr);
  assert.match(stdout, /PASSED +\] [1-9]/);
}, 300_000);

test("the lesson plan example runs on both ledgers", async (t) => {
  for (const place of [path.join(makeFolder(t), "lessons.db"), await server.makeDatabase()]) {
    const { stdout, stderr } = await launch([path.join(build, "example_lesson_plans"), place]).ended;
    assert.match(stdout, /^409 the catalogue.*\n201 {"revision":2}\n201 {"revision":2} replayed\n422 /, stderr);
  }
});
