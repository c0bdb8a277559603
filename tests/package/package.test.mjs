// Uses what `./dev package` wrote, as someone without the checkout would.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";

import { startApi } from "../e2e/support/api.mjs";
import { makeFolder, root, test, until } from "../e2e/support/basics.mjs";
import { send } from "../e2e/support/client.mjs";
import { startPostgres } from "../e2e/support/postgres.mjs";
import { startRedis } from "../e2e/support/redis.mjs";
import { launch, launchIn } from "../e2e/support/semel.mjs";

async function output(command, options) {
  const { code, stdout, stderr } = await launch(command, options).ended;
  assert.equal(code, 0, `${command.join(" ")}\n${stdout}${stderr}`);
  return stdout;
}

function deb(name) {
  const files = fs.readdirSync(path.join(root, "build")).filter((file) => RegExp(`^${name}_.*\\.deb$`).test(file));
  assert.equal(files.length, 1, "./dev package writes one file for each package");
  return path.join(root, "build", files[0]);
}

/** Installs a package in a scratch root. The libraries that it depends on are this machine's. */
async function install(scope, name) {
  const folder = makeFolder(scope);
  const at = (file) => path.join(folder, file);
  const place = [`--root=${folder}`, `--log=${at("dpkg.log")}`, "--path-include=*"];
  const dpkg = (...values) =>
    output(["dpkg", ...place, "--force-depends,not-root,script-chrootless,bad-path", ...values]);
  fs.mkdirSync(at("var/lib/dpkg"), { recursive: true });
  await dpkg("--install", deb(name));
  return { folder, at, dpkg, program: at("usr/bin/semel") };
}

function start(scope, command, options) {
  const run = launchIn(scope, command, { stopWith: "SIGTERM", ...options });
  run.printed = (pattern) =>
    until(() => {
      assert.equal(run.code, undefined, run.stderr);
      return pattern.exec(run.stdout + run.stderr);
    });
  return run;
}

/** Copies the small projects out of the checkout. */
function project(scope, name, flags) {
  const folder = makeFolder(scope);
  fs.cpSync(path.join(root, "tests/package"), folder, { recursive: true });
  const build = path.join(folder, "build");
  const configure = ["cmake", "-GNinja", "-S", path.join(folder, name), "-B", build, ...flags];
  return {
    build,
    configure,
    make: () => output(configure).then(() => output(["cmake", "--build", build, "--parallel", "2"])),
    run: (program, ...values) => output([path.join(build, program), ...values], { cwd: folder }),
  };
}

const withoutStores = ["SQLite3", "PostgreSQL"].map((name) => `-DCMAKE_DISABLE_FIND_PACKAGE_${name}=ON`);

test("the installed program serves the installed example shop", async (t) => {
  const { folder, at, program } = await install(t, "semel");
  const flags = ["--listen", "127.0.0.1:0", "--ledger", "sqlite:shop.db"];
  const demo = start(t, ["node", at("usr/share/doc/semel/examples/shop/demo.mjs"), program, ...flags], { cwd: folder });
  await demo.printed(/Ctrl-C/);
  const replies = await output(["bash", "-ec", demo.stdout.match(/^ {2}curl .*/gm).join("\n")]);
  assert.equal(replies.match(/(?<=^HTTP\/1.1 )\d+|Replayed/gm).join(" "), "201 201 Replayed 422 200 200 200 429 200");
  await demo.printed(/The customer is told: .*Order 1 is paid/);
});

