// A client of the admin listener.

import assert from "node:assert/strict";

import { startApi } from "./api.mjs";
import { until } from "./basics.mjs";
import { send } from "./client.mjs";
import { startGateway } from "./semel.mjs";

export const token = "a-token-for-the-tests";
export const adminSection = `[admin]\nlisten = "127.0.0.1:0"\n`;

export async function adminOf(gateway, secret = token) {
  const url = await gateway.adminUrl();
  const call = (method, target, given, headers) => {
    const body = typeof given === "object" ? JSON.stringify(given) : given;
    return send(url + target, { method, body, headers: { authorization: `Bearer ${secret}`, ...headers } });
  };
  const json = async (...values) => {
    const reply = await call(...values);
    assert.equal(reply.status, 200, reply.text);
    return reply.json;
  };
  const metrics = async () => (await send(`${url}/metrics`)).text;
  const shows = (line) => until(async () => (await metrics()).split("\n").includes(line));
  async function pages(target) {
    const all = [];
    for (let cursor = ""; cursor !== null;) {
      const page = await json("GET", `${target}&cursor=${encodeURIComponent(cursor)}`);
      all.push(page.items);
      cursor = page.next;
    }
    return all;
  }
  return { url, call, json, get: (target) => json("GET", target), metrics, shows, pages };
}

/** A gateway with an admin listener, in front of an API. */
export async function startAdmin(scope, settings = "", { handler, ...options } = {}) {
  const api = await startApi(scope, handler);
  const text = `${settings}\n${adminSection}token = "${token}"`;
  const gateway = await startGateway(scope, text, { upstream: api.url, ...options });
  return { api, gateway, admin: await adminOf(gateway) };
}
