import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

import { startProvider } from "../../examples/llm/providers.mjs";
import { adminOf, adminSection, startAdmin, token } from "./support/admin.mjs";
import { gate, root, sanitized, tally, test, times, until } from "./support/basics.mjs";
import { connect, open } from "./support/client.mjs";
import { startRedis } from "./support/redis.mjs";
import { launch, program, startGateway, startPair } from "./support/semel.mjs";

const [chatPath, messagesPath] = ["/v1/chat/completions", "/v1/messages"];
const route = 'route = [{ match = "/{rest...}", budgets = ["main"] }]';
const budget = (rates, { provider = "openai", wait = "0s" } = {}) =>
  `${route}\n[budget.main]\nprovider = "${provider}"\nmax_wait = "${wait}"\n${rates}`;
const quota = (rate) =>
  `limits = ["team"]\nlimit.team = { rate = "${rate}", unit = "tokens", by = ["header:X-Team"] }\n`;
const chat = (cap, more = {}, content = "Hi") => ({
  model: "large",
  max_tokens: cap,
  messages: [{ role: "user", content }],
  ...more,
});
const posting = (body, headers) => ({
  method: "POST",
  body: typeof body === "string" ? body : JSON.stringify(body),
  headers: { "content-type": "application/json", ...headers },
});
const post = (gateway, body, target = chatPath, headers = {}) => gateway.send(target, posting(body, headers));
const status = async (...values) => (await post(...values)).status;

async function startMocked(t, settings, provider = "openai", options = {}) {
  const mock = await startProvider(provider, options);
  t.defer(() => mock.close());
  return { mock, gateway: await startGateway(t, settings, { upstream: mock.url }) };
}

/** The same, with `queues`, which waits until that many calls are in the budget's queue. */
async function startWatched(t, settings) {
  const { mock, gateway } = await startMocked(t, `${settings}\n${adminSection}token = "${token}"`);
  const admin = await adminOf(gateway);
  return { mock, gateway, queues: (count) => admin.shows(`semel_budget_waiting{budget="main"} ${count}`) };
}

async function gather(stream) {
  const events = [];
  for await (const event of await stream) events.push(event);
  return events;
}

test("OpenAI's SDK works, streams included, and shows a refusal as its rate-limit error", async (t) => {
  const { mock, gateway } = await startMocked(t, budget('requests = "5/day"'));
  const client = new OpenAI({ apiKey: "test", baseURL: `${gateway.url}/v1`, maxRetries: 0 });
  assert.equal((await client.chat.completions.create(chat(50))).choices[0].message.content, "Hello there");
  const chunks = await gather(client.chat.completions.create(chat(50, { stream: true })));
  assert.equal(chunks.map((chunk) => chunk.choices[0].delta.content).join(""), "Hello there");
  const question = { model: "large", input: "Hi" };
  assert.equal((await client.responses.create(question)).output_text, "Hello there");
  const events = await gather(client.responses.create({ ...question, stream: true }));
  assert.equal(events.at(-1).response.usage.output_tokens, 20);
  assert.deepEqual([...(await client.embeddings.create(question)).data[0].embedding], [0.5, -0.25]);
  const error = await client.chat.completions.create(chat(50)).catch((thrown) => thrown);
  assert.ok(error instanceof OpenAI.RateLimitError && error.code && error.error.message, String(error));
  assert.ok(Number(error.headers.get("retry-after")) > 0);
  assert.equal(mock.calls.length, 5);
});

test("Anthropic's SDK works, streams included, and shows a refusal as its rate-limit error", async (t) => {
  const { mock, gateway } = await startMocked(t, budget('requests = "2/day"', { provider: "anthropic" }), "anthropic");
  const client = new Anthropic({ apiKey: "test", baseURL: gateway.url, maxRetries: 0 });
  assert.equal((await client.messages.create(chat(50))).content[0].text, "Hello there");
  const streamed = await client.messages.stream(chat(50)).finalMessage();
  assert.deepEqual([streamed.content[0].text, streamed.usage.output_tokens], ["Hello there", 20]);
  const error = await client.messages.create(chat(50)).catch((thrown) => thrown);
  assert.ok(error instanceof Anthropic.RateLimitError, String(error));
  assert.deepEqual([error.error.type, error.error.error.type], ["error", "rate_limit_error"]);
  assert.equal(mock.calls.length, 2);
});

