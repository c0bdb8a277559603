// Watches the memory and descriptors of the first gateway, over its last life.

import fs from "node:fs";

export function watchResources(scope, { gateways: [gateway] }) {
  let samples = [];
  function sample() {
    if (!gateway.run || gateway.run.child.exitCode !== null || gateway.run.child.signalCode) return;
    const { pid } = gateway;
    if (samples[0]?.pid !== pid) samples = [];
    try {
      const descriptors = fs.readdirSync(`/proc/${pid}/fd`).length;
      samples.push({ pid, at: performance.now(), megabytes: Math.round(gateway.residentMegabytes()), descriptors });
    } catch {
      // It is just ending, which the campaign reports.
    }
  }
  const timer = setInterval(sample, 250);
  scope.defer(() => clearInterval(timer));

  /** Compares the end with the peak of the first third. The slack is for pools and caches that fill late. */
  function judge() {
    sample();
    const [early, last] = [samples.slice(0, Math.ceil(samples.length / 3)), samples.at(-1)];
    console.log(`The first gateway, over the ${Math.round((last.at - early[0].at) / 1000)} s since it started:`);
    const isFlat = (name, slack) => {
      const peak = early.reduce((most, each) => Math.max(most, each[name]), 0);
      console.log(`  ${name}: ${peak} early, ${last[name]} at the end`);
      const flat = last[name] <= peak * 1.25 + slack;
      if (!flat) console.log(`VIOLATION, flat resources: ${name} grew from ${peak} to ${last[name]}`);
      return flat;
    };
    return [isFlat("megabytes", 48), isFlat("descriptors", 128)].every(Boolean);
  }
  return { judge };
}
