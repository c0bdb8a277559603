import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { freePort, root, tally, test, times, until } from "./support/basics.mjs";
import { send } from "./support/client.mjs";
import { connectTo, sharedPostgres } from "./support/postgres.mjs";
import { launchIn, startGateway } from "./support/semel.mjs";

const server = await sharedPostgres();
const folder = path.join(root, "examples", "django");

async function startShop(t) {
  const url = await server.makeLedger();
  const db = await connectTo(t, url);
  const port = await freePort();
  const shopUrl = `http://127.0.0.1:${port}`;
  const env = { PGHOST: db.host, PGPORT: db.port, PGUSER: db.user, PGDATABASE: db.database };
  const python = (...values) => launchIn(t, ["/usr/bin/python3", "-B", "shop.py", ...values], { cwd: folder, env });
  const setup = await python("setup").ended;
  assert.equal(setup.code, 0, setup.stderr);
  const shop = python("runserver", "--noreload", `127.0.0.1:${port}`);
  await until(() => {
    assert.equal(shop.code, undefined, shop.stderr);
    return send(`${shopUrl}/orders/1`).catch(() => false);
  });

  const settings = fs.readFileSync(path.join(folder, "semel.toml"), "utf8");
  const gateway = await startGateway(t, settings, { env: { SHOP_URL: shopUrl, DATABASE_URL: url } });
  assert.equal((await gateway.command("stock", "set", "mug", "5")).code, 0);
  const order = (key, quantity, sku = "mug") =>
    until(async () => {
      const reply = await gateway.keyed(key, {
        body: JSON.stringify({ sku, quantity }),
        headers: { host: "localhost" },
      });
      return reply.code !== "IDEMPOTENT_IN_FLIGHT" && reply;
    });
  const totals = () => db.one("SELECT ARRAY[count(*), semel.stock_available('mug')]::int[] FROM shop_order");
  return { db, shopUrl, gateway, order, totals };
}

test("the Django shop places each order once, and sells only what it has", async (t) => {
  const { gateway, order, totals } = await startShop(t);
  const replies = await times(8, () => order("first", 2));
  const [{ text, headers }] = replies;
  assert.deepEqual(tally(replies.map((reply) => `${reply.status} ${reply.text}`)), { [`201 ${text}`]: 8 });
  assert.equal((await gateway.send(headers.location)).text, text);
  assert.equal((await order("first", 3)).status, 422);
  assert.deepEqual(await totals(), [1, 3]);

  const rush = await times(6, (n) => order(`k${n}`, 1));
  assert.deepEqual(tally(rush.map(({ status }) => status)), { 201: 3, 409: 3 });
  assert.deepEqual(await totals(), [4, 0]);
});

test("the Django wrapper rolls back a refusal, and an attempt that cannot commit", async (t) => {
  const { db, shopUrl, order, totals } = await startShop(t);
  assert.equal((await order("k", 0)).code, "BAD_ORDER");
  assert.equal((await order("k", 1, "teapot")).code, "UNKNOWN_ITEM");
  assert.equal((await order("k", 6)).code, "SOLD_OUT");
  const direct = (headers) =>
    send(`${shopUrl}/orders`, { method: "POST", body: '{"sku":"mug","quantity":1}', headers });
  assert.equal((await direct({ "semel-attempt": "0".repeat(48) })).status, 500);
  assert.deepEqual(await totals(), [0, 5]);

  await db.one("SELECT semel.stock_add('mug', 2)");
  assert.equal((await order("k", 6)).status, 201);
  assert.equal((await direct({})).status, 201);
  assert.deepEqual(await totals(), [2, 0]);
});
