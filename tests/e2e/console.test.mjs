import assert from "node:assert/strict";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { Webhook } from "standardwebhooks";

import { created, startApi } from "./support/api.mjs";
import { test, times, until, webhookSecret } from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { startPostgres } from "./support/postgres.mjs";
import { startRedis } from "./support/redis.mjs";
import { startPair } from "./support/semel.mjs";

const token = "a-token-for-the-console-test";
const secret = webhookSecret("a");
const markup = "<img/src=x/onerror=alert(1)><b>&amp;</b>";
const settings = `
[admin]
listen = "127.0.0.1:0"
token = "${token}"

[[route]]
match = "POST /hooks"
webhook = { provider = "standard", secrets = ["${secret}"], retry = [] }
`;

const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args: ["--no-sandbox"] });
after(() => browser.close());

/** A signed-in console, in front of an API that fails until it is mended. */
async function start(t, { more = "", ledger } = {}) {
  let mended = false;
  const answer = (request, response) => {
    if (mended) created(request, response);
    else if (request.url === "/hooks") response.writeHead(500).end();
    else request.socket.destroy();
  };
  const { api, gateway } = await startPair(t, more + settings, answer, { ledger });
  const url = await gateway.adminUrl();
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /^(?!Framing).*Content Security Policy/.test(line.text()) && faults.push(line.text()));
  t.defer(() => page.close().then(() => assert.deepEqual(faults, [])));

  const user = {
    press: (name) => page.getByRole("button", { name, exact: true }).click(),
    visit: (name) => page.getByRole("link", { name, exact: true }).click(),
    type: (label, text) => page.getByLabel(label).fill(text),
    sees: (text) => page.getByText(text).first().waitFor(),
  };
  await page.goto(url);
  await user.type("Token", token);
  await user.press("Sign in");
  await user.sees("Requests a second");
  return { api, gateway, url, page, ...user, mend: () => (mended = true) };
}

async function makeUnknownKey(gateway, key) {
  assertProblem(await gateway.keyed(key), 409, "IDEMPOTENT_OUTCOME_UNKNOWN");
}

const idsIn = async (gateway, state) => (await gateway.json("outbox", "list", "--state", state)).map(({ id }) => id);

async function makeDeadLetter(gateway, id, body = "{}") {
  const now = new Date();
  const headers = {
    "webhook-id": id,
    "webhook-timestamp": String(Math.floor(now / 1000)),
    "webhook-signature": new Webhook(secret).sign(id, now, body),
  };
  assert.equal((await gateway.send("/hooks", { method: "POST", headers, body })).status, 200);
  await until(async () => (await idsIn(gateway, "dead")).includes(id));
}

