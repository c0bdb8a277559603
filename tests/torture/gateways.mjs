// Starts a gateway for the campaign.

import fs from "node:fs";
import path from "node:path";

import { freePort } from "../e2e/support/basics.mjs";
import { program, startGateway } from "../e2e/support/semel.mjs";
import { plants } from "./settings.mjs";

/**
 * The gateway keeps its port across restarts, and its logs in the run's folder. `settings` gives the file for an
 * edition. `wrapper` is a command that becomes the program which follows it, as prlimit does.
 */
export async function addGateway(scope, { folder, seconds, plant }, plan) {
  const { name = "gateway", upstream, ledger, clock, wrapper = [] } = plan;
  // It grows with the run, since the well-behaved callers' records have to fit beside the hostile caller's.
  const bound = `max_ledger_size = "${Math.ceil(200 + 5 * seconds)}MB"`;
  const settings = (edition) => [bound, plants[plant] ?? "", plan.settings(edition)].join("\n");
  const gateway = await startGateway(scope, settings(0), { upstream, ledger, clock, wrapper, port: await freePort() });
  const keepLog = () => fs.appendFileSync(path.join(folder, `${name}.log`), gateway.run?.stderr ?? "");
  scope.defer(keepLog);
  return Object.assign(gateway, { name, settings, clock, keepLog, program: [...wrapper, program] });
}
