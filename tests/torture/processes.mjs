// Acts on processes by their ids.

import { execFile } from "node:child_process";
import fs from "node:fs";
import { promisify } from "node:util";

export function childrenOf(parent) {
  const isChild = (pid) => {
    try {
      return fs.readFileSync(`/proc/${pid}/status`, "utf8").includes(`\nPPid:\t${parent}\n`);
    } catch {
      return false;
    }
  };
  return fs.readdirSync("/proc").map(Number).filter(Boolean).filter(isChild);
}

/** A process that has ended is passed over. */
export function signal(pid, name) {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}

/** With 0, every write to a file fails. It runs as the process's owner, who needs no capability for it. */
export async function allowFileBytes(pid, size) {
  const { uid, gid } = fs.statSync(`/proc/${pid}`);
  await promisify(execFile)("prlimit", [`--pid=${pid}`, `--fsize=${size}:`], { uid, gid, cwd: "/" });
}
