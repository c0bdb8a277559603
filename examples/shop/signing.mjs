import { createHmac } from "node:crypto";

/**
 * The X-Signature of a webhook, as semel.toml describes it.
 * @param {string} secret
 * @param {string} body
 * @returns {string}
 */
export function sign(secret, body) {
  return createHmac("sha256", secret).update(body).digest("hex");
}
