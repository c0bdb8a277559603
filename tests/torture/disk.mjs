// A disk for the SQLite ledger that can be made full. Programs reach `folder` only when they run under `wrapper`.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { until } from "../e2e/support/basics.mjs";
import { launch, launchIn } from "../e2e/support/semel.mjs";
import { allowFileBytes } from "./processes.mjs";

const roomySize = "50%";

/** The tmpfs is in the namespaces of the process `holder`, so it needs no rights and cannot outlast the run. */
function realDisk(folder, holder) {
  const wrapper = ["nsenter", `--target=${holder}`, "--user", "--mount", "--preserve-credentials"];
  const fromOutside = `/proc/${holder}/root${folder}`;
  const filler = path.join(fromOutside, "filler");

  async function resize(size) {
    const remount = ["mount", "--options-mode=ignore", "-o", `remount,size=${size}`, folder];
    const { code, stderr } = await launch([...wrapper, ...remount]).ended;
    assert.equal(code, 0, stderr);
  }

  async function fillDuring(gateway, wait) {
    // It shrinks first, so that there is little to fill. The margin is for what the gateway writes meanwhile.
    const { blocks, bfree, bsize } = fs.statfsSync(fromOutside);
    await resize((blocks - bfree) * bsize + (64 << 20));
    const { stderr } = await launch(["dd", "if=/dev/zero", `of=${filler}`, "bs=1M"], { env: { LC_ALL: "C" } }).ended;
    assert.match(stderr, /No space left/);
    await wait();
    fs.rmSync(filler);
    await resize(roomySize);
  }
  return { folder, wrapper, fillDuring, faultName: "disk full" };
}

function imitatedDisk(folder) {
  async function fillDuring({ pid }, wait) {
    await allowFileBytes(pid, 0);
    await wait();
    await allowFileBytes(pid, "unlimited");
  }
  return { folder, wrapper: [], fillDuring, faultName: "gateway cannot write" };
}

export async function makeDisk(scope, parent) {
  const folder = path.join(fs.realpathSync(parent), "disk");
  fs.mkdirSync(folder);
  const hold = `mount -t tmpfs -o size=${roomySize} ledger "$0" && echo mounted && exec cat`;
  const holder = launchIn(scope, ["unshare", "--map-root-user", "--mount", "sh", "-c", hold, folder]);
  await until(() => holder.stdout || holder.code !== undefined);
  if (holder.stdout) return realDisk(folder, holder.child.pid);
  console.log(`A limit on the size of files stands in for a full disk (${holder.stderr.trim()}).`);
  return imitatedDisk(folder);
}