test("the token lasts until signing out, and a wrong one is refused", async (t) => {
  const { page, press, type, sees } = await start(t);
  await page.reload();
  await press("Sign out");
  await type("Token", "wrong");
  await press("Sign in");
  await sees("That token was refused.");
  assert.equal(await page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length"), 0);
});

test("the overview follows the gateway, and says when that is gone", async (t) => {
  const { gateway, page, sees } = await start(t);
  await makeUnknownKey(gateway, "lost");
  await page.getByRole("link", { name: "Unknown keys 1" }).waitFor();
  await gateway.send("/");
  await page.locator("path.admitted").first().waitFor({ state: "attached" });
  await gateway.stop();
  await sees("Semel does not answer.");
});

test("the overview warns for as long as the ledger is down", async (t) => {
  const postgres = await startPostgres(t);
  const { page, sees } = await start(t, { ledger: await postgres.makeLedger() });
  await page.getByRole("link", { name: "Dead letters 0" }).waitFor();
  await postgres.stop("SIGQUIT");
  await sees("The ledger is down.");
  for (const name of ["Unknown keys –", "Dead letters –"]) await page.getByRole("link", { name }).waitFor();
  assert.equal(await page.getByText("is down.").count(), 1);
  await postgres.start();
  await page.getByText("is down.").waitFor({ state: "detached" });
  await page.getByRole("link", { name: "Dead letters 0" }).waitFor();
});

test("the overview warns for as long as the counters' store is down", async (t) => {
  const redis = await startRedis(t);
  const more = `counters = "${redis.url}"\ncounters_timeout = "20s"\nlimits = ["all"]\nlimit.all.rate = "100/h"`;
  const { gateway, page, sees } = await start(t, { more });
  assert.equal(await page.getByText("is down.").count(), 0);
  await redis.kill();
  // It takes a decision to find the server gone.
  await gateway.send("/");
  await sees("The store of the counters is down.");
  assert.equal(await page.getByText("is down.").count(), 1);
  await redis.start();
  await page.getByText("is down.").waitFor({ state: "detached" });
});

test("an operator resolves one unknown key and releases another", async (t) => {
  const { api, gateway, mend, press, visit, type, sees } = await start(t);
  for (const key of ["paid", "lost"]) await makeUnknownKey(gateway, key);
  mend();
  await visit("Keys");
  await press("paid");
  await press("Resolve");
  await type("Status", "202");
  await type("Body", '{"id": 7}');
  await press("Store reply");
  await sees("Resolved paid");
  const { status, json, replayed } = await gateway.keyed("paid");
  assert.deepEqual([status, json, replayed, api.calls.length], [202, { id: 7 }, true, 2]);

  await press("lost");
  await press("Release");
  await press("Release key");
  await sees("No key has an unknown outcome.");
  assert.deepEqual((await gateway.keyed("lost")).json, { call: 3 });
});

test("an operator retries one dead letter and discards the rest", async (t) => {
  const { gateway, page, mend, press, visit, sees } = await start(t);
  for (const id of ["wanted", "stale-1", "stale-2"]) await makeDeadLetter(gateway, id);
  mend();
  await visit("Messages");
  await press("Discard all");
  await press("Cancel");
  await press("wanted");
  await page.getByRole("dialog").getByRole("cell", { name: "500" }).waitFor();
  await press("Retry");
  await press("Retry message");
  await sees("Retried 1 message.");
  await until(async () => (await idsIn(gateway, "delivered")).includes("wanted"));

  await press("Discard all");
  await press("Discard dead letters");
  await sees("Discarded 2 messages.");
  assert.deepEqual((await idsIn(gateway, "discarded")).sort(), ["stale-1", "stale-2"]);
});

test("keys are paged and searched, and stock is set", async (t) => {
  const { gateway, page, mend, press, visit, type, sees } = await start(t);
  mend();
  await times(60, (index) => gateway.keyed(`key-${index}`));
  const shownKeys = () => page.locator("tbody button").allTextContents();
  await visit("Keys");
  await page.getByLabel("State").selectOption("finished");
  await sees("Page 1");
  const first = await shownKeys();
  await press("Next");
  await sees("Page 2");
  assert.deepEqual([first.length, new Set([...first, ...(await shownKeys())]).size], [50, 60]);
  await type("Key", "key-7");
  await press("Search");
  await until(async () => String(await shownKeys()) === "key-7");

  await visit("Stock");
  await press("Set stock");
  await type("SKU", "tea/green 1");
  await type("Quantity", "12");
  await press("Save");
  await page.getByRole("row", { name: "tea/green 1 12 0 12" }).waitFor();
});

test("markup in a key, an id or a payload stays text", async (t) => {
  const { gateway, page, press, visit } = await start(t);
  const payload = `</pre><script>alert(1)</script>${markup}`;
  await makeUnknownKey(gateway, markup);
  await makeDeadLetter(gateway, markup, payload);
  for (const [name, text] of Object.entries({ Keys: markup, Messages: payload })) {
    await visit(name);
    await page.getByRole("heading", { name }).waitFor();
    await press(markup);
    await page.getByRole("dialog").getByText(text, { exact: true }).waitFor();
    assert.equal(await page.locator("body :is(img, b, script)").count(), 0);
    await press("Close");
  }
});

test("a page of another origin can read and change nothing", async (t) => {
  const { gateway, url, page } = await start(t);
  await makeUnknownKey(gateway, "lost");
  await makeDeadLetter(gateway, "dead");
  const [{ id }] = await gateway.json("keys", "list");
  const other = await startApi(t, (_, response) =>
    response.writeHead(200, { "content-type": "text/html" }).end(`<iframe src="${url}"></iframe>`),
  );
  await page.goto(other.url);
  assert.equal(await page.frameLocator("iframe").locator("nav").count(), 0);

  const attempts = [
    { mode: "no-cors", credentials: "include" },
    {},
    { headers: { authorization: `Bearer ${token}` } },
  ].flatMap((options) => [
    [`${url}/v1/keys`, options],
    [`${url}/v1/keys/${id}/release`, { ...options, method: "POST", body: "{}" }],
    [`${url}/v1/outbox/discard`, { ...options, method: "POST", body: '{"state": "dead"}' }],
  ]);
  for (const attempt of attempts) {
    const read = await page.evaluate(
      (request) =>
        fetch(...request).then(
          (reply) => reply.text(),
          () => "",
        ),
      attempt,
    );
    assert.equal(read, "", JSON.stringify(attempt));
  }
  await makeUnknownKey(gateway, "lost");
  assert.deepEqual(await idsIn(gateway, "dead"), ["dead"]);
});
