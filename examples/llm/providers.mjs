// Mocks of OpenAI and Anthropic that enforce the providers' documented limits. They share no arithmetic with Semel.

import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {object} Options
 * @property {Record<string, number>} [limits] `requests`, and `tokens` or `input-tokens` and `output-tokens`
 * @property {number} [windowMs] the period of the limits
 * @property {number} [latencyMs] before the reply, and again in the middle of a stream
 * @property {number} [othersShare] how much of each limit someone else uses, from 0 to 1
 * @property {(body: any) => number} [output] how many tokens the model wants to write
 *
 * @typedef {{ path: string, headers: http.IncomingHttpHeaders, raw: string, body: any }} Call
 * @typedef {{ input: number, output: number }} Usage
 * @typedef {{ whole: object, events?: any[] }} Reply
 */

/** A limit that refills continuously. */
class Bucket {
  #level;
  #filledAt = performance.now();

  /**
   * @param {number} size
   * @param {number} windowMs
   */
  constructor(size, windowMs) {
    this.size = this.#level = size;
    this.perMs = size / windowMs;
  }

  get level() {
    const now = performance.now();
    this.#level = Math.min(this.size, this.#level + (now - this.#filledAt) * this.perMs);
    this.#filledAt = now;
    return this.#level;
  }

  /** @param {number} amount */
  take(amount) {
    this.#level = this.level - amount;
  }

  /** @param {number} amount */
  msUntil(amount) {
    return Math.max(0, Math.ceil((amount - this.level) / this.perMs));
  }
}

/**
 * @param {any} part
 * @returns {number} the characters of its text, which an image is not
 */
function characters(part) {
  if (typeof part === "string") return part.length;
  if (Array.isArray(part)) return part.reduce((sum, each) => sum + characters(each), 0);
  return part ? characters(part.text ?? part.content) : 0;
}

