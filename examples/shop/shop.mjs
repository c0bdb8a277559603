// A small shop that knows nothing of retries or limits: each POST /orders makes one more order.

import http from "node:http";
import { json } from "node:stream/consumers";

/** @typedef {{ id: number, item: string, quantity: number }} Order */

/** @returns {http.Server} */
export function makeShop() {
  /** @type {Order[]} */
  const orders = [];

  /**
   * @param {http.IncomingMessage} request
   * @returns {Promise<[number, unknown]>} a status and a body
   */
  async function answer(request) {
    const route = `${request.method} ${request.url}`;
    if (route === "GET /orders") return [200, orders];
    if (route === "POST /login") return [200, { welcome: true }];
    if (route !== "POST /orders") return [404, { error: "Try GET /orders, POST /orders or POST /login." }];

    const { item, quantity = 1 } = /** @type {Partial<Order>} */ ((await json(request).catch(() => null)) ?? {});
    if (typeof item !== "string" || !Number.isInteger(quantity) || quantity < 1) {
      return [400, { error: 'Send {"item": "tea", "quantity": 1}.' }];
    }
    orders.push({ id: orders.length + 1, item, quantity });
    return [201, orders.at(-1)];
  }

  return http.createServer(async (request, response) => {
    const [status, body] = await answer(request);
    response.writeHead(status, { "Content-Type": "application/json" }).end(`${JSON.stringify(body)}\n`);
  });
}
