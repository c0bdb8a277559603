// A small shop that knows nothing of retries or limits: each POST /orders makes one more order.

import { timingSafeEqual } from "node:crypto";
import http from "node:http";
import { json, text } from "node:stream/consumers";

import { sign } from "./signing.mjs";

/** @typedef {{ id: number, item: string, quantity: number, paid?: boolean }} Order */

/**
 * @param {string} paymentSecret
 * @param {(notice: { id: string, text: string }) => Promise<boolean>} notify tells whether the notice was stored
 * @returns {http.Server}
 */
export function makeShop(paymentSecret, notify) {
  /** @type {Order[]} */
  const orders = [];

  /**
   * Semel delivers a payment until this answers 2xx. A repeat makes a notice with the same id, which is stored once.
   * @param {http.IncomingMessage} request
   * @returns {Promise<[number, unknown]>} a status and a body
   */
  async function takePayment(request) {
    const body = await text(request);
    const given = Buffer.from(String(request.headers["x-signature"]));
    const expected = Buffer.from(sign(paymentSecret, body));
    if (given.length !== expected.length || !timingSafeEqual(given, expected))
      return [401, { error: "Bad signature." }];

    const order = orders[JSON.parse(body).order - 1];
    if (!order) return [404, { error: "There is no such order yet." }];
    order.paid = true;
    const id = `paid_${request.headers["semel-event-id"]}`;
    const stored = await notify({ id, text: `Order ${order.id} is paid. Your ${order.item} is on its way.` });
    return stored ? [200, order] : [503, { error: "The notice was not stored." }];
  }

  /**
   * @param {http.IncomingMessage} request
   * @returns {Promise<[number, unknown]>} a status and a body
   */
  async function answer(request) {
    const route = `${request.method} ${request.url}`;
    if (route === "GET /orders") return [200, orders];
    if (route === "POST /login") return [200, { welcome: true }];
    if (route === "POST /payments") return takePayment(request);
    if (route !== "POST /orders") return [404, { error: "Try GET /orders, POST /orders or POST /login." }];

    const { item, quantity = 1 } = /** @type {Partial<Order>} */ ((await json(request).catch(() => null)) ?? {});
    if (typeof item !== "string" || !Number.isInteger(quantity) || quantity < 1) {
      return [400, { error: 'Send {"item": "tea", "quantity": 1}.' }];
    }
    orders.push({ id: orders.length + 1, item, quantity });
    return [201, orders.at(-1)];
  }

  return http.createServer(async (request, response) => {
    const [status, body] = await answer(request).catch(() => /** @type {const} */ ([500, { error: "It failed." }]));
    response.writeHead(status, { "Content-Type": "application/json" }).end(`${JSON.stringify(body)}\n`);
  });
}