test("of five calls of 60 tokens against 100 a minute, one is sent and the rest wait", async (t) => {
  const { mock, gateway, queues } = await startWatched(t, budget('tokens = "100/min"', { wait: "10min" }));
  const leave = new AbortController();
  const ended = [];
  const options = { ...posting(chat(60)), signal: leave.signal };
  const calls = times(5, async () => ended.push((await gateway.send(chatPath, options).catch(() => ({}))).status));
  await until(() => ended.length > 0);
  await queues(4);
  assert.deepEqual([ended, mock.calls.length], [[200], 1]);
  leave.abort();
  await calls;
});

test("a call with no output cap runs on a budget of 100 tokens", async (t) => {
  const { gateway } = await startMocked(t, budget('tokens = "100/min"'));
  assert.equal(await status(gateway, chat(undefined)), 200);
});

const admissions = {
  "burst admits only its share of the period at once": ['requests = "24/day"\nburst = "3h"', 3],
  "of two rates, the one with the shorter period can refuse": ['requests = ["2/day", "5/30d"]', 2],
  "of two rates, the one with the longer period can refuse": ['requests = ["5/day", "3/30d"]', 3],
  "of two rates, burst narrows only the one with the shorter period": [
    'requests = ["6/30d", "24/day"]\nburst = "4h"',
    4,
  ],
};
for (const [name, [rates, admitted]] of Object.entries(admissions)) {
  test(name, async (t) => {
    const { mock, gateway } = await startMocked(t, budget(rates));
    assert.deepEqual(tally(await times(8, () => status(gateway, chat(5)))), { 200: admitted, 429: 8 - admitted });
    assert.equal(mock.calls.length, admitted);
  });
}

test("a call that can never fit is refused at once, uncharged, and told not to retry", async (t) => {
  const { mock, gateway } = await startMocked(t, budget('tokens = "1000/day"', { wait: "10min" }));
  for (const call of [chat(1001), chat(400, { n: 3 })]) {
    const reply = await post(gateway, call);
    assert.deepEqual([reply.status, reply.headers["x-should-retry"]], [429, "false"]);
  }
  assert.deepEqual([await status(gateway, chat(900)), mock.calls.length], [200, 1]);
});

test("the body's model chooses the budget, and other models and paths pass through", async (t) => {
  const { gateway } = await startMocked(
    t,
    `route = [{ match = "/{rest...}", budgets = ["mini", "gpt"] }]
    budget.mini = { provider = "openai", models = ["gpt-4o-mini*"], requests = "1/day", max_wait = "0s" }
    budget.gpt = { provider = "openai", models = ["gpt-4o*"], requests = "2/day", max_wait = "0s" }`,
  );
  const three = async (model) => tally(await times(3, () => status(gateway, chat(5, { model }))));
  assert.deepEqual(await three("gpt-4o-mini-2024"), { 200: 1, 429: 2 });
  assert.deepEqual(await three("gpt-4o"), { 200: 2, 429: 1 });
  assert.deepEqual(await three("o3"), { 200: 3 });
  assert.match((await post(gateway, { model: "gpt-4o" }, "/v1/files")).text, /mock has no such path/);
});

test("a body that is not JSON or names no model is passed on, and counts as a request", async (t) => {
  const bodies = ["not JSON", '{"model": "large", "messa', '{"messages": []}', '{"model": 7}', "", "[".repeat(99_999)];
  const { mock, gateway } = await startMocked(t, budget('models = ["large"]\nrequests = "6/day"\ntokens = "100/day"'));
  for (const body of bodies) {
    assert.match((await post(gateway, body)).text, /mock needs JSON/);
    assert.equal(mock.calls.at(-1).raw, body);
  }
  assert.equal(await status(gateway, chat(5)), 429);
});

const start = 'event: message_start\ndata: {"type":"message_start","message":{"id":"msg_1"}}\n\n';
const endings = {
  "a reply with usage gives back what was reserved too much": [200, '{"usage":{"input_tokens":5,"output_tokens":5}}'],
  "a reply without usage keeps its reservation": [429, "{}"],
  "a stream that the provider cuts keeps its reservation": [429, undefined, "provider"],
  "a stream that the client drops before its usage keeps its reservation": [429, undefined, "client"],
};
for (const [name, [expected, whole, cutter]] of Object.entries(endings)) {
  test(name, async (t) => {
    const [seen, closed] = [gate(), gate()];
    const settings = budget('input_tokens = "1000/day"', { provider: "anthropic" });
    const { gateway } = await startPair(t, settings, (request, response) => {
      response.on("close", closed.open);
      if (whole || request.number > 1) return response.setHeader("content-type", "application/json").end(whole);
      response.setHeader("content-type", "text/event-stream").write(start);
      if (cutter === "provider") seen.then(() => response.destroy());
    });
    const call = chat(10, { stream: !whole }, "x".repeat(2400));
    const reply = await open(gateway.url + messagesPath, posting(call));
    const over = new Promise((resolve) => reply.on("error", () => {}).on("close", resolve));
    await once(reply, "data");
    seen.open();
    if (cutter === "client") reply.destroy();
    await Promise.all([over, closed]);
    assert.equal(await status(gateway, call, messagesPath), expected);
  });
}

