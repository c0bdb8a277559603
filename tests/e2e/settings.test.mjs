import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { makeFolder, test } from "./support/basics.mjs";
import { semel, startPair } from "./support/semel.mjs";

async function check(t, text, env = {}) {
  const file = path.join(makeFolder(t), "semel.toml");
  fs.writeFileSync(file, text);
  return semel(["check", "--config", file], { env });
}

const upstream = 'upstream = "http://127.0.0.1:1"\n';

test("a file saved on Windows, with rates as people type them, works", async (t) => {
  const { gateway } = await startPair(
    t,
    'limits = ["a", "b"]\n[limit.a]\nrate = "100/Minute"\n[limit.b]\nrate = "100 / min"',
  );
  await gateway.stop();
  fs.writeFileSync(gateway.config, `\ufeff${fs.readFileSync(gateway.config, "utf8").replaceAll("\n", "\r\n")}`);
  await gateway.start();
  assert.equal((await gateway.send("/")).headers["ratelimit-policy"], '"a";q=100;w=60, "b";q=100;w=60');
});

test("check passes good settings, creates nothing, and warns of a limit that nothing uses", async (t) => {
  const folder = makeFolder(t);
  const { code, stderr } = await check(t, `${upstream}ledger = "sqlite:${folder}/a.db"\nlimit.idle.rate = "1/s"`);
  assert.deepEqual([code, fs.readdirSync(folder)], [0, []]);
  assert.match(stderr, /limits nothing/);
});

test("check tries the access log's folder, and creates no log", async (t) => {
  const folder = makeFolder(t);
  const checkLog = async (name) => (await check(t, `${upstream}access_log = "${folder}/${name}"`)).code;
  assert.deepEqual([await checkLog("access.log"), await checkLog("missing/access.log")], [0, 1]);
  assert.deepEqual(fs.readdirSync(folder), []);
});

test("a wrong setting is named with its file and line", async (t) => {
  for (const [text, message] of [
    ['upstrem_timeout = "1s"', /did you mean "?upstream_timeout/],
    ['limit.a = { rate = "1/s", algoritm = "gcra" }', /did you mean "?algorithm/],
    ['limit.a = { rate = "1/s", algorithm = "slidng" }', /did you mean "?sliding/],
    ['limit.a.rate = "1,5/s"', /not a rate/],
    ['limit.a = { rate = "1/s", burst = 2 }', /only the gcra/],
    ['limits = ["evryone"]\nlimit.everyone.rate = "1/s"', /did you mean "?everyone/],
    ["upstream_timeout = 60", /upstream_timeout/],
    ['trusted_proxies = ["10.0.0.0/33"]', /10.0.0.0\/33/],
    ['identity.header = "User"', /trusted_from/],
    ['identity.jwt.secret = "${SEMEL_TEST_UNSET}"', /SEMEL_TEST_UNSET/],
    ['route = [{ match = "/a", set_headers = { Authorization = "x" } }]', /require_identity/],
    ['route = [{ match = "/a", set_headers = { A = "x\\r\\nB: y" } }]', /line break/],
    ['route = [{ match = "/a/{x}" }, { match = "/A/{y}" }]', /earlier route/],
    ['ledger = "sqlite::memory:"', /restart would forget/],
    ["listen = \u201c:80\u201d", /straight quotes/],
  ]) {
    const { code, stderr } = await check(t, upstream + text);
    assert.equal(code, 1, text);
    assert.match(stderr, /semel.toml:2: /, text);
    assert.match(stderr, message, text);
  }
});

test("a UTF-16 file, a missing upstream, and a default ledger in a pod are explained", async (t) => {
  assert.match((await check(t, Buffer.from(`\ufeff${upstream}`, "utf16le"))).stderr, /UTF-8/);
  assert.match((await check(t, "")).stderr, /no upstream/);
  assert.match((await check(t, upstream, { KUBERNETES_SERVICE_HOST: "x" })).stderr, /ledger.*Kubernetes/);
});
