import assert from "node:assert/strict";
import path from "node:path";

import { build, makeFolder, root, test, until } from "./support/basics.mjs";
import { launch, launchIn, program } from "./support/semel.mjs";

test("the shop's curl lines show a replay, a 422, a 429 and a payment that the customer hears of", async (t) => {
  const flags = ["--listen", "127.0.0.1:0", "--ledger", `sqlite:${makeFolder(t)}/shop.db`];
  const demo = launchIn(t, ["node", path.join(root, "examples/shop/demo.mjs"), program, ...flags], {
    stopWith: "SIGTERM",
  });
  await until(() => demo.stdout.includes("Ctrl-C"));
  const lines = demo.stdout.match(/^ {2}curl .*/gm);
  const { stdout } = await launch(["bash", "-ec", [...lines, lines.at(-1)].join("\n")]).ended;
  assert.equal(
    stdout.match(/(?<=^HTTP\/1.1 )\d+|Replayed/gm).join(" "),
    "201 201 Replayed 422 200 200 200 429 200 200 Replayed",
  );
  await until(() => /The customer is told: .*Order 1 is paid/.test(demo.stdout));
});

test("the limiter example runs", async () => {
  const { code, stdout } = await launch([path.join(build, "example_limiter")]).ended;
  assert.equal(code, 0);
  assert.match(stdout, /0 left\nrefused; try again in 60 s\nexport admitted\n$/);
});
