import assert from "node:assert/strict";
import http from "node:http";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";

import { startAdmin } from "./support/admin.mjs";
import { listen, startApi } from "./support/api.mjs";
import { gate, sanitized, seeded, test, times, until, webhookSecret } from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { connectTo, sharedPostgres } from "./support/postgres.mjs";
import { startGateway } from "./support/semel.mjs";

const postgres = await sharedPostgres();
const secrets = ["a", "b"].map(webhookSecret);
const destination = (url, more = "", name = "billing") =>
  `[destination.${name}]\nurl = "${url}/in?a=1"\nsecrets = ${JSON.stringify(secrets)}\n${more}\n`;
const idOf = ({ headers }) => headers["webhook-id"];

function putWith(sql, id, { to = "billing", payload = "{}", key = null, at = null } = {}) {
  return sql.one("SELECT semel.outbox_put($1, $2::bytea, $3, $4, $5)", to, Buffer.from(payload), key, id, at);
}

async function start(t, settings, handler) {
  const [ledger, api] = [await postgres.makeLedger(), await startApi(t, handler)];
  const sql = await connectTo(t, ledger);
  const relay = await startGateway(t, destination(api.url, settings), { ledger });
  const reaches = (id, state, attempts) =>
    until(async () => {
      const shown = await relay.json("outbox", "show", id);
      return shown.state === state && shown.attempts >= (attempts ?? 0) && shown;
    });
  const another = () => startGateway(t, destination(api.url, settings), { ledger });
  const put = (id, options) => putWith(sql, id, options);
  return { ledger, api, sql, relay, reaches, another, put, ids: () => api.calls.map(idOf) };
}

test("a message arrives byte for byte, signed with each secret", async (t) => {
  const { api, put, reaches } = await start(t, 'headers = { X-Team = "blue" }');
  const id = await put(null, { payload: '{ "note": "thé" }\n', key: "a\r\nX-Added: 1" });
  await reaches(id, "delivered");
  const [{ url, headers, body }] = api.calls;
  for (const secret of secrets) assert.deepEqual(new Webhook(secret).verify(body, headers), { note: "thé" });
  assert.deepEqual(
    [url, headers["idempotency-key"], headers["x-team"], headers["x-added"]],
    ["/in?a=1", id, "blue", undefined],
  );
  const payload = Buffer.from(Array.from({ length: 300_000 }, (_, index) => index % 256));
  await put("bytes", { payload });
  assert.ok(payload.equals((await until(() => api.calls[1])).body));
  await assert.rejects(put("a\r\nX-Added: 1"), /visible ASCII/);
});

test("a rollback sends nothing, and a message that commits late is still sent", async (t) => {
  const { ledger, sql, put, reaches, ids } = await start(t);
  await sql.query("BEGIN");
  await put("undone");
  await sql.query("ROLLBACK; BEGIN");
  await put("late");
  await putWith(await connectTo(t, ledger), "early");
  await reaches("early", "delivered");
  await sql.query("COMMIT");
  await reaches("late", "delivered");
  assert.deepEqual(ids(), ["early", "late"]);
});

test("killed before sending: the message that the relay held still arrives", async (t) => {
  const settings = 'lease = "500ms"\nlimits = ["one"]\n[limit.one]\nrate = "1/h"';
  const { ledger, api, sql, relay, put, reaches, ids } = await start(t, settings);
  await reaches(await put("first"), "delivered");
  await put("held");
  await until(() => sql.one("SELECT holder FROM semel.outbox_queue"));
  await relay.kill();
  assert.deepEqual(ids(), ["first"]);
  await startGateway(t, destination(api.url), { ledger });
  await reaches("held", "delivered");
  assert.deepEqual(ids(), ["first", "held"]);
});

test("killed after sending: another relay sends the same id, which inbox_accept applies once", async (t) => {
  const applied = [];
  const { sql, relay, put, reaches, another, ids } = await start(t, 'lease = "1s"', async (request, response) => {
    applied.push(await sql.one("SELECT semel.inbox_accept('shop', $1)", idOf(request)));
    if (request.number > 1) response.end();
  });
  await put("paid");
  await until(() => applied.length === 1);
  await relay.kill();
  await another();
  await reaches("paid", "delivered");
  assert.deepEqual(
    [ids(), applied],
    [
      ["paid", "paid"],
      [true, false],
    ],
  );
});

