// Keyed requests while the gateway or the network fails, on any ledger.

import assert from "node:assert/strict";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import Stripe from "stripe";

import { created, listen } from "./api.mjs";
import { freePort, seeded, tally, test, times, until } from "./basics.mjs";
import { assertProblem } from "./client.mjs";
import { startGateway, startPair } from "./semel.mjs";

function stripeAt(port) {
  return new Stripe("sk_test_local", {
    host: "127.0.0.1",
    port,
    protocol: "http",
    maxNetworkRetries: 3,
    telemetry: false,
  });
}

export function testCrashes(makeLedger) {
  test("after kill -9 with the request at the upstream, its key turns unknown", async (t) => {
    const { api, gateway } = await startPair(t, 'idempotency.lease = "300ms"', () => {}, {
      ledger: await makeLedger(t),
    });
    const cut = assert.rejects(gateway.keyed("k"));
    await until(() => api.calls.length === 1);
    await Promise.all([gateway.kill(), cut]);
    await gateway.start();
    await until(async () => (await gateway.keyed("k")).code !== "IDEMPOTENT_IN_FLIGHT");
    assertProblem(await gateway.keyed("k"), 409, "IDEMPOTENT_OUTCOME_UNKNOWN");
    assert.equal(api.calls.length, 1);
  });

  test("under kill -9 at random moments, no key runs twice and no reply changes", async (t) => {
    const random = seeded(2);
    const options = { ledger: await makeLedger(t), port: await freePort() };
    const answer = (...call) => setTimeout(created, random() * 4, ...call);
    const { api, gateway } = await startPair(t, 'idempotency.lease = "500ms"', answer, options);
    const settled = (key) =>
      until(async () => {
        const reply = await gateway.keyed(key).catch(() => undefined);
        return reply?.code !== "IDEMPOTENT_IN_FLIGHT" && reply;
      });

    const answers = new Map();
    let killing = true;
    const clients = times(24, async (client) => {
      for (let n = 0; killing; n++) answers.set(`${client}-${n}`, await settled(`${client}-${n}`));
    });
    for (let kills = 0; kills < 15; kills++) {
      const calls = api.calls.length;
      await until(() => api.calls.length > calls + 10);
      await sleep(random() * 20);
      await gateway.kill();
      await gateway.start();
    }
    killing = false;
    await clients;

    for (const [key, first] of answers) assert.equal((await settled(key)).text, first.text, key);
    const outcomes = tally([...answers.values()].map(({ status, code }) => code ?? status));
    assert.deepEqual(Object.keys(outcomes), ["201", "IDEMPOTENT_OUTCOME_UNKNOWN"]);
    const keys = api.calls.map(({ headers }) => headers["idempotency-key"]);
    assert.equal(new Set(keys).size, keys.length);
  });

  test("gateways that start together share one ledger", async (t) => {
    const ledger = await makeLedger(t);
    const { api } = await startPair(t);
    const gateways = await times(3, () => startGateway(t, 'idempotency.wait = "60s"', { upstream: api.url, ledger }));
    const replies = await times(120, (i) => gateways[i % 3].keyed(`k${i % 10}`));
    assert.deepEqual([tally(replies.map(({ status }) => status)), api.calls.length], [{ 201: 120 }, 10]);
  });

  test("Stripe's client, retrying after a cut connection, causes one effect", async (t) => {
    const { api, gateway } = await startPair(t, "", created, { ledger: await makeLedger(t) });
    const network = await listen(
      t,
      net.createServer((client) => {
        const inner = net.connect(gateway.port, "127.0.0.1").on("error", () => {});
        client.on("close", () => inner.destroy()).pipe(inner);
        if (network.sockets.size > 1) return inner.pipe(client);
        inner.once("data", () => client.resetAndDestroy());
      }),
    );
    network.server.prependListener("connection", (socket) => network.sockets.add(socket));
    const charge = await stripeAt(network.port).charges.create({ amount: 500, currency: "eur" });
    assert.deepEqual(
      [charge.call, charge.lastResponse.headers["idempotent-replayed"], api.calls.length],
      [1, "true", 1],
    );
  });

  test("when the upstream charges and then throws, Stripe's client gives up and a retry charges nothing", async (t) => {
    const fail = (_, response) => response.writeHead(500).end('{"error":{"message":"boom"}}');
    const { api, gateway } = await startPair(t, "", fail, { ledger: await makeLedger(t) });
    const charge = () => stripeAt(gateway.port).charges.create({ amount: 500 }, { idempotencyKey: "k" });
    await assert.rejects(charge(), ({ message, headers }) => message === "boom" && !headers["idempotent-replayed"]);
    await assert.rejects(charge(), ({ headers }) => headers["idempotent-replayed"] === "true");
    assert.equal(api.calls.length, 1);
  });
}
