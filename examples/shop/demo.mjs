// node demo.mjs SEMEL [FLAGS]: runs the shop behind the gateway, and says what to try.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import readline from "node:readline";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

import { makeShop } from "./shop.mjs";
import { sign } from "./signing.mjs";

const [paymentSecret, noticeSecret] = [randomUUID(), randomUUID()];
let gatewayUrl = "";

/**
 * @param {string} url
 * @returns {string}
 */
function tour(url) {
  const order = `curl -si ${url}/orders -H 'Idempotency-Key: ${randomUUID().slice(0, 8)}' --json`;
  const payment = `{"id": "pay_${randomUUID().slice(0, 8)}", "order": 1}`;
  return `
The example shop is behind Semel at ${url}. In another terminal:

  # An order, and a retry that is replayed: the shop sees one.
  ${order} '{"item": "tea"}'
  ${order} '{"item": "tea"}'

  # Another order under that key: 422.
  ${order} '{"item": "coffee"}'

  # The fourth login in a minute: 429.
  curl -si -X POST '${url}/login#[1-4]'

  # The order's payment webhook. Send it as often as you like: the customer is told once, in this terminal.
  curl -si ${url}/payments -H 'X-Signature: ${sign(paymentSecret, payment)}' --json '${payment}'

Ctrl-C stops it.`;
}

/**
 * @param {http.Server} server
 * @returns {Promise<string>} its URL
 */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

const shop = makeShop(paymentSecret, async (notice) => {
  const body = JSON.stringify(notice);
  const headers = { "Content-Type": "application/json", "X-Signature": sign(noticeSecret, body) };
  const [reply] = await once(http.request(`${gatewayUrl}/notices`, { method: "POST", headers }).end(body), "response");
  return reply.resume().statusCode === 200;
});

const customer = http.createServer(async (request, response) => {
  console.log(`The customer is told: ${await text(request).catch(String)}`);
  response.end();
});

const [program, ...flags] = process.argv.slice(2);
const config = fileURLToPath(new URL("semel.toml", import.meta.url));
const semel = spawn(program, ["serve", "--config", config, ...flags], {
  env: {
    ...process.env,
    SHOP_URL: await listen(shop),
    CUSTOMER_URL: await listen(customer),
    PAYMENT_SECRET: paymentSecret,
    NOTICE_SECRET: noticeSecret,
  },
  stdio: ["ignore", "inherit", "pipe"],
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => semel.kill());
semel.on("close", (code) => process.exit(code ?? 1));

for await (const line of readline.createInterface(semel.stderr)) {
  console.error(line);
  const url = /listening on (\S+)/.exec(line)?.[1];
  if (!url) continue;
  gatewayUrl = url;
  console.log(tour(url));
}
