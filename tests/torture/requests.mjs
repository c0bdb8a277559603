// The well-behaved callers' requests, as text.

import { createHmac } from "node:crypto";

import { secret } from "./settings.mjs";

export const get = (target) => `GET ${target} HTTP/1.1\r\nHost: shop.example\r\n\r\n`;

/** Only the head. */
export const post = (target, headers, length) =>
  `POST ${target} HTTP/1.1\r\nHost: shop.example\r\nContent-Type: application/json\r\n${headers}` +
  `Content-Length: ${length}\r\n\r\n`;

export const keyed = (target, key, body, headers = "") =>
  post(target, `Idempotency-Key: ${key}\r\n${headers}`, body.length) + body;

export function signature(id, body) {
  const time = Math.floor(Date.now() / 1000);
  const digest = createHmac("sha256", secret).update(`${id}.${time}.${body}`).digest("base64");
  return `webhook-id: ${id}\r\nwebhook-timestamp: ${time}\r\nwebhook-signature: v1,${digest}\r\n`;
}

/** The kinds of request that are acknowledged with a receipt. */
export const requests = {
  guarded: (id, body) => keyed("/payments", id, body),
  order: (id, body) => keyed("/orders", id, body),
  webhook: (id, body) => post("/hooks", signature(id, body), body.length) + body,
};

/** The ways in which an application may be told who calls. A caller's name follows each. */
export const callerMarks = [
  "X-User-Id: ",
  "X-Forwarded-User: ",
  "X-Tenant-Id: ",
  "Remote-User: ",
  "Stripe-Account: ",
  "X-Amzn-Oidc-Identity: ",
  "X-Forwarded-Client-Cert: Subject=",
  "X-Api-Key: ",
  "Authorization: Bearer ",
  "Cookie: _ga=1; sessionid=",
];
