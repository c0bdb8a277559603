import assert from "node:assert/strict";
import net from "node:net";

import { listen } from "./support/api.mjs";
import { test, until } from "./support/basics.mjs";
import { testCrashes } from "./support/crash-suite.mjs";
import { testKeys } from "./support/key-suite.mjs";
import { sharedPostgres } from "./support/postgres.mjs";
import { startPair } from "./support/semel.mjs";

const server = await sharedPostgres();
testKeys(() => server.makeDatabase());
testCrashes(() => server.makeDatabase());

for (const [when, packet] of Object.entries({ "while it connects": 1, "at its first query": 3 })) {
  test(`a gateway starts although its connection is cut ${when}`, async (t) => {
    let packets = 0;
    const cutOnce = net.createServer((client) => {
      const inner = net.connect(server.port, "127.0.0.1").on("error", () => {});
      client.on("close", () => inner.destroy());
      client.on("data", (data) => (++packets === packet ? client.destroy() : inner.write(data)));
      inner.pipe(client);
    });
    const { port } = await listen(t, cutOnce);
    const ledger = (await server.makeDatabase()).replace(`:${server.port}/`, `:${port}/`);
    const { gateway } = await startPair(t, "", undefined, { ledger });
    await until(async () => (await gateway.keyed("k")).status === 201);
    assert.ok(packets > packet);
  });
}
