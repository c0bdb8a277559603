// node demo.mjs SEMEL: sends one load straight to a mock of OpenAI, and then through the gateway.

import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import readline from "node:readline";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

import { startProvider } from "./providers.mjs";

const account = { limits: { requests: 200, tokens: 20_000 }, windowMs: 2000 };
const workers = 20;
const outputCaps = [200, 500, 2000];

/**
 * @param {string} title
 * @param {string} baseUrl
 */
async function runLoad(title, baseUrl) {
  const start = performance.now();
  let [answered, refused] = [0, 0];
  const work = async () => {
    for (const cap of outputCaps) {
      const body = { model: "gpt-4o", max_tokens: cap, messages: [{ role: "user", content: "Say hello." }] };
      const options = { method: "POST", agent: false, headers: { "Content-Type": "application/json" } };
      const request = http.request(`${baseUrl}/chat/completions`, options).end(JSON.stringify(body));
      const [reply] = await once(request, "response");
      const answer = await text(reply);
      if (reply.statusCode === 200) answered++;
      else if (reply.statusCode === 429) refused++;
      else throw new Error(answer);
    }
  };
  await Promise.all(Array.from({ length: workers }, work));
  const seconds = ((performance.now() - start) / 1000).toFixed(1);
  console.log(`${title.padEnd(22)}${answered} answered, ${refused} refused with 429, in ${seconds} s`);
}

/** @param {import("node:stream").Readable} log */
async function gatewayUrl(log) {
  for await (const line of readline.createInterface(log)) {
    const found = /listening on (\S+)/.exec(line);
    if (found) return found[1];
    console.error(line);
  }
  throw new Error("Semel did not start");
}

const [program] = process.argv.slice(2);
if (!program) {
  console.error("usage: node examples/llm/demo.mjs build/release/semel");
  process.exit(2);
}

const [alone, guarded] = [await startProvider("openai", account), await startProvider("openai", account)];
const folder = fs.mkdtempSync(path.join(os.tmpdir(), "semel-llm-"));
const config = fileURLToPath(new URL("semel.toml", import.meta.url));
const semel = spawn(program, ["serve", "--config", config, "--ledger", `sqlite:${folder}/semel.db`], {
  env: { ...process.env, OPENAI_URL: guarded.url },
});
const ended = once(semel, "exit");
try {
  const url = await gatewayUrl(semel.stderr);
  console.log(`${workers} workers make ${outputCaps.length} calls each. The account has 20,000 tokens every 2 s.`);
  await runLoad("Straight to the mock:", `${alone.url}/v1`);
  await runLoad("Through Semel:", `${url}/openai/v1`);
} finally {
  semel.kill();
  await ended;
  alone.close();
  guarded.close();
  fs.rmSync(folder, { recursive: true });
}
