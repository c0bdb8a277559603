import assert from "node:assert/strict";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";

import { created, makeCertificate, startApi } from "./support/api.mjs";
import { build, freePort, gate, makeFolder, readProjectFile, tally, test, times, until } from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { startCluster, startRedis, startSentinel } from "./support/redis.mjs";
import { launch, semel, startGateway, startPair } from "./support/semel.mjs";

const on = (store, timeout = "20s") => `counters = "${store.url}"\ncounters_timeout = "${timeout}"\n`;
const statuses = (replies) => tally(replies.map(({ status }) => status));
const remaining = ({ headers }) => Number(headers["x-ratelimit-remaining"]);

async function startThree(t, settings, handler) {
  const api = await startApi(t, handler);
  const gateways = await times(3, () => startGateway(t, settings, { upstream: api.url }));
  const agent = new http.Agent({ keepAlive: true });
  t.defer(() => agent.destroy());
  return { api, gateways, send: (n, target, headers) => gateways[n % 3].send(target, { agent, headers }) };
}

for (const [name, start] of Object.entries({ "one server": startRedis, "a cluster": startCluster })) {
  test(`the counters conform on ${name}, and the script decides as the C++ does`, async (t) => {
    const env = { SEMEL_COUNTERS: (await start(t)).url, RC_PARAMS: "seed=1 max_success=8" };
    const flags = ["--gtest_brief=1", "--gtest_filter=*Limiter*:Admissions*:Budgets*:Shared*"];
    const { code, stdout, stderr } = await launch([path.join(build, "unit_tests"), ...flags], { env }).ended;
    assert.equal(code, 0, stdout + stderr);
    assert.match(stdout, /PASSED +\] [1-9]/);
  }, 300_000);

  test(`on ${name}, three gateways admit exactly the limit, and every key expires`, async (t) => {
    const store = await start(t);
    const rates = ["sliding", "fixed", "gcra"];
    const settings = rates.map((rate) => `limit.${rate} = { rate = "1000/366d", algorithm = "${rate}" }`);
    const routes = [...rates, "slots"].map((limit) => `{ match = "/${limit}", limits = ["${limit}"] }`);
    const go = gate();
    const { api, send } = await startThree(
      t,
      `${on(store)}counters_prefix = "p:"\nlimit.slots.concurrent = 1000\n${settings.join("\n")}\nroute = [${routes}]`,
      (request, response) =>
        request.url === "/slots" ? go.then(() => created(request, response)) : created(request, response),
    );
    for (const rate of rates) {
      const replies = [];
      await times(200, async (client) => {
        for (let n = 0; n < 7; n++) replies.push(await send(client, `/${rate}`));
      });
      assert.deepEqual(statuses(replies), { 201: 1000, 429: 400 }, rate);
    }
    let answered = 0;
    const held = times(1200, (client) => send(client, "/slots").finally(() => answered++));
    await until(() => answered + api.calls.length === 4200);
    let keys = 0;
    for (const node of store.nodes ?? [store]) {
      for (const key of await node.call("KEYS", "*")) {
        assert.ok(key.startsWith("p:") && (await node.call("PTTL", key)) !== -1, key);
        keys++;
      }
    }
    go.open();
    assert.deepEqual([statuses(await held), keys >= 4], [{ 201: 1000, 429: 200 }, true]);
  });
}

test("across a cluster's slots, a refused request uses up neither limit", async (t) => {
  const limits = 'limit.all = { rate = "40/h", by = [] }\nlimit.each = { rate = "5/h", by = ["header:X-User"] }';
  const routes = 'route = [{ match = "/both", limits = ["all", "each"] }, { match = "/each", limits = ["each"] }]';
  const { send } = await startThree(t, `${on(await startCluster(t))}${limits}\n${routes}`);
  const as = (user, n = 0, target = "/both") => send(n, target, { "x-user": `user-${user}` });
  assert.deepEqual(statuses(await times(160, (n) => as(n % 8, n))), { 201: 40, 429: 120 });
  for (let n = 0; n < 6; n++) assert.deepEqual((await as("late")).json["violated-policies"], ["all"]);
  assert.equal(remaining(await as("late", 0, "/each")), 4);
});

