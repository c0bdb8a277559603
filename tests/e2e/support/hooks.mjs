// A webhook route and its sender, for tests that are not about signatures.

import { createHmac } from "node:crypto";

export const hookRoute = 'route = [{ match = "POST /hook", webhook = { provider = "github", secrets = ["secret"] } }]';

export function sendHook(gateway, id, body = "{}") {
  const signature = `sha256=${createHmac("sha256", "secret").update(body).digest("hex")}`;
  const headers = { "x-github-delivery": id, "x-hub-signature-256": signature };
  return gateway.send("/hook", { method: "POST", headers, body });
}
