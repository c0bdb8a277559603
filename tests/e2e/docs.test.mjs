// Runs the manual.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { startApi } from "./support/api.mjs";
import { makeFolder, readProjectFile, root, test, until, webhookSecret } from "./support/basics.mjs";
import { connectTo, sharedPostgres } from "./support/postgres.mjs";
import { startRedis } from "./support/redis.mjs";
import { launch, launchIn, program, semel, startGateway } from "./support/semel.mjs";

const postgres = await sharedPostgres();
const guides = fs.readdirSync(path.join(root, "docs")).filter((name) => name.endsWith(".md"));
const pages = ["README.md", "CHANGELOG.md", ...guides.map((name) => `docs/${name}`)];
const fenced = /^```(\w*)\n([^]*?)^```/gm;

function blocks(language) {
  const found = pages.flatMap((page) =>
    [...readProjectFile(page).matchAll(fenced)]
      .filter((match) => match[1] === language)
      .map((match) => ({ page, text: match[2] })),
  );
  assert.ok(found.length > 0);
  return found;
}

test("every settings file passes semel check", async (t) => {
  const [ledger, redis, api] = [await postgres.makeLedger(), await startRedis(t), await startApi(t)];
  const secret = webhookSecret("a");
  for (const { page, text } of blocks("toml")) {
    const config = path.join(makeFolder(t), "semel.toml");
    const local = text
      .replace(/"https?:\/\/[^/"]+/g, `"${api.url}`)
      .replace(/"postgres:\/\/[^"]+/g, `"${ledger}`)
      .replace(/"redis:\/\/[^"]+/g, `"${redis.url}`);
    fs.writeFileSync(config, local);
    const env = Object.fromEntries([...text.matchAll(/\$\{(\w+)}/g)].map(([, name]) => [name, secret]));
    const { code, stderr } = await semel(["check", "--config", config], { env });
    assert.equal(code, 0, `${page}:\n${text}${stderr}`);
  }
});

test("all the SQL runs", async (t) => {
  const ledger = await postgres.makeLedger();
  const sql = await connectTo(t, ledger);
  await sql.query("SET search_path = public; CREATE TABLE orders (item text); CREATE TABLE invoices (message_id text)");
  const run = (page, text) => assert.doesNotReject(sql.query(text), `${page}:\n${text}`);
  for (const { page, text } of blocks("sql")) {
    if (!text.includes("commit_attempt($1")) {
      await run(page, text);
      continue;
    }
    let committed;
    const api = await startApi(t, ({ headers }, response) => {
      committed = run(page, text.replace("$1", sql.escapeLiteral(headers["semel-attempt"])));
      committed.catch(() => {}).then(() => response.end());
    });
    const gateway = await startGateway(t, '[idempotency]\nmode = "transactional"', { upstream: api.url, ledger });
    const reply = await gateway.keyed(page);
    await committed;
    assert.equal(reply.status, 201, reply.text);
  }
});

test("every semel command runs", async (t) => {
  const api = await startApi(t, ({ url, socket }, response) =>
    url === "/orders" ? socket.destroy() : response.writeHead(410).end(),
  );
  const ledger = await postgres.makeLedger();
  const sql = await connectTo(t, ledger);
  const gateway = await startGateway(t, `[destination.billing]\nurl = "${api.url}"`, { upstream: api.url, ledger });
  await sql.query("SELECT semel.outbox_put('billing', '{}'::text, id => 'msg_1'), semel.stock_set('tea', 1)");

  const onSqlite = await startGateway(t, "", { upstream: api.url });

  // The manual shows alternatives, so each command gets the record as it was.
  const prepare = {
    async keys() {
      await gateway.command("keys", "release", "7c1e0b6a", "--force");
      assert.equal((await gateway.keyed("7c1e0b6a")).code, "IDEMPOTENT_OUTCOME_UNKNOWN");
    },
    outbox: () => until(async () => (await gateway.json("outbox", "show", "msg_1")).state !== "pending"),
  };
  const commands = blocks("sh").flatMap(({ text }) => [
    ...text
      .replaceAll("\\\n", " ")
      .matchAll(/(?:^|[ /])semel ((?:serve|check|migrate|keys|outbox|stock)\b.*)|^semel (.*)/gm),
  ]);
  assert.ok(commands.length >= 10);
  for (const [line, known, other] of commands) {
    const [cwd, words] = [makeFolder(t), known ?? other];
    const serves = words.startsWith("serve");
    await prepare[words.split(" ")[0]]?.();
    const local = words
      .replace(/ #.*|--(listen|ledger|config) \S+/g, "")
      .replace(/--upstream \S+/, `--upstream ${api.url}`);
    const more = serves ? "--listen 127.0.0.1:0" : '--config "$1"';
    const { config } = words.startsWith("backup") ? onSqlite : gateway;
    const run = launchIn(t, ["sh", "-c", `exec "$0" ${local} ${more}`, program, config], { cwd });
    if (serves) {
      await until(() => run.code !== undefined || run.stderr.includes("listening on"));
      run.child.kill("SIGTERM");
    }
    assert.equal((await run.ended).code, 0, `${line}\n${run.stderr}`);
  }
});

test("every curl line gets a success", async (t) => {
  const env = { LIMITS_TOKEN: "a-token-for-the-limits" };
  const settings = `limit.logins.rate = "3/h"
    admin = { listen = "127.0.0.1:0", limits_token = "${env.LIMITS_TOKEN}" }`;
  const gateway = await startGateway(t, settings, { upstream: (await startApi(t)).url });
  const origins = { "http://127.0.0.1:8080": gateway.url, "http://127.0.0.1:8081": await gateway.adminUrl() };
  const lines = blocks("sh").flatMap(({ text }) => text.replaceAll("\\\n", " ").match(/^curl .*/gm) ?? []);
  assert.ok(lines.length >= 3);
  for (const line of lines) {
    const [origin] = /https?:\/\/[\w.:-]+/.exec(line) ?? [];
    assert.ok(origin in origins, `${line}\nis for neither of the gateway's listeners`);
    const local = line.replace(origin, origins[origin]).replace("curl", "curl -sS --fail-with-body");
    const { code, stdout, stderr } = await launch(["sh", "-c", local], { env, cwd: gateway.folder }).ended;
    assert.equal(code, 0, `${line}\n${stdout}${stderr}`);
  }
});

test("the manual lists exactly the names that the fingerprint knows", () => {
  const lists = readProjectFile("src/rules/known_headers.cpp").matchAll(/R"\(([^)]*)\)"/g);
  const known = [...lists].flatMap(([, list]) => list.trim().split(/\s+/));
  const cells = readProjectFile("docs/fingerprint.md").matchAll(/\| ((?:`[^`]+` ){2,})\|$/gm);
  const listed = [...cells].flatMap(([, cell]) => cell.replaceAll("`", "").trim().split(" "));
  assert.deepEqual(listed.sort(), known.sort());
});

test("every relative link and anchor resolves", () => {
  const prose = (page) => readProjectFile(page).replace(fenced, "");
  const anchorOf = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  const anchors = (page) => [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) => anchorOf(heading));
  const broken = [];
  for (const page of pages) {
    for (const [link, file, anchor] of prose(page).matchAll(/]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)/g)) {
      const target = file ? path.join(root, path.dirname(page), file) : path.join(root, page);
      if (!fs.existsSync(target) || (anchor && !anchors(target).includes(anchor))) broken.push(`${page}: ${link}`);
    }
  }
  assert.deepEqual(broken, []);
});
