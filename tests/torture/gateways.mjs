// Starts a gateway for the campaign.

import fs from "node:fs";
import path from "node:path";

import { freePort, makeFolder } from "../e2e/support/basics.mjs";
import { launch, program, semel, startGateway } from "../e2e/support/semel.mjs";
import { plants } from "./settings.mjs";

/** It grows with the run, since the well-behaved callers' records have to fit beside the hostile caller's. */
async function ledgerBound(scope, seconds) {
  const line = `max_ledger_size = "${Math.ceil(200 + 5 * seconds)}MB"`;
  // SEMEL_BUILD may name a release that lacks the setting.
  const config = path.join(makeFolder(scope), "semel.toml");
  fs.writeFileSync(config, line);
  const { stderr } = await semel(["check", "--config", config]);
  if (!stderr.includes("max_ledger_size")) return line;
  console.log("This binary does not take max_ledger_size, so its ledger has no bound.");
  return "";
}

/**
 * The gateway keeps its port across restarts, and its logs in the run's folder. `settings` gives the file for an
 * edition. `wrapper` is a command that becomes the program which follows it, as prlimit does.
 */
export async function addGateway(scope, { folder, seconds, plant }, plan) {
  const { name = "gateway", upstream, ledger, clock, wrapper = [] } = plan;
  const bound = await ledgerBound(scope, seconds);
  const settings = (edition) => [bound, plants[plant] ?? "", plan.settings(edition)].join("\n");
  const wrapped = [...wrapper, program];

  // The tests' gateway cannot begin under a wrapper, so it begins on a ledger of its own and is started again.
  const gateway = await startGateway(scope, "", { upstream, port: await freePort() });
  await gateway.kill();
  gateway.options.ledger = ledger;
  gateway.write(settings(0));
  Object.assign(gateway, {
    name,
    settings,
    clock,
    program: wrapped,
    async start() {
      gateway.run = launch([...wrapped, "serve", "--config", gateway.config], { env: clock?.env });
      await gateway.logged(/listening on/);
      clock?.adopt(gateway.pid);
      return gateway;
    },
    command: (...values) => launch([...wrapped, ...values, "--config", gateway.config]).ended,
    keepLog: () => fs.appendFileSync(path.join(folder, `${name}.log`), gateway.run?.stderr ?? ""),
  });
  scope.defer(gateway.keepLog);
  return gateway.start();
}