test("a live instance keeps its slot past the lease, and a killed one's comes back", async (t) => {
  const redis = await startRedis(t);
  const settings = `${on(redis)}counters_lease = "1500ms"\nlimits = ["one"]\nlimit.one.concurrent = 1`;
  const { api, gateways, send } = await startThree(
    t,
    settings,
    (...call) => call[0].url === "/quick" && created(...call),
  );
  const cut = assert.rejects(send(0, "/hang"));
  await until(() => api.calls.length === 1);
  for (const end = Date.now() + 2200; Date.now() < end;) assert.equal((await send(1, "/quick")).status, 429);
  await redis.call("FLUSHALL");
  await until(async () => (await redis.call("KEYS", "semel:one:*")).length === 1);
  assert.equal((await send(1, "/quick")).status, 429);
  await Promise.all([gateways[0].kill(), cut]);
  await until(async () => (await send(1, "/quick")).status === 201, 5000);
});

test("with a silent or dead server each limit follows on_store_failure, and then recovers", async (t) => {
  const redis = await startRedis(t);
  const policies = ["local", "allow", "deny"];
  const limits = policies.map((name) => `limit.${name} = { rate = "2/h", on_store_failure = "${name}" }`);
  const routes = policies.map((name) => `{ match = "/${name}", limits = ["${name}"] }`);
  const { gateway } = await startPair(t, `${on(redis, "1s")}${limits.join("\n")}\nroute = [${routes}]`);
  redis.signal("SIGSTOP");
  assert.deepEqual(statuses(await times(5, () => gateway.send("/local"))), { 201: 2, 429: 3 });
  assert.deepEqual(statuses(await times(5, () => gateway.send("/allow"))), { 201: 5 });
  assertProblem(await gateway.send("/deny"), 503, "COUNTERS_UNAVAILABLE");
  await gateway.logged(/silent for 1s.*on_store_failure/);

  await redis.kill();
  await redis.start();
  await until(async () => (await gateway.send("/deny")).status === 201);
  await redis.call("SCRIPT", "FLUSH");
  assert.equal(remaining(await gateway.send("/deny")), 0);
});

const strict =
  'limits = ["each"]\nlimit.each = { rate = "100000/h", by = ["header:X-User"], on_store_failure = "deny" }';

test("a full server counts as down until it takes writes again", async (t) => {
  const redis = await startRedis(t, "maxmemory-policy noeviction");
  const { gateway } = await startPair(t, on(redis) + strict);
  assert.equal(remaining(await gateway.send("/")), 99_999);
  await redis.call("CONFIG", "SET", "maxmemory", "1");
  assertProblem(await gateway.send("/"), 503, "COUNTERS_UNAVAILABLE");
  await gateway.logged(/OOM.*on_store_failure/);
  // Each of the gateway's probes adds one.
  const refusedWrites = async () => Number(/errorstat_OOM:count=(\d+)/.exec(await redis.call("INFO", "errorstats"))[1]);
  const atFirst = await refusedWrites();
  await until(async () => {
    assert.doesNotMatch(gateway.run.stderr, /answers again/);
    return (await refusedWrites()) >= atFirst + 3;
  });

  await redis.call("CONFIG", "SET", "maxmemory", "0");
  await gateway.logged(/answers again/);
  assert.equal(remaining(await gateway.send("/")), 99_998);
});

test("after a reload that makes a period longer, a refusal extends its key's life", async (t) => {
  const redis = await startRedis(t);
  const algorithms = ["sliding", "fixed", "gcra"];
  const routes = algorithms.map((name) => `{ match = "/${name}", limits = ["${name}"] }`);
  const settings = (rate) => {
    const limits = algorithms.map((name) => `limit.${name} = { rate = "${rate}", algorithm = "${name}" }`);
    return `${on(redis)}${limits.join("\n")}\nroute = [${routes}]`;
  };
  const hoursLeft = async (name) => (await redis.call("TTL", ...(await redis.call("KEYS", `semel:${name}:*`)))) / 3600;
  const { gateway } = await startPair(t, settings("1/h"));
  for (const name of algorithms) {
    assert.equal((await gateway.send(`/${name}`)).status, 201);
    assert.equal(Math.round(await hoursLeft(name)), 1, name);
  }
  await gateway.reload(settings("1/366d"));
  for (const name of algorithms) {
    assertProblem(await gateway.send(`/${name}`), 429, "RATE_LIMITED");
    assert.equal(Math.round(await hoursLeft(name)), 366 * 24, name);
  }
});

