import { spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";

import {
  compare,
  freePort,
  load,
  median,
  report,
  residentMegabytes,
  root,
  scratch,
  startNginx,
  startSemel,
} from "./rig.mjs";

const target = "/v1/chat/completions";
const budget = `
  budget.all = { provider = "openai", requests = "1000000000/s", tokens = "100000000000/s" }
  route = [{ match = "/{rest...}", budgets = ["all"] }]`;

/** @type {(bytes: number, stream?: boolean) => string} */
function prompt(bytes, stream = false) {
  const paragraph =
    'The order arrived late, and the customer asks "when will the refund come?" Answer in two short sentences. '.repeat(
      3,
    ) + "\n";
  const content = paragraph.repeat(Math.ceil(bytes / paragraph.length)).slice(0, bytes);
  return JSON.stringify({ model: "gpt-4o", max_tokens: 100, stream, messages: [{ role: "user", content }] });
}

/** The proxy has one core; wrk and the upstream share the other. */
async function plainCalls() {
  const reply =
    '{"choices":[{"message":{"role":"assistant","content":"Soon."}}],"usage":{"prompt_tokens":9,"completion_tokens":2}}';
  const upstream = await startNginx(
    "1",
    (port) => `server { listen 127.0.0.1:${port}; default_type application/json; return 200 '${reply}'; }`,
  );
  const nginx = await startNginx(
    "0",
    (port) => `
    upstream api { server 127.0.0.1:${upstream.port}; keepalive 256; keepalive_requests 100000000; }
    client_body_buffer_size 256k;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    server { listen 127.0.0.1:${port}; location / { proxy_pass http://api; } }`,
  );
  const semel = await startSemel("0", upstream, `threads = 1\n${budget}`);
  for (const kilobytes of [1, 100]) {
    const file = path.join(scratch, "prompt.json");
    fs.writeFileSync(file, prompt(kilobytes * 1000));
    const rate = (/** @type {import("./rig.mjs").Service} */ proxy) => () =>
      load(proxy, { target, script: ["post", file] }).perCpuSecond;
    await compare(`Prompts of ${kilobytes} KB / nginx plain proxying, a CPU second`, 0.7, rate(semel), rate(nginx));
  }
  await Promise.all([semel, nginx, upstream].map((service) => service.stop()));
}

async function streams() {
  const port = await freePort();
  let hold = false;
  const provider = http.createServer(async (request, response) => {
    await once(request.resume(), "end");
    response.writeHead(200, { "Content-Type": "text/event-stream" });
    response.write('data: {"choices":[{"delta":{"content":"a"}}]}\n\n');
    if (!hold) response.end();
  });
  await once(provider.listen({ port, host: "127.0.0.1", backlog: 4096 }), "listening");
  const semel = await startSemel("0,1", { port }, budget);
  const agent = new http.Agent({ keepAlive: true });
  const firstEvent = async (/** @type {number} */ at, /** @type {string} */ body) => {
    const started = performance.now();
    const [reply] = await once(
      http.request({ agent, host: "127.0.0.1", port: at, method: "POST", path: target }).end(body),
      "response",
    );
    await once(reply, "data");
    const took = performance.now() - started;
    if (reply.statusCode !== 200) throw new Error(`a stream got ${reply.statusCode}`);
    return reply.resume() && took;
  };

  const added = [];
  for (let n = 0; n < 1000; n++)
    added.push((await firstEvent(semel.port, prompt(1000, true))) - (await firstEvent(port, prompt(1000, true))));
  report("Added to the first streamed event, median", `${median(added).toFixed(2)} ms`, "1 ms", median(added) < 1);

  hold = true;
  for (let open = 0; open < 5000; open += 100)
    await Promise.all(Array.from({ length: 100 }, () => firstEvent(semel.port, prompt(20_000, true))));
  const resident = residentMegabytes(semel.pid);
  report("5,000 open streams, with prompts of 20 KB", `${resident.toFixed(0)} MB resident`, "200 MB", resident < 200);
  agent.destroy();
  provider.close();
  provider.closeAllConnections();
  await semel.stop();
}

export async function llm() {
  await plainCalls();
  await streams();
}

/** How much of a mock provider's limit real SDKs get through two gateways. */
export async function budgets() {
  const values = ["--test-reporter=spec", path.join(root, "tests", "load", "budgets.mjs")];
  if (spawnSync(process.execPath, values, { stdio: "inherit" }).status !== 0) process.exitCode = 1;
}
