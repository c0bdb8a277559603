// node demo.mjs SEMEL [FLAGS]: runs the shop behind the gateway, and says what to try.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import readline from "node:readline";
import { fileURLToPath } from "node:url";

import { makeShop } from "./shop.mjs";

/**
 * @param {string} url
 * @returns {string}
 */
function tour(url) {
  const order = `curl -si ${url}/orders -H 'Idempotency-Key: ${randomUUID().slice(0, 8)}' --json`;
  return `
The example shop is behind Semel at ${url}. In another terminal:

  # An order, and a retry that is replayed: the shop sees one.
  ${order} '{"item": "tea"}'
  ${order} '{"item": "tea"}'

  # Another order under that key: 422.
  ${order} '{"item": "coffee"}'

  # The fourth login in a minute: 429.
  curl -si -X POST '${url}/login#[1-4]'

Ctrl-C stops it.`;
}

const shop = makeShop().listen(0, "127.0.0.1");
await once(shop, "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (shop.address());

const [program, ...flags] = process.argv.slice(2);
const config = fileURLToPath(new URL("semel.toml", import.meta.url));
const semel = spawn(program, ["serve", "--config", config, ...flags], {
  env: { ...process.env, SHOP_URL: `http://127.0.0.1:${port}` },
  stdio: ["ignore", "inherit", "pipe"],
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => semel.kill());
semel.on("close", (code) => process.exit(code ?? 1));

for await (const line of readline.createInterface(semel.stderr)) {
  console.error(line);
  const url = /listening on (\S+)/.exec(line)?.[1];
  if (url) console.log(tour(url));
}
