// What the well-behaved clients send, and how often.

import { setTimeout as sleep } from "node:timers/promises";

import { isPassing } from "./clients.mjs";
import { outcomeOf } from "./history.mjs";
import { Pool } from "./pool.mjs";

/** As much as the gateways take. Each client starts at one of its own, so that a frozen one does not gather them all. */
export function startFullLoad(clients, { takesOrders }) {
  const add = (count, step, pauseMs) => {
    for (let i = 0; i < count; i++) clients.repeat(() => step(clients.pools[i % clients.pools.length]), pauseMs);
  };
  const create = (kind) => (home) => clients.complete(clients.newCall(kind), home);
  const replay = async (home) => {
    const call = clients.anyAcknowledged();
    if (!call || isPassing(await clients.send("again", call, home))) await sleep(50);
  };
  const askLimited = async (home) => {
    if (isPassing(await clients.ask("limited", home))) await sleep(50);
  };
  add(18, create("guarded"));
  add(6, create("webhook"), 10);
  add(takesOrders ? 9 : 0, create("order"), 20);
  add(24, replay);
  // More than the limit lets through, or a frozen application would hold them all.
  add(36, askLimited, 3);
  add(3, () => clients.sendLookalikes(), 20);
}

/**
 * A fixed pace, with a note of how each first try went. Clients that waited for their replies would send little while
 * the gateway hangs, and so hide it.
 */
export function startSteadyLoad(clients) {
  const { history, random } = clients;
  const [keptAlive] = clients.pools;

  /** One in four comes on a new connection. */
  async function measure(group, send) {
    const pool = random() < 0.25 ? new Pool(keptAlive.port) : keptAlive;
    const from = Date.now();
    const reply = await send(pool);
    history.note("try", group, outcomeOf(reply), Date.now() - from);
    if (pool !== keptAlive) pool.cut();
    return reply;
  }

  /** One in ten is large, so that it competes with the hostile caller for the gateway's buffers. */
  async function create(group, kind) {
    const call = clients.newCall(kind, random() < 0.1 ? 100_000 : 0);
    const reply = await measure(group, (pool) => clients.send("first", call, pool));
    if (!isPassing(reply)) return;
    await sleep(1000);
    await clients.complete(call, keptAlive);
  }

  async function replay() {
    const call = clients.anyAcknowledged();
    if (call) await measure("replays", (pool) => clients.send("again", call, pool));
  }

  const every = (pauseMs, step) => clients.repeat(() => clients.track(step()), pauseMs);
  every(20, () => create("keyed", "guarded"));
  every(20, () => create("webhooks", "webhook"));
  every(20, () => measure("unkeyed", (pool) => clients.ask("plain", pool)));
  every(20, replay);
  every(100, () => clients.sendLookalikes());
}