test("the sample settings serve, keep their state in /var/lib/semel and reload", async (t) => {
  const { at, program } = await install(t, "semel");
  const [api, config] = [await startApi(t), at("etc/semel/semel.toml")];
  const settings = fs
    .readFileSync(config, "utf8")
    .replaceAll("/var/lib/semel", at("var/lib/semel"))
    .replace("http://127.0.0.1:3000", api.url)
    .replace(/:808[01]"/g, ':0"');
  fs.writeFileSync(config, settings);
  fs.mkdirSync(at("var/lib/semel"));
  const run = start(t, [program, "serve", "--config", config]);
  const [, url] = await run.printed(/listening on (\S+) with/);
  assert.equal((await send(url)).status, 201);
  assert.ok(fs.existsSync(at("var/lib/semel/semel.db")));
  assert.equal(fs.statSync(at("var/lib/semel/admin-token")).mode & 0o777, 0o600);
  run.child.kill("SIGHUP");
  await run.printed(/reloaded/);
});

test("edited settings outlast an upgrade and a removal, and the ledger outlasts a purge", async (t) => {
  const { at, dpkg, program } = await install(t, "semel");
  const [config, ledger] = [at("etc/semel/semel.toml"), at("var/lib/semel/semel.db")];
  fs.writeFileSync(config, "# edited");
  fs.mkdirSync(path.dirname(ledger));
  await output([program, "migrate", "--ledger", `sqlite:${ledger}`]);
  await dpkg("--install", deb("semel"));
  await dpkg("--remove", "semel");
  assert.equal(fs.readFileSync(config, "utf8"), "# edited");
  await dpkg("--purge", "semel");
  assert.deepEqual([program, config, ledger].map(fs.existsSync), [false, false, true]);
});

test("the program is stripped, and its package names its libraries", async (t) => {
  const { program } = await install(t, "semel");
  assert.doesNotMatch(await output(["readelf", "--sections", program]), /\.symtab|\.debug_/);
  assert.match(await output(["dpkg-deb", "--field", deb("semel"), "Depends"]), /libpq5 .*libssl3 /);
});

test("systemd accepts the unit and rates its exposure low", async (t) => {
  const { at, program } = await install(t, "semel");
  const unit = at("lib/systemd/system/semel.service");
  fs.writeFileSync(unit, fs.readFileSync(unit, "utf8").replace("/usr/bin/semel", program));
  const { code, stderr } = await launch(["systemd-analyze", "verify", "--man=no", unit]).ended;
  assert.equal(code, 0, stderr);
  assert.doesNotMatch(stderr, /semel/);
  await output(["systemd-analyze", "security", "--offline=yes", "--threshold=20", unit]);
});

test("bash completes commands, options, choices and files", async (t) => {
  const { folder, at, program } = await install(t, "semel");
  const script = `. ${at("usr/share/bash-completion/completions/semel")}
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _semel "$1" "\${COMP_WORDS[-1]}" "\${COMP_WORDS[-2]}"
    echo -n "\${COMPREPLY[*]}"`;
  for (const [line, expected] of [
    ["s", "serve stock"],
    ["--v", "--version"],
    ["keys re", "resolve release"],
    ["serve --li", "--limit --listen"],
    ["serve --config etc/semel/s", "etc/semel/semel.toml"],
    ["serve --upstream ", ""],
    ["keys list --json --st", "--state"],
    ["keys list --state un", "unknown"],
    ["outbox list --state = de", "dead delivered"],
  ]) {
    assert.equal(
      await output(["bash", "-c", script, "_", program, ...line.split(" ")], { cwd: folder }),
      expected,
      line,
    );
  }
});

test("find_package gives all five targets, and each runs", async (t) => {
  const { at } = await install(t, "libsemel-dev");
  const { build, make, run } = project(t, "installed", [`-DCMAKE_PREFIX_PATH=${at("usr")}`]);
  await make();
  assert.equal(await run("limiter"), "allowed\nrefused\n");
  assert.equal(await run("redis", (await startRedis(t)).url), "connected\n");
  assert.equal(await run("sqlite", "stock.db"), "3\n");
  assert.equal(await run("postgres", (await startPostgres(t)).url()), "3\n");
  const api = await startApi(t);
  start(t, [path.join(build, "relay"), api.url], { cwd: build });
  assert.equal(String((await until(() => api.calls[0])).body), "paid");
});

test("the installed limiter needs no store's library, and asking for a store says what is missing", async (t) => {
  const { at } = await install(t, "libsemel-dev");
  const flags = [`-DCMAKE_PREFIX_PATH=${at("usr")}`, ...withoutStores, "-DPKG_CONFIG_EXECUTABLE=/bin/false"];
  const { configure, make, run } = project(t, "installed", [...flags, "-DCOMPONENTS=limiter"]);
  await make();
  assert.equal(await run("limiter"), "allowed\nrefused\n");
  const { stderr } = await launch([...configure, "-DCOMPONENTS=postgres"]).ended;
  assert.match(stderr, /semel::postgres is not available.\s+It needs the headers of libpq/);
});

test("FetchContent builds only what the limiter needs, and leaves the project's flags alone", async (t) => {
  // A repository of the working tree, so that uncommitted changes are tested too.
  const repository = makeFolder(t);
  for (const name of ["CMakeLists.txt", "cmake", "include", "src"])
    fs.cpSync(path.join(root, name), path.join(repository, name), { recursive: true });
  const env = { GIT_CONFIG_GLOBAL: "/dev/null" };
  const git = (...values) =>
    output(["git", "-c", "user.name=test", "-c", "user.email=", ...values], { cwd: repository, env });
  await git("init", "--initial-branch=main");
  await git("add", ".");
  await git("commit", "--message=Sources");

  const quickly = ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"];
  const flags = [`-DSEMEL_URL=${pathToFileURL(repository)}`, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"];
  const { build, make, run } = project(t, "fetched", [...flags, ...quickly, ...withoutStores]);
  const built = (await make()).match(/(?<=libsemel_)\w+(?=\.a)/g);
  assert.deepEqual(built.sort(), ["base", "counters", "rules"]);
  assert.equal(await run("limiter"), "allowed\nrefused\n");
  const commands = JSON.parse(fs.readFileSync(path.join(build, "compile_commands.json"), "utf8"));
  assert.doesNotMatch(commands.find(({ command }) => command.includes("/limiter.dir/")).command, / -[WfD]/);
});