test("with 3 relays, 8 producers, random failures and kills, all arrive, each key's in order", async (t) => {
  const [total, batch, keysEach] = [sanitized ? 10_000 : 100_000, 125, 125];
  const [ledger, random, latest, disorder] = [await postgres.makeLedger(), seeded(4), new Map(), []];
  let accepted = 0;
  const server = http.createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    const body = await text(request).catch(() => undefined);
    if (!body) return;
    if (random() < 0.05) return response.writeHead(500).end();
    const [key, place] = JSON.parse(body);
    const expected = latest.get(key) ?? 0;
    if (place > expected) disorder.push({ key, place, expected });
    if (place === expected) latest.set(key, place + 1) && accepted++;
    response.end();
  });
  const settings = destination((await listen(t, server)).url, `lease = "1s"\nretry = [${Array(30).fill('"10ms"')}]`);
  const relays = await times(3, () => startGateway(t, settings, { ledger }));
  const produce = async (producer) => {
    const sql = await connectTo(t, ledger);
    const put = `SELECT count(semel.outbox_put('billing', jsonb_build_array(key, n / $4), key))
                 FROM generate_series($2::int, $3::int) n, concat($1::text, '-', n % $4::int) key`;
    for (let from = 0; from < total / 8; from += batch) await sql.one(put, producer, from, from + batch - 1, keysEach);
  };
  const killRepeatedly = async () => {
    for (let kills = 1; kills < 10; kills++) {
      await until(() => accepted >= (total * kills) / 10 || disorder.length > 0, 60_000);
      await relays[kills % 3].kill();
      await relays[kills % 3].start();
    }
  };
  await Promise.all([times(8, produce), killRepeatedly()]);
  await until(() => accepted === total || disorder.length > 0, 60_000);
  assert.deepEqual([disorder.slice(0, 5), accepted], [[], total]);
  const sql = await connectTo(t, ledger);
  await until(() => sql.one("SELECT count(*) = $1 FROM semel.outbox_ends", total));
}, 300_000);

test("a dead letter blocks only its key, each retry by hand is one attempt, and a discard frees the key", async (t) => {
  const { relay, put, reaches, ids } = await start(t, 'retry = ["10ms"]', (request, response) =>
    idOf(request) === "a1" ? response.writeHead(500).end("no such account") : response.end(),
  );
  for (const id of ["a1", "a2", "b1", "b2"]) await put(id, { key: id[0] });
  await reaches("b2", "delivered");
  const { history } = await reaches("a1", "dead");
  assert.deepEqual(
    history.map(({ status, error }) => `${status} ${error}`),
    Array(2).fill("500 no such account"),
  );
  for (const attempts of [3, 4]) {
    assert.deepEqual(await relay.json("outbox", "retry", "a1"), { retried: 1 });
    assert.equal((await reaches("a1", "dead", attempts)).attempts, attempts);
  }
  assert.deepEqual(ids().sort(), ["a1", "a1", "a1", "a1", "b1", "b2"]);
  assert.deepEqual(await relay.json("outbox", "discard", "a1"), { discarded: 1 });
  await reaches("a2", "delivered");
  await reaches("a1", "discarded");
});

