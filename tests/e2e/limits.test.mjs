import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { startAdmin } from "./support/admin.mjs";
import { created } from "./support/api.mjs";
import { gate, tally, test, times, until } from "./support/basics.mjs";
import { assertProblem, connect, open } from "./support/client.mjs";
import { startPair } from "./support/semel.mjs";

const only = (limit, more = "") => `limits = ["main"]\nlimit.main = { ${limit} }\n${more}`;
const identity = 'identity = { header = "User", tenant_header = "Org", trusted_from = ["127.0.0.1"] }';

async function statuses(gateway, count, target = "/", options = {}) {
  return tally((await times(count, () => gateway.send(target, options))).map(({ status }) => status));
}

for (const algorithm of ["sliding", "fixed", "gcra"]) {
  test(`${algorithm} admits exactly its quota of a burst`, async (t) => {
    const { api, gateway } = await startPair(t, only(`rate = "25/366d", algorithm = "${algorithm}"`));
    assert.deepEqual(await statuses(gateway, 100), { 201: 25, 429: 75 });
    assert.equal(api.calls.length, 25);
  });
}

test("replies tell the standing, and a refusal names each limit that refused", async (t) => {
  const settings = 'limits = ["a", "b", "c"]\nlimit = { a.rate = "1/min", b.rate = "1/h", c.rate = "9/day" }';
  const { gateway } = await startPair(t, settings);
  const { headers } = await gateway.send("/");
  assert.equal(headers["ratelimit"], '"a";r=0;t=60, "b";r=0;t=3600, "c";r=8;t=86400');
  assert.equal(headers["ratelimit-policy"], '"a";q=1;w=60, "b";q=1;w=3600, "c";q=9;w=86400');
  assert.deepEqual([headers["x-ratelimit-limit"], headers["x-ratelimit-remaining"]], ["1", "0"]);
  assert.ok(Math.abs(headers["x-ratelimit-reset"] - Date.now() / 1000 - 3600) < 30);

  const refusal = await gateway.send("/");
  assertProblem(refusal, 429, "RATE_LIMITED");
  assert.deepEqual(refusal.json["violated-policies"], ["a", "b"]);
  assert.ok(refusal.headers["retry-after"] > 3500);
  assert.match(refusal.headers["ratelimit"], /"c";r=8/);
});

test("the upstream's own tighter limit headers stay", async (t) => {
  const theirs = { ratelimit: '"app";r=1;t=9', "x-ratelimit-remaining": "1" };
  const { gateway } = await startPair(t, only('rate = "9/h"'), (_, response) => response.writeHead(200, theirs).end());
  const { headers } = await gateway.send("/");
  assert.deepEqual([headers["ratelimit"], headers["x-ratelimit-remaining"]], ['"app";r=1;t=9, "main";r=8;t=3600', "1"]);
});

test("one user's refusals do not use up the organisation's limit", async (t) => {
  const limits = 'limit.user.rate = "5/min"\nlimit.org = { rate = "10/min", by = ["tenant"] }';
  const { gateway } = await startPair(t, `limits = ["org", "user"]\n${limits}\n${identity}`);
  const as = (user, count) => statuses(gateway, count, "/", { headers: { user, org: "acme" } });
  assert.deepEqual(await as("a", 8), { 201: 5, 429: 3 });
  assert.deepEqual(await as("b", 5), { 201: 5 });
  assert.deepEqual(await as("c", 1), { 429: 1 });
});

test("X-Forwarded-For from an untrusted peer changes nothing, and is reported once", async (t) => {
  const { gateway } = await startPair(t, only('rate = "2/h"'));
  const replies = await times(6, (i) => gateway.send("/", { headers: { "x-forwarded-for": `203.0.113.${i}` } }));
  assert.deepEqual(tally(replies.map(({ status }) => status)), { 201: 2, 429: 4 });
  await gateway.stop();
  assert.equal(gateway.run.stderr.match(/trusted_proxies/g).length, 1);
});

test("behind a trusted proxy a client is the last untrusted hop, and an IPv6 one its /56", async (t) => {
  const { gateway } = await startPair(t, only('rate = "1/h"', 'trusted_proxies = ["127.0.0.1", "10.0.0.0/8"]'));
  for (const [hops, status] of [
    ["203.0.113.1", 201],
    ["198.51.100.7, 203.0.113.1, 10.1.1.1", 429],
    ["203.0.113.2", 201],
    ["2001:db8:0:1::1", 201],
    ["2001:db8:0:ff::2", 429],
    ["2001:db8:0:100::1", 201],
  ]) {
    assert.equal((await gateway.send("/", { headers: { "x-forwarded-for": hops } })).status, status, hops);
  }
});

