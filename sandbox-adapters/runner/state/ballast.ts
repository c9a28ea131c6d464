import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { MIB } from "../../../exporters/format/limits.js";

const MAX_BALLAST_BYTES = 32 * MIB;
/** Hundreds of sandboxes may share a disk with this much free, so each reserves only what a seal needs. */
const ROOMY_BYTES = 8192 * MIB;
const LOW_BYTES = 64 * MIB;

/** Disk space that is set aside before an action, and given back if the action leaves the disk full. */
export class Ballast {
  readonly #folder: string;
  readonly #file: string;

  constructor(folder: string) {
    this.#folder = folder;
    this.#file = join(folder, "ballast");
  }

  get diskIsLow(): boolean {
    return this.#freeBytes() < LOW_BYTES;
  }

  /** Takes what it can get: a full disk must still run the command that cleans it. */
  reserve(): void {
    if (fs.existsSync(this.#file)) return;
    const free = this.#freeBytes();
    const bytes = free >= ROOMY_BYTES ? MIB : Math.floor(Math.min(MAX_BALLAST_BYTES, free / 4));
    // Random, because a compressing file system stores zeros in no space.
    const block = randomBytes(Math.min(MIB, bytes));
    try {
      for (let left = bytes; left > 0; left -= block.length) fs.appendFileSync(this.#file, block.subarray(0, left));
    } catch {
      this.release();
    }
  }

  releaseIfLow(): void {
    if (this.diskIsLow) this.release();
  }

  release(): void {
    fs.rmSync(this.#file, { force: true });
  }

  #freeBytes(): number {
    try {
      const { bavail, bsize } = fs.statfsSync(this.#folder);
      return bavail * bsize;
    } catch {
      // Node has `statfs` only from 18.15. A write that fails releases the ballast all the same.
      return ROOMY_BYTES - 1;
    }
  }
}