test("a 50 MB embeddings reply is counted, in constant memory", async (t) => {
  const reply = `{"data":[{"embedding":[${"0.1234567,".repeat(5e6)}0]}],"usage":{"prompt_tokens":5000,"total_tokens":5000}}`;
  const { gateway } = await startPair(t, quota("4000/day"), (_, response) =>
    response.setHeader("content-type", "application/json").end(reply),
  );
  const call = [{ model: "small", input: "Hi" }, "/v1/embeddings", { "x-team": "a" }];
  const before = gateway.residentMegabytes();
  let [bytes, most] = [0, before];
  for await (const piece of await open(gateway.url + call[1], posting(call[0], call[2]))) {
    bytes += piece.length;
    most = Math.max(most, gateway.residentMegabytes());
  }
  assert.equal(bytes, reply.length);
  assert.ok(sanitized || most - before < 15, `grew by ${most - before} MB`);
  assert.equal(await status(gateway, ...call), 429);
});

test("a caller that hangs up while queued is not charged", async (t) => {
  const settings = budget('requests = "2/day"\ntokens = "1000/min"', { wait: "10min" });
  const { mock, gateway, queues } = await startWatched(t, settings);
  assert.equal(await status(gateway, chat(700)), 200);
  const body = JSON.stringify(chat(950));
  const head = `POST ${chatPath} HTTP/1.1\r\nHost: a\r\nContent-Length: ${body.length}\r\n\r\n`;
  const wire = await connect(gateway.port, head + body);
  await queues(1);
  assert.equal(wire.received, "");
  wire.socket.destroy();
  await queues(0);
  assert.equal(await status(gateway, chat(200), chatPath, { "x-stainless-timeout": "1" }), 200);
  assert.deepEqual(
    mock.calls.map((call) => call.body.max_tokens),
    [700, 200],
  );
});

for (const shared of [false, true]) {
  test(`a large call is not starved by small ones ${shared ? "on another gateway" : "on its gateway"}`, async (t) => {
    const counters = shared ? `counters = "${(await startRedis(t)).url}"\n` : "";
    const settings = counters + budget('tokens = "4000/2s"', { wait: "20s" });
    const { mock, gateway } = await startMocked(t, settings);
    const other = shared ? await startGateway(t, settings, { upstream: mock.url }) : gateway;
    let busy = true;
    const small = times(8, async () => {
      while (busy) assert.equal(await status(gateway, chat(100)), 200);
    });
    await until(() => mock.used.tokens > 4500);
    const large = await status(other, chat(3000)).finally(() => (busy = false));
    await small;
    assert.equal(large, 200);
  });
}

test("a token quota counts each team's real usage, and the usage chunk goes only to those who ask", async (t) => {
  const { mock, gateway } = await startMocked(t, quota("1000/day"), "openai", { output: () => 400 });
  const call = (team, more) => post(gateway, chat(9000, more), chatPath, { "x-team": team });
  const hidden = await call("a", { stream: true });
  assert.deepEqual(mock.calls[0].body, chat(9000, { stream: true, stream_options: { include_usage: true } }));
  assert.doesNotMatch(hidden.text, /total_tokens|"choices":\[\]/);
  assert.match(hidden.text, /^(data: \{.*\}\n\n){3}data: \[DONE\]\n\n$/);
  assert.match((await call("a", { stream: true, stream_options: { include_usage: true } })).text, /"total_tokens":401/);
  assert.equal((await call("a")).status, 200);
  await until(async () => (await call("a")).status === 429);
  assert.equal(mock.calls.length, 3);
  assert.equal((await call("b")).status, 200);
});

test("a token quota charges a plain reply with no usage its prompt, and its cap or a guess by its size", async (t) => {
  const settings = 'limits = ["all"]\nlimit.all = { rate = "100000/day", unit = "tokens", by = [] }';
  const reply = JSON.stringify({ text: "y".repeat(8000) });
  const handler = (_, response) => response.setHeader("content-type", "application/json").end(reply);
  const { gateway, admin } = await startAdmin(t, settings, { handler });
  const left = async () => (await admin.json("POST", "/v1/limits", { limit: "all", cost: 0 })).remaining;
  const prompt = "x".repeat(4000);
  for (const [body, expected] of [
    [{ model: "large", prompt, max_tokens: 300 }, 1000 + 300],
    [{ model: "large", prompt, max_tokens: 9000 }, 1000 + 9000],
    [{ model: "large", prompt }, 1000 + 1024 + Math.floor(reply.length / 4)],
    [prompt, 1000 + 1024 + Math.floor(reply.length / 4)],
  ]) {
    const before = await left();
    assert.equal(await status(gateway, body, "/v1/completions"), 200);
    // Admission takes one token, and the rest follows the reply's end.
    await until(async () => (await left()) < before - 1);
    assert.equal(before - (await left()), expected);
  }
});

