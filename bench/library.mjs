import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

import { build, compare, report, root } from "./rig.mjs";

/**
 * Debian has no folly, so it comes from conda-forge.
 * @returns {string | undefined} the peer's program, unless it cannot be had
 */
function buildFolly() {
  const prefix = path.join(root, "build", "folly");
  const create = ["create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", "folly"];
  if (!fs.existsSync(path.join(prefix, "include", "folly")) && spawnSync("micromamba", create).status !== 0)
    return undefined;
  const program = path.join(build, "bench_folly");
  const flags = ["-std=c++20", "-O2", "-DNDEBUG", "-DGLOG_USE_GLOG_EXPORT", "-isystem", `${prefix}/include`];
  const libraries = [`-L${prefix}/lib`, `-Wl,-rpath,${prefix}/lib`, "-lfolly", "-lglog", "-lfmt"];
  execFileSync("g++", [...flags, path.join(root, "bench", "peers", "folly_bucket.cpp"), "-o", program, ...libraries]);
  return program;
}

/**
 * @param {string} program
 * @param {(string | number)[]} values
 * @returns {{ ns: number, bytesPerKey: number, admitted: number }}
 */
function run(program, values) {
  return JSON.parse(execFileSync("taskset", ["-c", "0", program, ...values.map(String)], { encoding: "utf8" }));
}

/** Each case gives keys, quota and window in milliseconds. */
const cases = [
  { name: "10,000 keys, a limit of 10, admitting", values: [10_000, 10, 1], admits: true },
  { name: "1,000 keys, a limit of 100, admitting", values: [1_000, 100, 1], admits: true },
  { name: "1,000 keys, a limit of 1,000, admitting", values: [1_000, 1_000, 10], admits: true },
  { name: "1,000 keys, a limit of 10,000, admitting", values: [1_000, 10_000, 100], admits: true },
  { name: "1,000 keys, a limit of 100, refusing", values: [1_000, 100, 60_000], admits: false },
  { name: "1,000,000 keys, a limit of 100, admitting", values: [1_000_000, 100, 3_600_000], admits: true, gcraGoal: 3 },
];

export async function library() {
  const ours = path.join(build, "bench_limiter");
  const { bytesPerKey } = run(ours, [...cases[5].values, "gcra"]);
  report("Library, gcra: memory at 1,000,000 keys", `${bytesPerKey.toFixed(1)} bytes a key`, "64", bytesPerKey <= 64);

  const folly = buildFolly();
  if (!folly) return console.log("Skipped the comparisons with folly: they need micromamba and conda-forge.");
  for (const { name, values, admits, gcraGoal = 1.5 } of cases) {
    /** @type {(program: string, ...more: string[]) => number} */
    const perSecond = (program, ...more) => {
      const { ns, admitted } = run(program, [...values, ...more]);
      if (admits ? admitted < 0.99 : admitted > 0.1) throw new Error(`${program} admitted ${admitted} of "${name}"`);
      return 1e9 / ns;
    };
    await compare(
      `Library, gcra, ${name} / folly`,
      gcraGoal,
      () => perSecond(ours, "gcra"),
      () => perSecond(folly),
    );
    await compare(
      `Library, sliding, ${name} / folly`,
      1.3,
      () => perSecond(ours, "sliding"),
      () => perSecond(folly),
    );
  }
}
