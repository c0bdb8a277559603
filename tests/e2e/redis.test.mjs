import assert from "node:assert/strict";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";

import { startAdmin } from "./support/admin.mjs";
import { created, makeCertificate, startApi } from "./support/api.mjs";
import {
  build,
  freePort,
  gate,
  makeFolder,
  readProjectFile,
  sanitized,
  tally,
  test,
  times,
  until,
} from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { startCluster, startOneEndpoint, startRedis, startSentinel, tlsSettings } from "./support/redis.mjs";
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
    const env = { SEMEL_COUNTERS: (await start(t)).url, RC_PARAMS: `max_success=${sanitized ? 8 : 24}` };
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

const outages = {
  "is not running": async (t) => {
    const redis = await startRedis(t);
    await redis.kill();
    return [redis, redis.start];
  },
  "is a replica": async (t) => {
    const redis = await startRedis(t, `replicaof 127.0.0.1 ${await freePort()}`);
    return [redis, () => redis.call("REPLICAOF", "NO", "ONE")];
  },
  "is full": async (t) => {
    const redis = await startRedis(t, "maxmemory 1");
    return [redis, () => redis.call("CONFIG", "SET", "maxmemory", "0")];
  },
  "is loading": async (t) => {
    const settings = "enable-debug-command yes\nkey-load-delay 2000\nloading-process-events-interval-bytes 1024";
    const redis = await startRedis(t, settings);
    await redis.call("DEBUG", "POPULATE", 20_000);
    const loaded = redis.call("DEBUG", "RELOAD");
    await until(async () => /loading:1/.test(await redis.call("INFO", "persistence")));
    return [redis, () => redis.call("CONFIG", "SET", "key-load-delay", "0").then(() => loaded)];
  },
  "has no sentinel that answers": async (t) => {
    const store = await startSentinel(t);
    await store.sentinel.kill();
    return [store, store.sentinel.start];
  },
  "is a silent cluster": async (t) => {
    const store = await startCluster(t);
    store.nodes[0].signal("SIGSTOP");
    return [store, () => store.nodes[0].signal("SIGCONT")];
  },
};

for (const [name, begin] of Object.entries(outages)) {
  test(`a gateway starts while Redis ${name}, and uses it once it is back`, async (t) => {
    const [store, end] = await begin(t);
    const { gateway, admin } = await startAdmin(t, on(store, "1s") + strict);
    await gateway.logged(/counters: .*on_store_failure/);
    assertProblem(await gateway.send("/"), 503, "COUNTERS_UNAVAILABLE");
    await admin.shows("semel_counters_up 0");
    const checked = await gateway.command("check");
    assert.deepEqual([checked.code, /store cannot be used/.test(checked.stderr)], [1, true]);

    await end();
    await gateway.logged(/answers again/);
    assert.equal(await until(async () => remaining(await gateway.send("/"))), 99_999);
  });
}

test("an idle gateway notices that Redis is silent, gone, back, or has taken a right away", async (t) => {
  const redis = await startRedis(t);
  const { gateway, admin } = await startAdmin(t, on(redis, "1s") + strict);
  for (const [leave, comeBack] of [
    [() => redis.signal("SIGSTOP"), () => redis.signal("SIGCONT")],
    [redis.kill, redis.start],
  ]) {
    await leave();
    await until(async () => /^semel_counters_up 0/m.test(await admin.metrics()), 8000);
    await comeBack();
    await admin.shows("semel_counters_up 1");
  }
  await redis.call("ACL", "SETUSER", "default", "-set");
  await gateway.logged(/NOPERM/);
});

test("one endpoint that enforces slots works with either kind of URL", async (t) => {
  const { url } = await startOneEndpoint(t);
  const limits = 'limit.all = { rate = "40/h", by = [] }\nlimit.each = { rate = "5/h", by = ["header:X-User"] }';
  for (const scheme of ["redis", "redis-cluster"]) {
    const store = on({ url: url.replace("redis", scheme) });
    const { gateway } = await startPair(
      t,
      `${store}counters_prefix = "${scheme}:"\nlimits = ["all", "each"]\n${limits}`,
    );
    const replies = await times(160, (n) => gateway.send("/", { headers: { "x-user": n % 8 } }));
    assert.deepEqual(statuses(replies), { 201: 40, 429: 120 });
    assert.doesNotMatch(gateway.run.stderr, /on_store_failure/);
  }
});

test("a cluster that gives addresses may have a certificate for the URL's name, and for no other", async (t) => {
  const folder = makeFolder(t);
  const [ours, other] = ["localhost", "other.example"].map((name) => makeCertificate(folder, name));
  const authorities = path.join(folder, "authorities.pem");
  fs.writeFileSync(authorities, Buffer.concat([ours.pem.cert, other.pem.cert]));
  const ports = [await freePort(), await freePort(), await freePort()];
  const { nodes } = await startCluster(
    t,
    (i) => `${tlsSettings(ports[i], ours)}\ntls-cluster yes\ntls-ca-cert-file ${authorities}`,
  );
  const url = `rediss-cluster://localhost:${ports[0]}`;
  const { gateway } = await startPair(t, `${on({ url })}counters_ca = "${authorities}"\n${strict}`);
  const replies = await times(30, (n) => gateway.send("/", { headers: { "x-user": n } }));
  assert.deepEqual(tally(replies.map(remaining)), { 99_999: 30 });

  await nodes[2].call("CONFIG", "SET", "tls-cert-file", other.certificate, "tls-key-file", other.key);
  assert.match((await gateway.command("check")).stderr, /certificate was refused/);
});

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
  const [files, tls] = [makeCertificate(makeFolder(t), "localhost"), await freePort()];
  const [rights] = /^~semel:.*/m.exec(readProjectFile("docs/redis.md"));
  const redis = await startRedis(
    t,
    `requirepass s3cret\nuser limits on >p@ss/word ${rights}\nuser reader on >s3cret ~* +@read\n${tlsSettings(tls, files)}
     user partial on >s3cret ${rights} -@sortedset`,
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
      `${on({ url })}${url.startsWith("rediss") ? `counters_ca = "${files.certificate}"` : ""}\n${strict}`,
    );
    assert.equal(remaining(await gateway.send("/")), 99_999);
  }
  const { nodes } = await startCluster(t);
  for (const [url, cause] of [
    [`redis://:s3cret-not@${plain}`, /WRONGPASS/],
    [`redis://${plain}`, /NOAUTH|unauthenticated/],
    [`redis://reader:s3cret@${plain}`, /NOPERM/],
    [`rediss://:s3cret@localhost:${tls}`, /certificate was refused/],
    [`redis://partial:s3cret@${plain}`, /can't run this command|NOPERM|ACL/],
    [`redis://:s3cret@${plain}/99`, /DB index/],
    [`redis-cluster://:s3cret@${plain}`, /cluster support disabled/],
    [`redis-cluster://:s3cret-not@${plain},127.0.0.1:${await freePort()}`, /WRONGPASS/],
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
