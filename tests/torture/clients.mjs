// Well-behaved clients, which retry with the same key until they have a final answer.

import { setTimeout as sleep } from "node:timers/promises";

import { times } from "../e2e/support/basics.mjs";
import { Pool } from "./pool.mjs";
import { callerMarks, get, keyed, requests } from "./requests.mjs";

const isSuccess = ({ status }) => status >= 200 && status < 300;

// Anything else, a wrong answer included, is final and left to the auditor.
const passingCodes = ["NO_REPLY", "IDEMPOTENT_IN_FLIGHT", "SIGNATURE_INVALID"];
export const isPassing = ({ status, code }) => status >= 500 || passingCodes.includes(code);

export class Clients {
  #acknowledged = [];
  #ids = 0;
  #asked = 0;
  #starting = true;
  #giveUpAt = Infinity;
  #underWay = new Set();

  constructor(scope, { gateways }, history, random) {
    Object.assign(this, { history, random });
    this.pools = gateways.map(({ port }) => new Pool(port));
    scope.defer(async () => {
      await this.finish(0);
      this.pools.forEach((pool) => pool.cut());
    });
  }

  /** `finish` waits for the work. */
  track(work) {
    this.#underWay.add(work);
    work.then(() => this.#underWay.delete(work));
  }

  /** Runs `step` again and again, until `finish`. */
  repeat(step, pauseMs) {
    const loop = async () => {
      while (this.#starting) {
        await step();
        if (pauseMs) await sleep(pauseMs);
      }
    };
    this.track(loop());
  }

  /** Starts nothing new, and lets the retries under way go on for a while. */
  async finish(patienceMs) {
    this.#starting = false;
    this.#giveUpAt = Date.now() + patienceMs;
    await Promise.all(this.#underWay);
  }

  /** Asks once more for all that was ever acknowledged. The patience is for each answer. */
  async replayAll(patienceMs) {
    let next = 0;
    this.#giveUpAt = Date.now() + patienceMs;
    await times(32, async () => {
      while (next < this.#acknowledged.length && Date.now() < this.#giveUpAt) {
        const reply = await this.#retry("last", this.#acknowledged[next++], this.#any(this.pools));
        if (!isPassing(reply)) this.#giveUpAt = Date.now() + patienceMs;
      }
    });
  }

  /** The padding is that many spaces after the body's JSON. */
  newCall(kind, padding = 0) {
    return { kind, id: ++this.#ids, padding };
  }

  async send(phase, call, pool) {
    const { kind, id, padding } = call;
    const from = Date.now();
    const reply = await pool.send(requests[kind](id, `{"id":${id}}${" ".repeat(padding)}`));
    const outcome = this.history.count(kind, reply);
    const receipt = isSuccess(reply) && kind !== "webhook" ? [reply.location, reply.body] : [];
    this.history.note(phase, kind, id, outcome, ...receipt);
    if (reply.code === "SIGNATURE_INVALID") this.history.note("stale", from, Date.now());
    if (isSuccess(reply) && !call.isAcknowledged) {
      call.isAcknowledged = true;
      this.#acknowledged.push(call);
    }
    return reply;
  }

  /** Sends the call until it has a final answer. One in ten is sent twice at once. */
  async complete(call, home) {
    const pools = this.random() < 0.1 ? [home, this.#any(this.pools)] : [home];
    await Promise.all(pools.map((pool) => this.#retry("first", call, pool)));
  }

  /** Half are of the newest, which a crash is likeliest to have lost. At first there is none. */
  anyAcknowledged() {
    return this.#any(this.random() < 0.5 ? this.#acknowledged : this.#acknowledged.slice(-50));
  }

  /** The query is the time and a serial number, for the application to write down. */
  async ask(kind, pool) {
    const reply = await pool.send(get(`/${kind}?${Date.now()}-${++this.#asked}`));
    this.history.count(kind, reply);
    return reply;
  }

  /** Three callers send one key and body, and differ in one header. They send at once, and then in turn. */
  async sendLookalikes() {
    const id = ++this.#ids;
    const mark = this.#any(callerMarks);
    const callers = ["ann", "bob", "eve"].map((name) => `${name}-${id}`);
    const sendAs = async (caller) => {
      const reply = await this.#any(this.pools).send(keyed("/profiles", id, "{}", `${mark}${caller}\r\n`));
      const outcome = this.history.count("lookalike", reply);
      const named = isSuccess(reply) ? reply.body : "-";
      this.history.note("lookalike", id, mark.split(":")[0], caller, outcome, named);
    };
    await Promise.all(callers.map(sendAs));
    for (const caller of callers) await sendAs(caller);
  }

  #any(values) {
    return values[Math.floor(this.random() * values.length)];
  }

  async #retry(phase, call, pool) {
    for (; ; pool = this.#any(this.pools)) {
      const reply = await this.send(phase, call, pool);
      if (!isPassing(reply) || Date.now() > this.#giveUpAt) return reply;
      await sleep(20 + this.random() * 60);
    }
  }
}
