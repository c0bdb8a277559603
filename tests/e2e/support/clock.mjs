// A wall clock that can be stepped, for processes that start with its `env`. Their monotonic clock is left alone.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { makeFolder } from "./basics.mjs";

export function makeClock(scope) {
  const folder = makeFolder(scope);
  const file = path.join(folder, "offset");
  // PostgreSQL may run as another user.
  fs.chmodSync(folder, 0o755);

  /** The file is replaced whole, since it is read at every look at the clock. */
  function set(hours) {
    fs.writeFileSync(`${file}.new`, `${hours < 0 ? "" : "+"}${hours * 3600}\n`);
    fs.chmodSync(`${file}.new`, 0o644);
    fs.renameSync(`${file}.new`, file);
  }
  set(0);

  return {
    env: {
      // The loader itself fills in $LIB.
      LD_PRELOAD: "/usr/$LIB/faketime/libfaketimeMT.so.1",
      FAKETIME_TIMESTAMP_FILE: file,
      FAKETIME_NO_CACHE: "1",
      FAKETIME_DONT_FAKE_MONOTONIC: "1",
      FAKETIME_FORCE_MONOTONIC_FIX: "0",
      NO_FAKE_STAT: "1",
    },
    /** The loader only warns of a missing library, and every step would then be for nothing. */
    adopt(pid) {
      assert.match(fs.readFileSync(`/proc/${pid}/maps`, "utf8"), /libfaketime/, "libfaketime is not installed");
      // The library leaves these behind when its process is killed.
      for (const name of [`faketime_shm_${pid}`, `sem.faketime_sem_${pid}`])
        scope.defer(() => fs.rmSync(path.join("/dev/shm", name), { force: true }));
    },
    set,
    async stepFor(hours, durationMs) {
      set(hours);
      await sleep(durationMs);
      set(0);
    },
  };
}