test("semel outbox chooses by destination, state and time, and an old message needs --force", async (t) => {
  let status = 410;
  const { ledger, sql, relay, put, reaches } = await start(t, "", (_, response) => response.writeHead(status).end());
  const listed = async (...flags) => (await relay.json("outbox", "list", ...flags)).map(({ id }) => id);
  const refusal = async (...values) => {
    const { code, stderr } = await relay.command("outbox", ...values);
    assert.notEqual(code, 0);
    return stderr;
  };
  for (const id of ["old", "new"]) assert.equal((await reaches(await put(id), "dead")).attempts, 1);
  await put("stray", { to: "other" });
  await sql.query("UPDATE semel.outbox SET created_at = created_at - interval '31 days' WHERE id = 'old'");
  assert.deepEqual(await listed(), ["stray", "new", "old"]);
  assert.deepEqual(await listed("--state", "dead", "--since", "1h"), ["new"]);
  assert.deepEqual(await listed("--until", "1h"), ["old"]);
  assert.deepEqual(await listed("--destination", "other"), ["stray"]);
  assert.match((await relay.command("outbox", "list")).stdout, /^new +billing +dead +1 .* 410$/m);
  assert.match(await refusal("show", "absent"), /no message/);
  assert.match(await refusal("discard"), /name a message/);
  assert.match(await refusal("retry", "--destination", "billing"), /30 days/);
  const { admin } = await startAdmin(t, "", { ledger });
  const fromCursor = await admin.call("POST", "/v1/outbox/retry", { destination: "billing", cursor: "99" });
  assertProblem(fromCursor, 400, "ARGUMENT_INVALID");
  assert.match(fromCursor.json.detail, /30 days/);
  status = 200;
  assert.deepEqual(await relay.json("outbox", "retry", "--destination", "billing", "--force"), { retried: 2 });
  for (const id of ["old", "new"]) await reaches(id, "delivered");
  assert.match(await refusal("retry", "new"), /cannot be changed/);
  assert.deepEqual(await relay.json("outbox", "discard", "--state", "pending"), { discarded: 1 });
});

test("Retry-After and deliver_at are waited out", async (t) => {
  const { api, put, reaches, ids } = await start(t, 'retry = ["10ms"]', (request, response) => {
    request.at = Date.now();
    response.writeHead(idOf(request) === "busy" ? 429 : 200, { "retry-after": "1" }).end();
  });
  const at = new Date(Date.now() + 1000);
  await put("tomorrow", { at: new Date(Date.now() + 86_400_000) });
  await put("soon", { at });
  await reaches(await put("busy"), "dead");
  await reaches("soon", "delivered");
  const arrivals = (id) => api.calls.filter((call) => idOf(call) === id).map((call) => call.at);
  assert.ok(arrivals("busy")[1] - arrivals("busy")[0] >= 1000);
  assert.ok(arrivals("soon")[0] >= at.getTime());
  assert.ok(!ids().includes("tomorrow"));
});

test("a destination's pause after a 429 survives a reload", async (t) => {
  const { api, relay, put, reaches, ids } = await start(t, "", (_, response) =>
    response.writeHead(429, { "retry-after": "3600" }).end(),
  );
  const other = await startApi(t);
  await reaches(await put("refused"), "pending", 1);
  await relay.reload(destination(api.url, 'headers = { X-Team = "red" }') + destination(other.url, "", "other"));
  await put("spared");
  // The relay has looked for messages since, or this later one would not have arrived.
  await reaches(await put("later", { to: "other" }), "delivered");
  assert.deepEqual(ids(), ["refused"]);
});

test("after a reload, waiting and new messages go to a destination's new URL", async (t) => {
  const { relay, put, reaches, ids } = await start(t, "", (_, response) =>
    response.writeHead(429, { "retry-after": "3600" }).end(),
  );
  const moved = await startApi(t);
  await reaches(await put("refused"), "pending", 1);
  await put("waiting");
  await relay.reload(destination(`${moved.url}/v2`));
  await reaches("waiting", "delivered");
  await reaches(await put("new"), "delivered");
  assert.deepEqual(
    moved.calls.map((call) => `${idOf(call)} ${call.url}`),
    ["waiting /v2/in?a=1", "new /v2/in?a=1"],
  );
  assert.deepEqual(ids(), ["refused"]);
});

test("a redirect, a hang and an endless reply each cost one attempt", async (t) => {
  const { api, put, reaches } = await start(t, 'retry = []\ntimeout = "2s"', (request, response) => {
    if (idOf(request) === "moved") response.writeHead(307, { location: "/elsewhere" }).end();
    if (idOf(request) !== "endless") return;
    const pour = () => response.write("x".repeat(1 << 16));
    response.writeHead(500).on("drain", pour);
    pour();
  });
  const errors = { moved: /redirects/, hanging: /no reply within 2/, endless: /^x{500}$/ };
  for (const id of Object.keys(errors)) await put(id);
  for (const [id, error] of Object.entries(errors)) assert.match((await reaches(id, "dead")).error, error);
  await until(() => api.calls.find((call) => idOf(call) === "endless").socket.destroyed);
  assert.equal(api.calls.length, 3);
});

