// Which headers count towards a key, by the settings. real-retries.test.mjs has the defaults.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { test, until } from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { startPair, startGateway } from "./support/semel.mjs";

let keys = 0;

/** Whether a retry replays when a header goes from one value to another. If it does not, it has to get 422. */
async function replays(gateway, name, [first, second] = ["1", "2"], { target, headers } = {}) {
  const key = `key-${++keys}`;
  const call = (value) => gateway.keyed(key, { target, headers: { ...headers, [name]: value } });
  assert.equal((await call(first)).status, 201);
  const retry = await call(second);
  if (!retry.replayed) assertProblem(retry, 422, "IDEMPOTENT_REQUEST_MISMATCH");
  return retry.replayed;
}

test("ignored names take patterns, and a route adds its own", async (t) => {
  const settings = `idempotency = { ignore_headers = ["X-Debug-*"], ignore_cookies = ["exp_*"] }
    route = [{ match = "/screen", idempotency.ignore_headers = ["x-screen"] }]`;
  const { gateway } = await startPair(t, settings);
  const onRoute = { target: "/screen" };
  assert.ok(await replays(gateway, "x-debug-level"));
  assert.ok(await replays(gateway, "x-debug-level", undefined, onRoute));
  assert.ok(await replays(gateway, "X-Screen", undefined, onRoute));
  assert.ok(await replays(gateway, "cookie", ["a=1; exp_7=x; b=2", "b=2; a=1"]));
  assert.ok(!(await replays(gateway, "x-screen")));
  assert.ok(!(await replays(gateway, "x-debug")));
  assert.ok(!(await replays(gateway, "cookie", ["exp_7=x; a=1", "exp_7=x; a=2"])));
  assert.match(await gateway.reload('idempotency.ignore_headers = ["A, B"]'), /is not one name/);
  await gateway.reload('idempotency.ignore_headers = ["X-*"]');
  await gateway.logged(/leaves out X-Api-Key.*share replies/);
});

test("the log names what differs, and ignoring that replays the stored key", async (t) => {
  const { gateway } = await startPair(t, 'access_log = "access.log"');
  const call = (value) => gateway.keyed("k", { headers: { "x-edge": value, cookie: `bucket=${value}` } });
  await call("hunter1");
  const refusal = await call("hunter2");
  assert.doesNotMatch(refusal.text, /hunter|bucket|ignore_/);
  await gateway.logged(/cookie \(bucket\), the header x-edge.*ignore_headers/);
  await until(() => /"differs":"[^"]*x-edge/.test(fs.readFileSync(path.join(gateway.folder, "access.log"), "utf8")));
  assert.doesNotMatch(gateway.run.stderr, /hunter/);
  await gateway.reload('idempotency = { ignore_headers = ["x-edge"], ignore_cookies = ["bucket"] }');
  assert.ok((await call("hunter2")).replayed);

  assert.match((await gateway.keyed("k", { body: "[]" })).json.detail, /the content/);
  assert.match((await gateway.keyed("k", { target: "/other" })).json.detail, /the path/);
});

test("with a principal, credentials may change and other headers may not", async (t) => {
  const { gateway } = await startPair(t, 'identity = { header = "User", trusted_from = ["127.0.0.1"] }');
  const ann = { headers: { user: "ann" } };
  for (const name of ["authorization", "cookie", "x-csrf-token", "x-api-key", "dpop"])
    assert.ok(await replays(gateway, name, undefined, ann), name);
  for (const name of ["x-acting-for", "x-auth-request-user", "x-project-key", "stripe-account"])
    assert.ok(!(await replays(gateway, name, undefined, ann)), name);
});

test("people behind one API key that nobody has verified share no reply", async (t) => {
  const { gateway } = await startPair(t, 'identity.api_key = "X-Api-Key"');
  const app = { headers: { "x-api-key": "app" } };
  for (const name of ["authorization", "x-session-token", "x-auth-token"])
    assert.ok(!(await replays(gateway, name, undefined, app)), name);
  assert.ok(!(await replays(gateway, "cookie", ["sid=1", "sid=2"], app)));
  for (const name of ["x-csrf-token", "x-signature"]) assert.ok(await replays(gateway, name, undefined, app), name);
});

test("a known cookie hides no other behind a comma or a space", async (t) => {
  const { gateway } = await startPair(t);
  for (const gap of [", ", ",", " "])
    assert.ok(!(await replays(gateway, "cookie", [`_ga=1${gap}sid=a`, `_ga=1${gap}sid=b`])), gap);
});

test("a site or a forwarded host counts, and the way to it does not", async (t) => {
  const { api, gateway: direct } = await startPair(t);
  const behindProxy = await startGateway(t, 'trusted_proxies = ["127.0.0.1"]', { upstream: api.url });
  for (const gateway of [direct, behindProxy]) {
    assert.ok(await replays(gateway, "referer", ["https://a.example/cart", "https://a.example/pay?again"]));
    assert.ok(!(await replays(gateway, "referer", ["https://a.example/cart", "https://b.example/cart"])));
    assert.ok(await replays(gateway, "forwarded", ["for=192.0.2.1;host=a", "for=192.0.2.2;host=a"]));
    assert.ok(!(await replays(gateway, "forwarded", ["for=192.0.2.1;host=a", "for=192.0.2.1;host=b"])));
    assert.ok(!(await replays(gateway, "x-forwarded-host")));
  }
});

test("a header of the built-in list counts once it is named as a credential", async (t) => {
  const { gateway } = await startPair(t, 'idempotency.credential_headers = ["X-Real-IP"]');
  assert.ok(!(await replays(gateway, "x-real-ip")));
});
