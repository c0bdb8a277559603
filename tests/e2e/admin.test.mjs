import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import fs from "node:fs";
import path from "node:path";

import { adminOf, adminSection, startAdmin } from "./support/admin.mjs";
import { created, startApi } from "./support/api.mjs";
import { freePort, makeFolder, readProjectFile, test, times, until } from "./support/basics.mjs";
import { assertProblem, send } from "./support/client.mjs";
import { connectTo, sharedPostgres, startPostgres } from "./support/postgres.mjs";
import { launch, launchIn, startGateway } from "./support/semel.mjs";

const postgres = await sharedPostgres();
const description = JSON.parse(readProjectFile("src/admin/openapi.json"));
const hookRoute = `[[route]]\nmatch = "POST /hook"\n[route.webhook]\nprovider = "github"\nsecrets = ["s"]\nname = "h"\n`;
const calls = Object.entries(description.paths).flatMap(([template, item]) =>
  Object.entries(item)
    .filter(([method]) => method !== "parameters")
    .map(([method, operation]) => ({ template, method: method.toUpperCase(), operation })),
);

function sendHook(gateway, id) {
  const signature = `sha256=${createHmac("sha256", "s").update("{}").digest("hex")}`;
  const headers = { "x-github-delivery": id, "x-hub-signature-256": signature };
  return gateway.send("/hook", { method: "POST", body: "{}", headers });
}

function assertDescribed(value, schema) {
  assert.deepEqual(Object.keys(value).sort(), Object.keys(description.components.schemas[schema].properties).sort());
}

test("a generated token is private and reused, and no call works without it", async (t) => {
  const gateway = await startGateway(t, adminSection);
  const file = path.join(gateway.folder, "semel-admin-token");
  const secret = fs.readFileSync(file, "utf8").trim();
  assert.equal(fs.statSync(file).mode & 0o777, 0o600);
  assert.ok(secret.length >= 32 && !gateway.run.stderr.includes(secret));
  await gateway.stop();
  const admin = await adminOf(await gateway.start(), secret);
  assert.deepEqual(await admin.get("/v1/stock"), { items: [], next: null });
  for (const { template, method, operation } of calls) {
    const url = admin.url + template.replace(/{\w+}/, "x");
    for (const headers of [{}, { authorization: `Bearer ${secret}x` }, { cookie: `token=${secret}` }]) {
      const reply = await send(url, { method, headers: { origin: "https://other.example", ...headers } });
      if (operation.security?.length === 0) assert.equal(reply.status, 200, url);
      else assertProblem(reply, 401, "TOKEN_INVALID");
      assert.equal(reply.headers["access-control-allow-origin"], undefined);
    }
  }
  assertProblem(await send(`${admin.url}/v1/keys?token=${secret}`), 401, "TOKEN_INVALID");
  assertProblem(await send(`${admin.url}/v1/limits?token=${secret}`), 401, "TOKEN_INVALID");
});

test("every call in the OpenAPI description answers, and is in the manual", async (t) => {
  const { gateway, admin } = await startAdmin(t, `${hookRoute}[limit.x]\nrate = "9/h"`);
  assert.deepEqual(await admin.get("/v1/openapi.json"), description);
  for (const [, target] of JSON.stringify(description).matchAll(/"\$ref":"#\/([^"]+)"/g))
    assert.ok(
      target.split("/").reduce((part, name) => part?.[name], description),
      target,
    );
  assertDescribed(await admin.get("/v1/overview"), "Overview");
  await Promise.all([gateway.keyed("x"), sendHook(gateway, "x")]);
  const bodies = {
    resolveKey: { status: 200, force: true },
    releaseKey: { force: true },
    retryMessages: { state: "dead" },
    discardMessages: { state: "dead" },
    setStock: { quantity: 1 },
    chargeLimit: { limit: "x", key: "x" },
  };
  const headers = { "x-forwarded-method": "GET", "x-forwarded-uri": "/" };
  for (const { template, method, operation } of calls) {
    const reply = await admin.call(method, template.replace(/{\w+}/, "x"), bodies[operation.operationId], headers);
    assert.equal(reply.status, 200, `${method} ${template}: ${reply.text}`);
    if (template.startsWith("/v1/"))
      assert.ok(readProjectFile("docs/operating.md").includes(`${method} ${template}\``), template);
  }
  for (const target of ["/v1/", "/v1/nothing", "/v1/keys/a/b", "/console/nothing"])
    assertProblem(await admin.call("GET", target), 404, "NOT_FOUND");
});

