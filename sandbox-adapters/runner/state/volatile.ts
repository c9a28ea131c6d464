import { lstatSync, mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { HandoffError, hasCode } from "../../../common/errors.js";
import { sha256 } from "../../../exporters/format/digest.js";
import type { RunnerConfig } from "../config.js";

type Whose = Pick<RunnerConfig, "state" | "volatile">;

/** Best first. No variable chooses among them, because every runner of a sandbox must pick the same one. */
const PLACES = ["/dev/shm", "/tmp"];

/** Where a sandbox keeps what a disk rollback must not bring back. The folder itself may not exist. */
export function volatileFolder(config: Whose): string {
  if (config.volatile) return config.volatile;
  for (const place of PLACES) {
    const own = join(place, `handoff-${process.getuid?.()}`);
    if (makePrivate(own)) return join(own, sha256(config.state).slice(0, 24));
  }
  throw new HandoffError("environment_invalid", `the runner needs a writable ${PLACES.join(" or ")}`);
}

/** Makes it again if a restart or a tidy-up took it. */
export function ensureVolatile(config: Whose): string {
  const folder = volatileFolder(config);
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
  } catch (error) {
    // Another runner found it empty and removed it in the middle of this call. The lock tries again.
    if (!hasCode(error, "ENOENT")) throw error;
  }
  return folder;
}

/** The folder to hide from actions: it holds every sandbox's ticket. */
export function volatileRoot(config: Whose): string {
  return config.volatile ?? dirname(volatileFolder(config));
}

function makePrivate(folder: string): boolean {
  let stats = lstatSync(folder, { throwIfNoEntry: false });
  if (!stats) {
    try {
      mkdirSync(folder, { mode: 0o700 });
    } catch (error) {
      if (!hasCode(error, "EEXIST")) return false;
    }
    stats = lstatSync(folder);
  }
  // The place is shared, so another user may have taken the name first.
  return stats.isDirectory() && stats.uid === process.getuid?.() && (stats.mode & 0o077) === 0;
}