test("every spelling of a path, and every value in a template, shares its route's counter", async (t) => {
  const routes = 'route = [{ match = "/login", limits = ["one"] }, { match = "/items/{id}", limits = ["one"] }]';
  const { gateway } = await startPair(t, `limit.one.rate = "1/h"\n${routes}`);
  for (const target of ["/login", "/items/1", "/other", "/other"])
    assert.equal((await gateway.send(target)).status, 201);
  for (const target of [
    "//login",
    "/login/",
    "/LOGIN",
    "/%6cogin",
    "/a/../login",
    "/login;x",
    "/login?a",
    "/items/2",
  ]) {
    assert.equal((await gateway.send(target)).status, 429, target);
  }
});

test("waiting exactly Retry-After is enough", async (t) => {
  const { gateway } = await startPair(t, only('rate = "1/1500ms"'));
  const refusal = await until(() => gateway.send("/").then((reply) => reply.status === 429 && reply));
  await sleep(refusal.headers["retry-after"] * 1000);
  assert.equal((await gateway.send("/")).status, 201);
});

test("a slot is free once its client cancels a stream", async (t) => {
  const { gateway } = await startPair(t, only("concurrent = 1"), (request, response) => {
    response[request.url === "/stream" ? "write" : "end"]("data");
  });
  const stream = await open(`${gateway.url}/stream`);
  assert.equal(stream.headers["ratelimit-policy"], '"main";q=1;qu="concurrent-requests"');
  assertProblem(await gateway.send("/"), 429, "RATE_LIMITED");
  stream.destroy();
  await until(async () => (await gateway.send("/")).status === 200);
  for (let i = 0; i < 20; i++) assert.equal((await gateway.send("/")).status, 200);
});

test("waiters all get their turn, one at a time, and one who leaves gets none", async (t) => {
  const go = gate();
  let running = 0;
  let most = 0;
  const settings = only('concurrent = 1, max_wait = "60s"', 'access_log = "stdout"');
  const { api, gateway } = await startPair(t, settings, async (...call) => {
    most = Math.max(most, ++running);
    await go.then(() => sleep(1));
    running--;
    created(...call);
  });
  const waiting = statuses(gateway, 30);
  await until(() => running === 1);
  const leaver = await connect(gateway.port, "GET /left HTTP/1.1\r\nHost: a\r\n\r\n");
  leaver.socket.end();
  assert.equal(await leaver.closed, "");
  const [logLine] = await until(() => /.*"\/left".*\n/.exec(gateway.run.stdout));
  assert.equal(JSON.parse(logLine).outcome, "abandoned");
  go.open();
  assert.deepEqual([await waiting, most, api.calls.length], [{ 201: 30 }, 1, 30]);
});

test("a request waits for a rate only if that can help", async (t) => {
  const routes = 'route = [{ match = "/slow", limits = ["slow"] }]\nlimit.slow = { rate = "1/h", max_wait = "50min" }';
  const { gateway } = await startPair(t, only('rate = "1/50ms", max_wait = "60s"', routes));
  assert.deepEqual(await statuses(gateway, 8), { 201: 8 });
  assert.deepEqual(await statuses(gateway, 2, "/slow"), { 201: 1, 429: 1 });
});

test("a line takes only those whom the rate can serve in time, and those who leave it are not charged", async (t) => {
  const { api, gateway, admin } = await startAdmin(t, only('rate = "1/h", by = [], max_wait = "210min"'));
  const inHours = (seconds) => Math.round(seconds / 3600);
  const nextTurn = async () => inHours((await admin.json("POST", "/v1/limits", { limit: "main" })).retry_after);
  assert.equal((await gateway.send("/")).status, 201);

  const waiters = [];
  for (const hours of [2, 3, 4]) {
    waiters.push(await connect(gateway.port, "GET /waits HTTP/1.1\r\nHost: a\r\n\r\n"));
    await until(async () => (await nextTurn()) === hours);
  }
  const refusal = await gateway.send("/");
  assertProblem(refusal, 429, "RATE_LIMITED");
  assert.equal(inHours(refusal.headers["retry-after"]), 4);

  for (const hours of [3, 2, 1]) {
    const leaver = waiters.shift();
    leaver.socket.end();
    assert.equal(await leaver.closed, "");
    await until(async () => (await nextTurn()) === hours);
  }
  assert.equal(api.calls.length, 1);
});