test("a Sentinel failover keeps the count", async (t) => {
  const store = await startSentinel(t);
  const { gateway } = await startPair(t, on(store, "2s") + strict);
  assert.equal(remaining(await gateway.send("/")), 99_999);
  await until(async () => (await store.replica.call("KEYS", "semel:each:*")).length === 1);
  await store.primary.kill();
  assert.equal(await until(async () => remaining(await gateway.send("/"))), 99_998);
});

test("a resharding under load loses no decision", async (t) => {
  const store = await startCluster(t);
  const { gateway } = await startPair(t, on(store) + strict);
  let [sent, moving] = [1, true];
  await gateway.send("/");
  const clients = times(4, async () => {
    for (; moving; sent++) assert.equal((await gateway.send("/")).status, 201);
  });
  const step = async (node, ...words) => {
    await node.call(...words);
    const before = sent;
    await Promise.race([until(() => sent > before + 8), clients]);
  };
  for (const [i, from] of [...store.nodes, ...store.nodes].entries()) {
    const [key] = await from.call("KEYS", "semel:each:*");
    if (!key) continue;
    const [to, slot] = [store.nodes[(i + 1) % 3], await from.call("CLUSTER", "KEYSLOT", key)];
    await step(to, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.id);
    await step(from, "CLUSTER", "SETSLOT", slot, "MIGRATING", to.id);
    await step(from, "MIGRATE", "127.0.0.1", to.port, key, 0, 5000);
    for (const node of new Set([to, from, ...store.nodes])) await step(node, "CLUSTER", "SETSLOT", slot, "NODE", to.id);
  }
  moving = false;
  await clients;
  assert.equal(remaining(await gateway.send("/")), 100_000 - sent - 1);
});

test("passwords, the manual's ACL user and TLS work, and a wrong one stops start-up with the secret hidden", async (t) => {
  const [{ certificate, key }, tls] = [makeCertificate(makeFolder(t), "localhost"), await freePort()];
  const [rights] = /^~semel:.*/m.exec(readProjectFile("docs/redis.md"));
  const redis = await startRedis(
    t,
    `requirepass s3cret\nuser limits on >p@ss/word ${rights}\nuser reader on >s3cret ~* +@read\ntls-port ${tls}
     tls-cert-file ${certificate}\ntls-key-file ${key}\ntls-auth-clients no`,
    { password: "s3cret" },
  );
  const plain = `127.0.0.1:${redis.port}`;
  for (const url of [
    `redis://:s3cret@${plain}/2`,
    `redis://limits:p@ss/word@${plain}`,
    `rediss://limits:p%40ss%2Fword@localhost:${tls}/1`,
  ]) {
    const { gateway } = await startPair(
      t,
      `${on({ url })}${url.startsWith("rediss") ? `counters_ca = "${certificate}"` : ""}\n${strict}`,
    );
    assert.equal(remaining(await gateway.send("/")), 99_999);
  }
  const { nodes } = await startCluster(t);
  for (const [url, cause] of [
    [`redis://:s3cret-not@${plain}`, /WRONGPASS/],
    [`redis://${plain}`, /NOAUTH|unauthenticated/],
    [`redis://reader:s3cret@${plain}`, /NOPERM/],
    [`rediss://:s3cret@localhost:${tls}`, /certificate was refused/],
    ["redis://:s3cret@127.0.0.1:1", /cannot connect/],
    ["redis://:s3cret@127.0.0.1:port", /port/],
    ["redis:s3cret", /must start with/],
    [nodes[0].url, /redis-cluster/],
  ]) {
    const config = path.join(makeFolder(t), "semel.toml");
    fs.writeFileSync(config, `upstream = "http://127.0.0.1:1"\nlisten = "127.0.0.1:0"\n${on({ url })}`);
    const { code, stderr } = await semel(["serve", "--config", config]);
    assert.deepEqual([code, cause.test(stderr), stderr.includes("s3cret")], [1, true, false], stderr);
  }
});
