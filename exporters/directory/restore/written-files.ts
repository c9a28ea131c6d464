import { fstatSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import type { Digest } from "../../format/digest.js";
import { CHUNK_BYTES } from "../../format/limits.js";
import { baseName, parentOf } from "../parents.js";
import { exactStampOf, isPast, modeOf, mtimeOf, TICK_MS } from "../scan/stamps.js";
import type { Known, StatCache } from "../scan/stat-cache.js";
import type { FileStep } from "./steps.js";

/** Hashing this much again takes longer than waiting out a tick. */
const WORTH_WAITING_BYTES = 8 * CHUNK_BYTES;

/**
 * Tells the stat cache about the files that a batch wrote, so the next scan need not hash them.
 *
 * Their stamps are too recent for the scan's rule, so two facts stand in for it. Only a file restored to an old mtime
 * counts: a write during the batch would have moved that. And only if the clock has left the tick of its ctime by
 * the end of the batch: any write after the batch moves the ctime.
 */
export class WrittenFiles {
  readonly #cache: StatCache;
  readonly #written: (Known & { folder: string })[] = [];
  #latestCtimeMs = 0;

  constructor(cache: StatCache) {
    this.#cache = cache;
  }

  /** Call with the file still open, after it has its name: renaming moves the ctime. */
  note(fd: number, { path, size, digest, chunks }: FileStep & { chunks?: Digest[] }): void {
    const stats = fstatSync(fd, { bigint: true });
    const stamp = exactStampOf(stats);
    const [, sizeOnDisk, , mtimeMs, ctimeMs] = stamp;
    this.#latestCtimeMs = ctimeMs;
    if (sizeOnDisk !== size || !isPast(mtimeMs, Math.min(ctimeMs, Date.now()))) return;
    this.#written.push({
      folder: parentOf(path),
      entry: { type: "file", name: baseName(path), mtime: mtimeOf(stats), mode: modeOf(stats), size, digest, chunks },
      stamp,
    });
  }

  async commit(): Promise<void> {
    const recent = this.#written.filter((file) => !this.#isSafe(file));
    const recentBytes = recent.reduce((sum, { stamp: [, size] }) => sum + size, 0);
    if (recentBytes >= WORTH_WAITING_BYTES) await setTimeout(TICK_MS + 2);
    const byFolder = new Map<string, Known[]>();
    for (const file of this.#written) {
      if (!this.#isSafe(file)) continue;
      const siblings = byFolder.get(file.folder);
      if (siblings) siblings.push(file);
      else byFolder.set(file.folder, [file]);
    }
    for (const [folder, files] of byFolder) this.#cache.addWritten(folder, files);
  }

  // A later file's ctime shows the file system's own clock, which is more exact than allowing for a whole tick.
  #isSafe({ stamp }: Known): boolean {
    const [, , , , ctimeMs] = stamp;
    return ctimeMs < this.#latestCtimeMs || isPast(ctimeMs, Date.now());
  }
}