test("a route has its own cost, or no inherited limits", async (t) => {
  const routes = 'route = [{ match = "/export", cost = 4 }, { match = "/health", inherit_limits = false }]';
  const { gateway } = await startPair(t, only('rate = "10/h", by = []', routes));
  assert.deepEqual(await statuses(gateway, 3, "/export"), { 201: 2, 429: 1 });
  assert.deepEqual(await statuses(gateway, 3), { 201: 2, 429: 1 });
  assert.deepEqual(await statuses(gateway, 3, "/health"), { 201: 3 });
});

test("a shadow limit reports and refuses nothing", async (t) => {
  const { gateway } = await startPair(t, only('rate = "1/h", shadow = true'));
  assert.deepEqual(await statuses(gateway, 3), { 201: 3 });
  await gateway.logged(/shadow limit "main" would have refused/);
});

test("a caller's override beats its tenant's, and a caller named like a tenant or an address gets neither's", async (t) => {
  const overrides = '{ "caller:vip" = "4/h", "tenant:acme" = "2/h", "192.0.2.1" = "3/h" }';
  const { gateway } = await startPair(t, only(`rate = "1/h", overrides = ${overrides}`, identity));
  const admitted = async (user, org) => (await statuses(gateway, 6, "/", { headers: { user, org } }))[201];
  assert.deepEqual([await admitted("a", "x"), await admitted("b", "acme"), await admitted("vip", "acme")], [1, 2, 4]);
  assert.deepEqual(
    [await admitted("acme", "x"), await admitted("c", "vip"), await admitted("192.0.2.1", "x")],
    [1, 1, 1],
  );
  const doubtful = only('rate = "1/h", overrides = { acme = "2/h" }', identity);
  assert.match(await gateway.reload(doubtful), /write "caller:acme" or "tenant:acme"/);
});

test("a missing header or parameter is a value of its own", async (t) => {
  const { gateway } = await startPair(t, only('rate = "1/h", by = ["header:Shop", "param:id"]'));
  for (const [target, headers] of [["/"], ["/?id=1"], ["/", { shop: "1" }], ["/?id=1", { shop: "1" }]]) {
    assert.deepEqual(await statuses(gateway, 2, target, { headers }), { 201: 1, 429: 1 });
  }
});

test("preflights have a counter of their own, and a listed origin can read a refusal", async (t) => {
  const origin = "https://shop.example";
  const { gateway } = await startPair(t, only('rate = "1/h"', `cors_origins = ["${origin}"]`));
  const preflight = { method: "OPTIONS", headers: { origin, "access-control-request-method": "POST" } };
  assert.deepEqual(await statuses(gateway, 7, "/", preflight), { 201: 5, 429: 2 });
  assert.equal((await gateway.send("/")).status, 201);
  const { headers } = await gateway.send("/", { headers: { origin } });
  assert.equal(headers["access-control-allow-origin"], origin);
  assert.match(headers["access-control-expose-headers"], /Retry-After/);
  const stranger = await gateway.send("/", { headers: { origin: "https://other.example" } });
  assert.equal(stranger.headers["access-control-allow-origin"], undefined);
});

test("--limit counts a caller over all routes", async (t) => {
  const routes = 'route = [{ match = "/a" }, { match = "/b" }]';
  const { gateway } = await startPair(t, routes, undefined, { flags: ["--limit", "2/h"] });
  const seen = [];
  for (const target of ["/a", "/b", "/c"]) seen.push((await gateway.send(target)).status);
  assert.deepEqual(seen, [201, 201, 429]);
  assert.equal((await gateway.send("/a", { localAddress: "127.0.0.2" })).status, 201);
});

test("a waiter that hangs up is logged as abandoned, and one behind it who cannot pass is refused at once", async (t) => {
  const { gateway } = await startPair(t, only('rate = "1/min", max_wait = "90s"', 'access_log = "stdout"'));
  await gateway.send("/");
  const wires = await times(2, () => connect(gateway.port, "GET /waits HTTP/1.1\r\nHost: a\r\n\r\n"));
  const refused = await until(() => wires.find(({ received }) => received.includes("RATE_LIMITED")));
  assert.match(refused.received, /Retry-After: 1[12]\d/);
  for (const { socket } of wires) socket.destroy();
  await until(() => gateway.run.stdout.includes('"outcome":"abandoned"'));
  assert.equal(gateway.run.stdout.match(/"status":429/g).length, 1);
});