/** @type {Record<string, (body: any, usage: Usage) => Reply>} */
const replies = {
  "/v1/chat/completions"({ model, stream_options }, { input, output }) {
    const usage = { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
    const asked = stream_options?.include_usage;
    const chunk = { id: "chatcmpl-1", object: "chat.completion.chunk", model, ...(asked && { usage: null }) };
    const deltas = [{ role: "assistant", content: "Hello" }, { content: " there" }, {}];
    const message = { role: "assistant", content: "Hello there" };
    return {
      whole: { ...chunk, object: "chat.completion", choices: [{ index: 0, message, finish_reason: "stop" }], usage },
      events: [
        ...deltas.map((delta) => ({
          ...chunk,
          choices: [{ index: 0, delta, finish_reason: delta.content ? null : "stop" }],
        })),
        ...(asked ? [{ ...chunk, choices: [], usage }] : []),
        "[DONE]",
      ],
    };
  },

  "/v1/responses"({ model }, { input, output }) {
    const begun = { id: "resp_1", object: "response", model, status: "in_progress", output: [], usage: null };
    const whole = {
      ...begun,
      status: "completed",
      output: [{ type: "message", role: "assistant", content: [{ type: "output_text", text: "Hello there" }] }],
      usage: { input_tokens: input, output_tokens: output, total_tokens: input + output },
    };
    const events = [
      { type: "response.created", response: begun },
      ...["Hello", " there"].map((delta) => ({ type: "response.output_text.delta", delta })),
      { type: "response.completed", response: whole },
    ];
    return { whole, events };
  },

  "/v1/embeddings"({ model, encoding_format }, { input }) {
    const vector = Float32Array.of(0.5, -0.25);
    const embedding = encoding_format === "base64" ? Buffer.from(vector.buffer).toString("base64") : [...vector];
    const data = [{ object: "embedding", index: 0, embedding }];
    return { whole: { object: "list", data, model, usage: { prompt_tokens: input, total_tokens: input } } };
  },

  "/v1/messages"({ model }, { input, output }) {
    const usage = { input_tokens: input, cache_creation_input_tokens: 0, cache_read_input_tokens: 0, output_tokens: 1 };
    const message = { id: "msg_1", type: "message", role: "assistant", model, content: [], usage };
    const content = [{ type: "text", text: "Hello there" }];
    return {
      whole: { ...message, content, stop_reason: "end_turn", usage: { ...usage, output_tokens: output } },
      events: [
        { type: "message_start", message },
        { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
        ...["Hello", " there"].map((text) => ({
          type: "content_block_delta",
          index: 0,
          delta: { type: "text_delta", text },
        })),
        { type: "content_block_stop", index: 0 },
        { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { output_tokens: output } },
        { type: "message_stop" },
      ],
    };
  },
};

class Provider {
  url = "";
  /** @type {Call[]} */
  calls = [];
  /** How many calls got a 429. */
  refused = 0;
  /** @type {Record<string, number>} What calls were charged, by limit. Someone else's share is not in it. */
  used = { requests: 0, tokens: 0, "input-tokens": 0, "output-tokens": 0 };

  /**
   * @param {"openai" | "anthropic"} name
   * @param {Options} options
   */
  constructor(name, { limits = {}, windowMs = 60_000, latencyMs = 20, othersShare = 0, output = () => 20 }) {
    this.isOpenAi = name === "openai";
    this.latencyMs = latencyMs;
    this.output = output;
    this.buckets = new Map(Object.entries(limits).map(([limit, size]) => [limit, new Bucket(size, windowMs)]));
    this.server = http.createServer({ keepAliveTimeout: 0 }, (request, response) =>
      this.#answer(request, response).catch(() => response.destroy()),
    );
    let last = performance.now();
    this.others = setInterval(() => {
      const elapsed = performance.now() - last;
      last += elapsed;
      for (const bucket of this.buckets.values())
        bucket.take(Math.min(Math.max(0, bucket.level), othersShare * bucket.perMs * elapsed));
    }, 50);
  }

  close() {
    clearInterval(this.others);
    this.server.close();
    this.server.closeAllConnections();
  }

  /**
   * @param {string} limit
   * @param {number} amount
   */
  #charge(limit, amount) {
    this.used[limit] += amount;
    this.buckets.get(limit)?.take(amount);
  }

  /** A reset is the time at which the limit is full again. */
  #headers(type = "application/json") {
    /** @type {http.OutgoingHttpHeaders} */
    const headers = { "content-type": type };
    for (const [limit, bucket] of this.buckets) {
      const [left, ms] = [Math.max(0, Math.floor(bucket.level)), bucket.msUntil(bucket.size)];
      if (this.isOpenAi) {
        headers[`x-ratelimit-limit-${limit}`] = bucket.size;
        headers[`x-ratelimit-remaining-${limit}`] = left;
        headers[`x-ratelimit-reset-${limit}`] = ms < 1000 ? `${ms}ms` : `${ms / 1000}s`;
      } else {
        const prefix = `anthropic-ratelimit-${limit}`;
        headers[`${prefix}-limit`] = bucket.size;
        headers[`${prefix}-remaining`] = limit === "requests" ? left : Math.round(left / 1000) * 1000;
        headers[`${prefix}-reset`] = new Date(Date.now() + ms).toISOString();
      }
    }
    return headers;
  }

  /**
   * @param {http.ServerResponse} response
   * @param {number} status
   * @param {string} message
   */
  #fail(response, status, message) {
    const error = { type: status === 429 ? "rate_limit_error" : "invalid_request_error", message };
    response
      .writeHead(status, this.#headers())
      .end(JSON.stringify(this.isOpenAi ? { error } : { type: "error", error }));
  }

  /**
   * @param {http.IncomingMessage} request
   * @param {http.ServerResponse} response
   */
  async #answer(request, response) {
    const [path, raw] = [request.url ?? "", await text(request)];
    const body = await Promise.resolve(raw)
      .then(JSON.parse)
      .catch(() => undefined);
    this.calls.push({ path, headers: request.headers, raw, body });
    if (!Object.hasOwn(replies, path) || (path === "/v1/messages") === this.isOpenAi)
      return this.#fail(response, 404, "The mock has no such path.");
    if (typeof body?.model !== "string") {
      this.#charge("requests", 1);
      return this.#fail(response, 400, "The mock needs JSON with a model.");
    }

    const length = characters([body.system, body.instructions, body.messages, body.input]);
    const cap = body.max_tokens ?? body.max_completion_tokens ?? body.max_output_tokens;
    const estimate = Math.ceil(length / 4);
    // A tokenizer never quite agrees with an estimate.
    const usage = { input: Math.ceil(length / 3.6), output: Math.min(cap ?? Infinity, this.output(body)) };
    /** @type {[string, number][]} */
    const charges = [
      ["requests", 1],
      this.isOpenAi ? ["tokens", Math.max(estimate, (cap ?? 0) * (body.n ?? 1))] : ["input-tokens", estimate],
    ];
    /** @type {[string, number][]} Output is charged as it is written, so a call only needs some to be left. */
    const needs = [...charges, ["output-tokens", 1]];
    const waitMs = Math.max(...needs.map(([limit, amount]) => this.buckets.get(limit)?.msUntil(amount) ?? 0));
    if (waitMs > 0) {
      this.refused++;
      response.setHeader("retry-after", Math.ceil(waitMs / 1000));
      if (this.isOpenAi) response.setHeader("retry-after-ms", waitMs);
      return this.#fail(response, 429, "The mock's rate limit is reached.");
    }
    for (const [limit, amount] of charges) this.#charge(limit, amount);

    const { whole, events } = replies[path](body, usage);
    const streams = body.stream && events;
    const headers = this.#headers(streams ? "text/event-stream" : undefined);
    await sleep(this.latencyMs);
    if (!this.isOpenAi) this.#charge("input-tokens", usage.input - estimate);
    response.writeHead(200, headers);
    for (const [index, event] of streams ? events.entries() : []) {
      const data = typeof event === "string" ? event : JSON.stringify(event);
      response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${data}\n\n`);
      if (index === 0) await sleep(this.latencyMs);
    }
    if (!this.isOpenAi) this.#charge("output-tokens", usage.output);
    response.end(streams ? undefined : JSON.stringify(whole));
  }
}

/**
 * Listens on a free loopback port.
 * @param {"openai" | "anthropic"} name
 * @param {Options} [options]
 */
export async function startProvider(name, options = {}) {
  const provider = new Provider(name, options);
  await once(provider.server.listen(0, "127.0.0.1"), "listening");
  provider.url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (provider.server.address()).port}`;
  return provider;
}
