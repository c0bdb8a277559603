// The load: clients that retry with the same key until they have a final answer.

import { createHmac } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { times } from "../e2e/support/basics.mjs";
import { Pool } from "./pool.mjs";
import { secret } from "./settings.mjs";

const post = (target, headers, body) =>
  `POST ${target} HTTP/1.1\r\nHost: shop.example\r\nContent-Type: application/json\r\n${headers}` +
  `Content-Length: ${body.length}\r\n\r\n${body}`;

const keyed = (target) => (id) => post(target, `Idempotency-Key: ${id}\r\n`, `{"id":${id}}`);

function signed(id) {
  const [time, body] = [Math.floor(Date.now() / 1000), `{"id":${id}}`];
  const signature = createHmac("sha256", secret).update(`${id}.${time}.${body}`).digest("base64");
  return post(
    "/hooks",
    `webhook-id: ${id}\r\nwebhook-timestamp: ${time}\r\nwebhook-signature: v1,${signature}\r\n`,
    body,
  );
}

const requests = { guarded: keyed("/payments"), order: keyed("/orders"), webhook: signed };
const isSuccess = ({ status }) => status >= 200 && status < 300;

// Anything else, a wrong answer included, is final and left to the auditor.
const isPassing = ({ status, code }) => status === 0 || status >= 500 || code === "IDEMPOTENT_IN_FLIGHT";

export class Clients {
  #acknowledged = [];
  #ids = 0;
  #asked = 0;
  #starting = true;
  #giveUpAt = Infinity;
  #loops = [];

  constructor(scope, { gateways, takesOrders }, history, random) {
    Object.assign(this, { takesOrders, history, random });
    this.pools = gateways.map(({ port }) => new Pool(port));
    scope.defer(async () => {
      await this.finish(0);
      this.pools.forEach((pool) => pool.cut());
    });
  }

  /** Each client starts at a gateway of its own, so that a frozen one does not gather them all. */
  start() {
    const repeat = async (step, pauseMs) => {
      do {
        await step();
        if (pauseMs) await sleep(pauseMs);
      } while (this.#starting);
    };
    const add = (count, step, pauseMs) => {
      for (let i = 0; i < count; i++) this.#loops.push(repeat(() => step(this.pools[i % this.pools.length]), pauseMs));
    };
    add(18, (home) => this.#create("guarded", home));
    add(6, (home) => this.#create("webhook", home), 10);
    add(this.takesOrders ? 9 : 0, (home) => this.#create("order", home), 20);
    add(24, (home) => this.#replayAny(home));
    // More than the limit lets through, or a frozen application would hold them all.
    add(36, (home) => this.#askLimited(home), 3);
  }

  /** Starts nothing new, and lets the retries under way go on for a while. */
  async finish(patienceMs) {
    this.#starting = false;
    this.#giveUpAt = Date.now() + patienceMs;
    await Promise.all(this.#loops);
  }

  /** Asks once more for all that was ever acknowledged. The patience is for each answer. */
  async replayAll(patienceMs) {
    let next = 0;
    this.#giveUpAt = Date.now() + patienceMs;
    await times(32, async () => {
      while (next < this.#acknowledged.length && Date.now() < this.#giveUpAt) {
        const reply = await this.#retry("last", ...this.#acknowledged[next++], this.#any(this.pools));
        if (!isPassing(reply)) this.#giveUpAt = Date.now() + patienceMs;
      }
    });
  }

  #any(values) {
    return values[Math.floor(this.random() * values.length)];
  }

  async #send(phase, kind, id, pool) {
    const reply = await pool.send(requests[kind](id));
    const outcome = this.history.count(phase === "first" ? kind : `${kind} again:`, reply);
    const receipt = isSuccess(reply) && kind !== "webhook" ? [reply.location, reply.body] : [];
    this.history.note(phase, kind, id, outcome, ...receipt);
    return reply;
  }

  async #retry(phase, kind, id, pool) {
    for (; ; pool = this.#any(this.pools)) {
      const reply = await this.#send(phase, kind, id, pool);
      if (!isPassing(reply) || Date.now() > this.#giveUpAt) return reply;
      await sleep(20 + this.random() * 60);
    }
  }

  /** One in ten is sent twice at once. */
  async #create(kind, home) {
    const id = ++this.#ids;
    const pools = this.random() < 0.1 ? [home, this.#any(this.pools)] : [home];
    const replies = await Promise.all(pools.map((pool) => this.#retry("first", kind, id, pool)));
    if (replies.some(isSuccess)) this.#acknowledged.push([kind, id]);
  }

  /** Half are of the newest receipts, which a crash is likeliest to have lost. */
  async #replayAny(home) {
    const chosen = this.#any(this.random() < 0.5 ? this.#acknowledged : this.#acknowledged.slice(-50));
    if (!chosen || isPassing(await this.#send("again", ...chosen, home))) await sleep(50);
  }

  /** The application writes down those that pass, so they need no line here. */
  async #askLimited(home) {
    const reply = await home.send(`GET /limited?${Date.now()}-${++this.#asked} HTTP/1.1\r\nHost: shop.example\r\n\r\n`);
    this.history.count("limited", reply);
    if (isPassing(reply)) await sleep(50);
  }
}
