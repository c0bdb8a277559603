import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

import { startProvider } from "../../examples/llm/providers.mjs";
import { seeded, test, times, until } from "../e2e/support/basics.mjs";
import { startRedis } from "../e2e/support/redis.mjs";
import { startGateway } from "../e2e/support/semel.mjs";

const [workers, overload, windowMs] = [50, 5, 4000];
const sizes = [0.25, 0.25, 0.5, 1, 1, 3];

/** `call` asks for about `size` of the binding limit. */
const accounts = [
  {
    provider: "openai",
    binding: "tokens",
    limits: { requests: 2000, tokens: 80_000 },
    call: (size, pick) => (pick < 0.5 ? { prompt: size * 4, cap: 50 } : { prompt: 100, cap: size }),
  },
  {
    provider: "anthropic",
    binding: "input-tokens",
    limits: { requests: 2000, "input-tokens": 80_000, "output-tokens": 80_000 },
    call: (size) => ({ prompt: size * 3.6, cap: 1000 }),
  },
  {
    provider: "anthropic",
    binding: "output-tokens",
    limits: { requests: 2000, "input-tokens": 400_000, "output-tokens": 80_000 },
    call: (size) => ({ prompt: size, cap: 4096 }),
    output: ({ messages }) => messages[0].content.length,
  },
];

async function startMock(t, { provider, limits, output }, othersShare = 0) {
  const mock = await startProvider(provider, { limits, windowMs, latencyMs: 50, output, othersShare });
  t.defer(() => mock.close());
  return mock;
}

async function startGateways(t, { provider, limits }, mock) {
  const rates = Object.entries(limits).map(
    ([name, size]) => `${name.replace("-", "_")} = "${size}/${windowMs / 1000}s"`,
  );
  const settings = `counters = "${(await startRedis(t)).url}"
    route = [{ match = "/{rest...}", budgets = ["account"] }]
    [budget.account]
    provider = "${provider}"
    ${rates.join("\n")}`;
  return times(2, async () => (await startGateway(t, settings, { upstream: mock.url })).url);
}

function sdk(provider, url) {
  const options = { apiKey: "test", maxRetries: 0 };
  return provider === "openai"
    ? new OpenAI({ ...options, baseURL: `${url}/v1` }).chat.completions
    : new Anthropic({ ...options, baseURL: url }).messages;
}

/**
 * The workers are paced to ask for five times the limit together. The first, full bucket is left out of the use.
 * A stall shifts use by a second or so, so a run that is below `goal` goes on, up to five times as long.
 */
async function offer(account, mock, urls, { meanSize = 1100, measureMs, goal = 0 }) {
  const perMs = account.limits[account.binding] / windowMs;
  const pauseMs = (workers * meanSize) / (overload * perMs);
  const random = seeded(1);
  const stop = new AbortController();
  let [turn, answered, refused] = [0, 0, 0];
  const working = times(workers, async (worker) => {
    const client = sdk(account.provider, urls[worker % urls.length]);
    await sleep((pauseMs * worker) / workers);
    while (!stop.signal.aborted) {
      const pause = sleep(pauseMs);
      const { prompt, cap } = account.call(Math.round(meanSize * sizes[turn++ % sizes.length]), random());
      const messages = [{ role: "user", content: "x".repeat(prompt) }];
      const stream = random() < 0.5;
      try {
        const call = { model: "large", max_tokens: cap, messages, stream };
        const reply = await client.create(call, { signal: AbortSignal.any([stop.signal]) });
        if (stream) for await (const event of reply) assert.ok(event);
        answered++;
      } catch (error) {
        if (error.status === 429) refused++;
        else if (!stop.signal.aborted) throw error;
      }
      await pause;
    }
  });
  const sample = (ms) => sleep(ms).then(() => ({ at: performance.now(), used: mock.used[account.binding] }));
  const bucket = mock.buckets.get(account.binding);
  const measure = async () => {
    await until(() => bucket.level < 0.4 * bucket.size);
    const first = await sample(1000);
    for (let last = await sample(measureMs); ; last = await sample(2000)) {
      const share = (last.used - first.used) / (perMs * (last.at - first.at));
      if (share >= goal || last.at - first.at > 5 * measureMs) return share;
    }
  };
  const [share] = await Promise.all([measure().finally(() => stop.abort()), working]);
  const summary = `${account.provider} ${account.binding}: ${answered} answered, ${refused} got 429, ${(share * 100).toFixed(1)}% of the limit used`;
  return { share, answered, refused, summary };
}

test("50 workers on two gateways meet no 429 and use 95% of the limit", async (t) => {
  const mocks = await Promise.all(accounts.map((account) => startMock(t, account)));
  const urls = await times(accounts.length, (i) => startGateways(t, accounts[i], mocks[i]));
  const runs = await times(accounts.length, (i) =>
    offer(accounts[i], mocks[i], urls[i], { measureMs: 10_000, goal: 0.95 }),
  );
  for (const run of runs) console.log(`through Semel, ${run.summary}`);
  for (const [i, run] of runs.entries()) {
    assert.deepEqual([mocks[i].refused, run.refused], [0, 0], run.summary);
    assert.ok(run.share >= 0.95, run.summary);
  }
});

test("the same load sent straight to the mocks meets 429s", async (t) => {
  for (const account of accounts) {
    const mock = await startMock(t, account);
    const run = await offer(account, mock, [mock.url], { measureMs: 1000 });
    console.log(`straight, ${run.summary}`);
    assert.ok(run.refused > 0, run.summary);
  }
});

test("when someone else uses half of the account, under 1% of calls meet a 429", async (t) => {
  const mocks = await Promise.all(accounts.map((account) => startMock(t, account, 0.5)));
  const urls = await times(accounts.length, (i) => startGateways(t, accounts[i], mocks[i]));
  const runs = await times(accounts.length, (i) =>
    offer(accounts[i], mocks[i], urls[i], { meanSize: 500, measureMs: 6000, goal: 0.35 }),
  );
  for (const run of runs) console.log(`with half used by others, ${run.summary}`);
  for (const run of runs) {
    assert.ok(run.refused < 0.01 * (run.answered + run.refused), run.summary);
    assert.ok(run.share >= 0.35, run.summary);
  }
});
