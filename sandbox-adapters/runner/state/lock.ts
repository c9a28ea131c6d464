import { randomBytes } from "node:crypto";
import { mkdirSync, readdirSync, renameSync, rmdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { hasCode } from "../../../common/errors.js";
import { isAlive, ownIdentity } from "../system/processes.js";

const POLL_MS = 5;

/**
 * Excludes other processes and this one's other tasks, and survives its holder's death.
 *
 * The lock is a folder with one entry, named after its holder. A rename takes it, and succeeds only onto nothing or
 * onto an empty folder. Removing a dead holder's entry by its unique name can never free a live holder's lock.
 */
export class Lock {
  readonly #folder: () => string;
  #queue: Promise<unknown> = Promise.resolve();

  /** `folder` makes sure that the folder holding the lock exists, and names it. */
  constructor(folder: () => string) {
    this.#folder = folder;
  }

  hold<T>(work: () => T | Promise<T>): Promise<T> {
    const result = this.#queue.then(async () => {
      const holder = `${ownIdentity()}.${randomBytes(6).toString("hex")}`;
      let lock = this.#take(holder);
      while (!lock) {
        await delay(POLL_MS);
        lock = this.#take(holder);
      }
      try {
        return await work();
      } finally {
        removeIfEmpty(join(lock, holder));
        removeIfEmpty(lock);
      }
    });
    this.#queue = result.catch(() => {});
    return result;
  }

  /** Settles once the work that is queued in this process is done. */
  async drained(): Promise<void> {
    await this.#queue;
  }

  #take(holder: string): string | undefined {
    const lock = join(this.#folder(), "lock");
    const staged = `${lock}.${holder}`;
    try {
      mkdirSync(staged, { mode: 0o700 });
      mkdirSync(join(staged, holder));
      renameSync(staged, lock);
      return lock;
    } catch (error) {
      rmSync(staged, { recursive: true, force: true });
      if (!hasCode(error, "ENOTEMPTY", "EEXIST", "ENOENT")) throw error;
    }
    for (const name of namesIn(lock)) {
      if (!isAlive(name.split(".")[0] as string)) removeIfEmpty(join(lock, name));
    }
    return undefined;
  }
}

export function removeIfEmpty(folder: string): void {
  try {
    rmdirSync(folder);
  } catch (error) {
    if (!hasCode(error, "ENOENT", "ENOTEMPTY", "EEXIST")) throw error;
  }
}

/** A folder that does not exist has no names. */
export function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch (error) {
    if (hasCode(error, "ENOENT")) return [];
    throw error;
  }
}