test("the gateway holds the provider's key, and no key or prompt reaches a log or Redis", async (t) => {
  const redis = await startRedis(t, "appendonly yes\nappendfsync always");
  const digest = createHash("sha256").update("private-worker-key").digest("hex");
  const { mock, gateway } = await startMocked(
    t,
    `counters = "${redis.url}"
    access_log = "access.log"
    identity.keys."sha256:${digest}" = { caller = "worker-1" }
    limit.each = { rate = "9000/day", unit = "tokens" }
    budget.main = { provider = "openai", tokens = "1000/day" }
    [[route]]
    match = "/openai/{rest...}"
    strip_prefix = "/openai"
    set_headers = { Authorization = "Bearer private-provider-key" }
    require_identity = true
    limits = ["each"]
    budgets = ["main"]`,
  );
  const call = (key, cap) =>
    status(gateway, chat(cap, {}, "private-prompt"), `/openai${chatPath}`, { authorization: `Bearer ${key}` });
  assert.equal(await call("private-wrong-key", 5), 401);
  assert.equal(await call("private-worker-key", 5), 200);
  assert.equal(await call("private-worker-key", 5000), 429);
  assert.equal(mock.calls.length, 1);
  assert.equal(mock.calls[0].headers.authorization, "Bearer private-provider-key");
  assert.doesNotMatch(JSON.stringify(mock.calls[0].headers), /worker-key/);

  const accessLog = () => fs.readFileSync(path.join(gateway.folder, "access.log"), "utf8");
  await until(() => accessLog().trim().split("\n").length >= 3);
  const written = path.join((await redis.call("CONFIG", "GET", "dir"))[1], "appendonlydir");
  const stored = fs.readdirSync(written).map((file) => fs.readFileSync(path.join(written, file), "latin1"));
  assert.match(stored.join(), /main/);
  assert.doesNotMatch([gateway.run.stdout, gateway.run.stderr, accessLog(), ...stored].join(), /private-/);
});

test("the provider's 429 is passed on, and pauses the budget on every gateway", async (t) => {
  const settings = `counters = "${(await startRedis(t)).url}"\n${budget('requests = "1000/s"', { wait: "30s" })}`;
  const arrivals = [];
  const { api, gateway } = await startPair(t, settings, (request, response) => {
    arrivals.push(performance.now());
    response.writeHead(request.number === 1 ? 429 : 200, { "retry-after": "2" }).end("from the provider");
  });
  const { gateway: other, admin } = await startAdmin(t, settings, { upstream: api.url });
  const refused = await post(gateway, chat(5));
  assert.deepEqual([refused.status, refused.text], [429, "from the provider"]);
  // The pause reaches the store after the reply has gone out. A busy machine may look only when it is over.
  const isPaused = async () => /^semel_budget_remaining\S* 0$/m.test(await admin.metrics());
  await until(async () => (await isPaused()) || performance.now() - arrivals[0] > 2000);
  assert.deepEqual(await times(2, (i) => status([gateway, other][i], chat(5))), [200, 200]);
  assert.ok(arrivals[1] - arrivals[0] > 1900, `paused for ${arrivals[1] - arrivals[0]} ms`);
});

test("a keyed call's replay is not charged", async (t) => {
  const { mock, gateway } = await startMocked(t, budget('requests = "2/day"'));
  const call = (key) => gateway.keyed(key, { target: chatPath, body: JSON.stringify(chat(5)) });
  assert.equal((await call("one")).status, 200);
  for (let i = 0; i < 3; i++) assert.ok((await call("one")).replayed);
  assert.deepEqual([(await call("two")).status, (await call("three")).status], [200, 429]);
  assert.equal(mock.calls.length, 2);
});

test("the example meets 429s straight at the mock, and none through the gateway", async () => {
  const { code, stdout, stderr } = await launch(["node", path.join(root, "examples/llm/demo.mjs"), program]).ended;
  assert.equal(code, 0, stderr);
  assert.match(stdout, /Straight to the mock: +\d+ answered, [1-9]\d* refused/);
  assert.match(stdout, /Through Semel: +60 answered, 0 refused/);
});
