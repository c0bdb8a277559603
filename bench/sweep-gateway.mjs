// Large settings, webhooks and replayed replies, each beside a small one.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHmac, randomUUID } from "node:crypto";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";

import { startAdmin } from "./admin.mjs";
import { gap, jsonOf, reportWorst, timed } from "./gaps.mjs";
import { startPostgres } from "./postgres-server.mjs";
import { cpuSeconds, scratch, semelProgram, startNginx, startSemel } from "./rig.mjs";

/** @typedef {import("./rig.mjs").Service} Service */

const agent = new http.Agent({ keepAlive: true });

/** @type {(service: Service, target: string, headers?: Record<string, string>, body?: Buffer) => Promise<{ size: number, replayed: boolean }>} */
const post = ({ port }, target, headers, body) =>
  new Promise((resolve, reject) => {
    const request = http.request({ host: "127.0.0.1", port, path: target, method: "POST", headers, agent }, (reply) => {
      if (reply.statusCode !== 200) reject(new Error(`${target} was answered ${reply.statusCode}`));
      let size = 0;
      reply.on("data", (piece) => (size += piece.length));
      reply.on("end", () => resolve({ size, replayed: "idempotent-replayed" in reply.headers }));
    });
    request.on("error", reject).end(body);
  });

/** @type {Record<string, (n: number) => string>} The nth of each part of the settings. */
const parts = {
  routes: (n) => `[[route]]\nmatch = "POST /service${n}/items/{id}"\n`,
  "routes with limits": (n) => `${parts.routes(n)}limits = ["l${n}"]\n[limit.l${n}]\nrate = "1000/s"\n`,
  destinations: (n) => `[destination.d${n}]\nurl = "http://127.0.0.1:UPSTREAM/"\n`,
};

/** @param {Service} upstream */
async function settings(upstream) {
  for (const [what, part] of Object.entries(parts)) {
    const counts = [10, 500, 5000];
    /** @type {Awaited<ReturnType<typeof startAdmin>>[]} */
    const gateways = [];
    for (const count of counts) {
      const text = Array.from({ length: count }, (_, n) => part(n).replace("UPSTREAM", `${upstream.port}`));
      const semel = await startAdmin(upstream, text.join(""));
      // A route has its series once it has been used.
      if (what !== "destinations") for (let n = 0; n < count; n++) await post(semel, `/service${n}/items/7`);
      gateways.push(semel);
    }
    /** @type {Record<string, (index: number) => Promise<void> | void>} */
    const calls = {
      "/metrics": async (index) => assert.match(await gateways[index].call("/metrics"), /^semel_ledger_up/m),
      "semel check": (index) =>
        void execFileSync(semelProgram, ["check", "--config", gateways[index].config], { stdio: "pipe" }),
    };
    for (const [name, call] of Object.entries(calls)) {
      for (const usual of [0, 1]) {
        const sides = [usual, 2].map((index) => timed(() => call(index)));
        await gap(`${name}, ${counts[usual]} to 5000 ${what}`, sides, { growth: 5000 / counts[usual], unit: "entry" });
      }
    }
    await Promise.all(gateways.map((semel) => semel.stop()));
  }
}

/**
 * The client is slower than the gateway, so the time is that of the gateway's CPU.
 * @param {Service} upstream
 * @param {string} ledger
 */
async function bodies(upstream, ledger) {
  const hooks = ["github", "stripe"].map(
    (p) => `{ match = "/${p}", webhook = { provider = "${p}", secrets = ["k"] } }`,
  );
  const semel = await startSemel("0,1", upstream, `threads = 1\nledger = "${ledger}"\nroute = [${hooks}]`);
  const sign = (/** @type {string} */ text) => createHmac("sha256", "k").update(text).digest("hex");
  const fresh = (/** @type {{ replayed: boolean }} */ reply) => assert(!reply.replayed);

  /** @type {[string, number, (size: number) => Promise<() => Promise<void>>][]} */
  const cases = [
    [
      "a replayed reply",
      100,
      async (size) => {
        const headers = { "X-Api-Key": "bench", "Idempotency-Key": randomUUID() };
        fresh(await post(semel, `/reply${size}`, headers));
        return async () => assert.deepEqual(await post(semel, `/reply${size}`, headers), { size, replayed: true });
      },
    ],
    [
      "a GitHub webhook",
      1000,
      async (size) => {
        const body = Buffer.from(jsonOf(size));
        const signed = { "X-Hub-Signature-256": `sha256=${sign(`${body}`)}` };
        return () => post(semel, "/github", { ...signed, "X-GitHub-Delivery": randomUUID() }, body).then(fresh);
      },
    ],
    [
      "a Stripe webhook, its id last",
      1000,
      async (size) => () => {
        const [body, t] = [`{"data":${jsonOf(size)},"id":"${randomUUID()}"}`, Math.floor(Date.now() / 1000)];
        const headers = { "Stripe-Signature": `t=${t},v1=${sign(`${t}.${body}`)}` };
        return post(semel, "/stripe", headers, Buffer.from(body)).then(fresh);
      },
    ],
  ];
  for (const [name, small, prepare] of cases) {
    /** @type {(size: number) => import("./gaps.mjs").Side} */
    const side = (size) => async () => {
      const call = await prepare(size);
      const before = cpuSeconds(semel.pid);
      const calls = size < 1e5 ? 200 : 40;
      await Promise.all(
        Array.from({ length: 4 }, async () => {
          for (let n = 0; n < calls; n += 4) await call();
        }),
      );
      return (cpuSeconds(semel.pid) - before) / calls;
    };
    for (const usual of [small, 5e4]) {
      const title = `${ledger.split(":")[0]}: CPU for ${name}, ${usual} to 500000 bytes`;
      await gap(title, [side(usual), side(5e5)], { growth: 5e5 / usual, unit: "byte" }, 2);
    }
  }
  await semel.stop();
}

export async function sweepGateway() {
  for (const size of [100, 5e4, 5e5]) fs.writeFileSync(path.join(scratch, `reply${size}`), "x".repeat(size));
  // nginx serves no file to a POST, except as an error page.
  const replies = `location /reply { root ${scratch}; error_page 405 =200 $uri; }`;
  const upstream = await startNginx(
    "1",
    (port) => `server { listen 127.0.0.1:${port}; ${replies} location / { return 200; } }`,
  );
  await settings(upstream);
  const server = await startPostgres();
  for (const ledger of ["sqlite:semel.db", server.url]) await bodies(upstream, ledger);
  agent.destroy();
  await Promise.all([server.stop(), upstream.stop()]);
  reportWorst();
}