test("a destination at its concurrency holds up no other", async (t) => {
  const held = [];
  const { api, relay, put, reaches } = await start(t, "", (_, reply) =>
    held.length < 3 ? held.push(reply) : reply.end(),
  );
  const other = await startApi(t);
  await relay.reload(destination(api.url, 'concurrency = 3\ntimeout = "2min"') + destination(other.url, "", "other"));
  await reaches(await put("reloaded", { to: "other" }), "delivered");
  for (let index = 0; index < 10; index++) await put(`m${index}`);
  await until(() => held.length === 3);
  await reaches(await put("free", { to: "other" }), "delivered");
  assert.equal(api.calls.length, 3);
  for (const reply of held) reply.end();
  await until(() => api.calls.length === 10);
});

test("a destination's limits space its messages", async (t) => {
  const { api, put } = await start(t, 'limits = ["slow"]\n[limit.slow]\nrate = "1/200ms"');
  const began = Date.now();
  for (let index = 0; index < 5; index++) await put(`m${index}`);
  await until(() => api.calls.length === 5);
  assert.ok(Date.now() - began >= 700);
});

test("a message for an unknown destination is reported, and waits for a reload that has it", async (t) => {
  const { api, put, reaches, another } = await start(t);
  await put("stray", { to: "later" });
  const relay = await another();
  await relay.logged(/messages wait for the destination "later"/);
  assert.equal((await reaches("stray", "pending")).attempts, 0);
  await relay.reload(destination(api.url, "", "later"));
  await reaches("stray", "delivered");
});

test("a lease is renewed through a slow attempt, so no other relay repeats it", async (t) => {
  const go = gate();
  // The lease is renewed after a third of its time, so this one outlasts a stall of four seconds.
  const { api, sql, put, reaches, another, ids } = await start(t, 'lease = "6s"', async (request, reply) => {
    if (idOf(request) === "slow") await go;
    reply.end();
  });
  await another();
  await put("slow");
  await until(() => api.calls.length === 1);
  const firstEnd = await sql.one("SELECT due_at::text FROM semel.outbox_queue");
  await until(() => sql.one("SELECT semel.clock() > $1", firstEnd));
  // A relay has looked for messages since the first lease ended, or this one would not have arrived.
  await reaches(await put("later"), "delivered");
  assert.ok(await sql.one("SELECT due_at > $1 FROM semel.outbox_queue", firstEnd));
  go.open();
  await reaches("slow", "delivered");
  assert.deepEqual(ids(), ["slow", "later"]);
});

test("each of 200 destinations gets its own messages in order, while half of them hang", async (t) => {
  const hangs = (number) => number % 2 === 1;
  const go = gate();
  const ledger = await postgres.makeLedger();
  const sql = await connectTo(t, ledger);
  const api = await startApi(t, async (request, response) => {
    if (hangs(parseInt(request.url.slice(1)))) await go;
    response.end();
  });
  const numbers = Array.from({ length: 200 }, (_, number) => number);
  const settings = numbers.map((number) => destination(`${api.url}/${number}`, 'timeout = "2min"', `d${number}`));
  await startGateway(t, settings.join(""), { ledger });
  for (const place of [1, 2, 3]) {
    const putAll = "SELECT count(semel.outbox_put('d' || n, n || ':' || $1, 'key')) FROM generate_series(0, 199) n";
    await sql.one(putAll, place);
  }
  const ended = (count) => until(() => sql.one("SELECT count(*) = $1 FROM semel.outbox_ends", count));
  await ended(300);
  go.open();
  await ended(600);
  for (const number of numbers) {
    const bodies = api.calls.filter(({ url }) => url.startsWith(`/${number}/`)).map(({ body }) => String(body));
    assert.deepEqual(bodies, [`${number}:1`, `${number}:2`, `${number}:3`]);
  }
});