for (const store of ["SQLite", "PostgreSQL"]) {
  const makeLedger = () => (store === "SQLite" ? undefined : postgres.makeLedger());

  test(`${store}: keys are paged, shown and settled, and each change is logged`, async (t) => {
    const handler = (request, response) =>
      request.number <= 2 ? request.socket.destroy() : created(request, response);
    const { gateway, admin } = await startAdmin(t, "", { ledger: await makeLedger(), handler });
    const keys = ["a/b ?", "lost", "k1", "k2", "k3"];
    for (const key of keys) await gateway.keyed(key);
    await admin.shows("semel_keys_unknown 2");
    const pages = await admin.pages("/v1/keys?limit=2");
    assert.deepEqual([pages.length, pages.flatMap((page) => page.map(({ key }) => key)).sort()], [3, [...keys].sort()]);
    assertDescribed(pages[0][0], "Key");
    assert.equal((await admin.get("/v1/keys?state=unknown")).items.length, 2);
    assert.equal((await admin.get("/v1/keys/k1")).body, '{"call":3}');

    const reply = { status: 201, headers: ["Location: /7"], body: '{"id":7}' };
    const { id } = await admin.json("POST", `/v1/keys/${encodeURIComponent(keys[0])}/resolve`, reply);
    const replay = await gateway.keyed(keys[0]);
    assert.deepEqual([replay.status, replay.headers.location, replay.json], [201, "/7", { id: 7 }]);
    await gateway.logged(new RegExp(`operator: the admin API, from 127.0.0.1, resolved the unknown key ${id} as 201`));
    await admin.json("POST", "/v1/keys/lost/release");
    assert.deepEqual((await gateway.keyed("lost")).json, { call: 6 });
    await gateway.logged(/operator: .* released the unknown key/);
    assertProblem(await admin.call("POST", "/v1/keys/k1/release"), 409, "CONFLICT");
    await admin.json("POST", "/v1/keys/k1/release", { force: true });
    assertProblem(await admin.call("GET", "/v1/keys/k1"), 404, "NOT_FOUND");
  });

  test(`${store}: dead letters are paged, shown, retried and discarded`, async (t) => {
    let status = 410;
    const handler = (_, response) => response.writeHead(status).end();
    const { gateway, admin } = await startAdmin(t, hookRoute, { ledger: await makeLedger(), handler });
    for (const id of ["e1", "e2", "e3"]) await sendHook(gateway, id);
    await admin.shows('semel_outbox_dead{destination="webhook:h"} 3');
    const pages = await admin.pages("/v1/outbox?state=dead&since=1h&limit=2");
    assert.deepEqual(
      pages.map((page) => page.map(({ id }) => id)),
      [["e3", "e2"], ["e1"]],
    );
    assertDescribed(pages[0][0], "Message");
    status = 200;
    assert.deepEqual(await admin.json("POST", "/v1/outbox/retry", { id: "e1" }), { changed: 1, next: null });
    await until(async () => (await admin.get("/v1/outbox/e1")).state === "delivered");
    const { history, payload } = await admin.get("/v1/outbox/e1");
    assert.deepEqual([history.map((attempt) => attempt.status), payload], [[410, 200], "{}"]);
    assert.equal((await admin.json("POST", "/v1/outbox/discard", { destination: "webhook:h" })).changed, 2);
    assert.equal((await admin.get("/v1/outbox/e2")).state, "discarded");
    await gateway.logged(/operator: .* retried the message e1 of webhook:h[^]*operator: .* discarded 2 dead messages/);
    assertProblem(await admin.call("GET", "/v1/outbox/e4"), 404, "NOT_FOUND");
  });

  test(`${store}: stock is set, paged and audited, and bad input changes nothing`, async (t) => {
    const { gateway, admin } = await startAdmin(t, "", { ledger: await makeLedger() });
    const skus = ["a", "b/c", "thé"];
    for (const [quantity, sku] of skus.entries())
      assert.deepEqual(await admin.json("PUT", `/v1/stock/${encodeURIComponent(sku)}`, { quantity }), {
        sku,
        available: quantity,
      });
    await gateway.logged(/operator: .* set the stock of "b\/c" to 1/);
    await admin.shows("semel_stock_sold_out 1");
    const queries = ["limit=0", "limit=1001", "limit=x", "limit=1&limit=2", "colour=red", "cursor=%00"];
    const wrong = [
      ...["keys", "outbox", "stock"].flatMap((list) => queries.map((query) => ["GET", `/v1/${list}?${query}`])),
      ...["keys?state=lost", "outbox?state=lost", "outbox?since=soon"].map((target) => ["GET", `/v1/${target}`]),
      ...["{", "[]", {}, { quantity: -1 }, { quantity: 1.5 }].map((body) => ["PUT", "/v1/stock/a", body]),
      ...[{}, { status: 99 }, { status: 200, headers: ["A: b\r\nC: d"] }].map((body) => [
        "POST",
        "/v1/keys/k/resolve",
        body,
      ]),
      ...[{}, { id: "none" }, { id: "", state: "dead" }, { state: "delivered" }].map((body) => [
        "POST",
        "/v1/outbox/discard",
        body,
      ]),
      ["POST", "/v1/keys/k/release", { force: "yes" }],
    ];
    for (const values of wrong) {
      const { status, code, text } = await admin.call(...values);
      assert.deepEqual([status, code], [400, "ARGUMENT_INVALID"], `${JSON.stringify(values)}: ${text}`);
    }
    const items = (await admin.pages("/v1/stock?limit=2")).flat();
    assert.deepEqual(
      items,
      skus.map((sku, count) => ({ sku, on_hand: count, held: 0, available: count })),
    );
    assert.deepEqual(await admin.get("/v1/stock/audit"), { items: 3, faults: [] });
  });
}

test("/readyz fails during drain_delay, while requests still pass", async (t) => {
  const { gateway, admin } = await startAdmin(t, 'drain_delay = "5min"');
  assert.equal((await send(`${admin.url}/readyz`)).status, 200);
  gateway.run.child.kill("SIGTERM");
  await until(async () => (await send(`${admin.url}/readyz`)).status === 503);
  assert.deepEqual([(await gateway.send("/")).status, (await send(`${admin.url}/healthz`)).status], [201, 200]);
});

test("with the database down, /readyz passes, and the metrics and the API tell", async (t) => {
  const server = await startPostgres(t);
  const { admin } = await startAdmin(t, "", { ledger: await server.makeLedger() });
  await admin.shows("semel_ledger_up 1");
  await server.stop();
  await admin.shows("semel_ledger_up 0");
  assert.equal((await send(`${admin.url}/readyz`)).status, 200);
  for (const list of ["keys", "outbox", "stock"])
    assertProblem(await admin.call("GET", `/v1/${list}`), 503, "STORE_UNAVAILABLE");
  await server.start();
  await admin.shows("semel_ledger_up 1");
  assert.deepEqual((await admin.get("/v1/keys")).items, []);
});

test("attempts and duplicates are counted apart", async (t) => {
  const recipient = await startApi(t, ({ number }, response) =>
    response.writeHead(number <= 2 ? 500 : 200, number === 3 ? { "idempotent-replayed": "true" } : {}).end(),
  );
  const ledger = await postgres.makeLedger();
  const { admin } = await startAdmin(t, `[destination.d]\nurl = "${recipient.url}"\nretry = ["10ms", "10ms"]`, {
    ledger,
  });
  const sql = await connectTo(t, ledger);
  await sql.query("SELECT semel.outbox_put(name, '{}'::text) FROM unnest(ARRAY['d', 'd', 'x', 'y']) name");
  await admin.shows('semel_outbox_attempts_total{destination="d",result="delivered"} 2');
  await admin.shows('semel_outbox_pending{destination="(unconfigured)"} 2');
  const text = await admin.metrics();
  assert.match(text, /^semel_outbox_attempts_total{destination="d",result="failed"} 2$/m);
  assert.match(text, /^semel_outbox_duplicates_total{destination="d"} 1$/m);
});

test("Prometheus scrapes it and loads the rules, and the manual names exactly its metrics", async (t) => {
  const { gateway, admin } = await startAdmin(
    t,
    `limits = ["all"]\n${hookRoute}[limit.all]\nrate = "2/h"\n[budget.b]\nprovider = "openai"\nrequests = "500/min"
[[route]]\nmatch = "/llm/{rest...}"\nbudgets = ["b"]`,
  );
  await times(5, (index) => gateway.send(`/path-${index}`));
  await sendHook(gateway, "e1");
  await until(async () => /semel_budget_remaining[^]*semel_outbox_attempts_total/.test(await admin.metrics()));
  const text = await admin.metrics();
  assert.doesNotMatch(text, /path-/);
  const lint = launch(["promtool", "check", "metrics"]);
  lint.child.stdin.end(text);
  assert.equal((await lint.ended).code, 0, lint.stdout + lint.stderr);
  const [rules, manual] = [readProjectFile("packaging/alerts.yml"), readProjectFile("docs/operating.md")];
  const served = [...text.matchAll(/^# TYPE (\w+)/gm)].map(([, name]) => name);
  assert.deepEqual(new Set(manual.match(/semel_\w+/g)), new Set(served));
  for (const name of rules.match(/semel_\w+/g)) assert.ok(served.includes(name), name);

  const [cwd, address] = [makeFolder(t), `127.0.0.1:${await freePort()}`];
  const settings = /```yaml\n([^]*?)```/.exec(manual)[1].replace("127.0.0.1:8081", new URL(admin.url).host);
  fs.writeFileSync(path.join(cwd, "alerts.yml"), rules);
  fs.writeFileSync(path.join(cwd, "p.yml"), `global: { scrape_interval: 1s }\n${settings}`);
  const check = await launch(["promtool", "check", "rules", "alerts.yml"], { cwd }).ended;
  assert.equal(check.code, 0, check.stdout + check.stderr);
  const flags = ["--config.file=p.yml", "--storage.tsdb.path=data", `--web.listen-address=${address}`];
  const run = launchIn(t, ["prometheus", ...flags], { cwd });
  const ask = async (target) => (await send(`http://${address}/api/v1/${target}`).catch(() => ({}))).json?.data;
  const query = encodeURIComponent('semel_limit_decisions_total{limit="all",decision="refused"}');
  const sample = await until(async () => {
    assert.equal(run.code, undefined, run.stderr);
    return (await ask(`query?query=${query}`))?.result[0];
  }, 90_000);
  assert.equal(sample.value[1], "3");
  assert.equal((await ask("rules")).groups[0].rules.length, rules.match(/- alert:/g).length);
});
