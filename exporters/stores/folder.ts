import { randomUUID } from "node:crypto";
import { type FileHandle, link, mkdir, open, readdir, rm, rmdir, stat, unlink } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { LRUCache } from "lru-cache";
import type { ErrorCode } from "../../common/codes.js";
import { mapAhead } from "../../common/concurrency.js";
import { HandoffError, hasCode, messageOf } from "../../common/errors.js";
import { scratch } from "../../common/scratch.js";
import { assertKey, assertPrefix, conflictAt, isKeyName } from "./keys.js";
import type { ByteRange, Marker, Store, StoredKey } from "./store.js";

/** No key can hold a "+", so a half-written value is never listed or read. */
const STAGING = "+staging";
/** A staged file this old belongs to a dead process. Removing a live one only fails its write. */
const STAGED_MAX_AGE_MS = 60 * 60 * 1000;
/** A delete can remove a key's folder, once empty, between our making it and linking into it. */
const LINK_ATTEMPTS = 8;
const REMEMBERED_FOLDERS = 4096;
const STATS_IN_FLIGHT = 16;

/** One file per key. A value is synced under a staging name and then linked, since `link` never replaces. */
export class FolderStore implements Store {
  readonly location: string;
  /** Folders whose own names are known to be on the disk. */
  readonly #durable = new LRUCache<string, true>({ max: REMEMBERED_FOLDERS });
  #swept = false;
  #marker?: Marker;

  constructor(folder: string) {
    this.location = resolve(folder);
  }

  tie(marker: Marker): void {
    this.#marker = marker;
  }

  async create(key: string, bytes: Buffer): Promise<void> {
    const path = this.#pathOf(key);
    const staged = join(this.location, STAGING, randomUUID());
    try {
      const file = await this.#stage(key, staged);
      // Asked once the file is there, because the link then succeeds only in the folder that answered.
      await together(fill(file, bytes), this.#assertInPlace(key));
      const isNew = await this.#publish(staged, path);
      if (!isNew && !(await this.read(key))?.equals(bytes)) throw conflictAt(this.location, key);
      // Also when the key was there: its writer may have died before this step.
      await syncFolder(dirname(path));
    } catch (error) {
      if (hasCode(error, "ENOENT")) await this.#assertInPlace(key);
      throw this.#failure(`write ${key}`, error);
    } finally {
      await unlink(staged).catch(() => {});
    }
  }

  async read(key: string, range?: ByteRange): Promise<Buffer | undefined> {
    const path = this.#pathOf(key);
    let file: FileHandle | undefined;
    try {
      file = await open(path, "r");
      const stats = await file.stat();
      if (!stats.isFile()) return undefined;
      const offset = range?.offset ?? 0;
      const length = Math.max(0, Math.min(range?.length ?? stats.size, stats.size - offset));
      const bytes = scratch(Buffer.allocUnsafe(length));
      for (let filled = 0; filled < bytes.length; ) {
        const { bytesRead } = await file.read(bytes, filled, bytes.length - filled, offset + filled);
        if (bytesRead === 0) throw new Error("the file shrank while it was being read");
        filled += bytesRead;
      }
      return bytes;
    } catch (error) {
      return await this.#absent("read", key, error);
    } finally {
      await file?.close();
    }
  }

  async size(key: string): Promise<number | undefined> {
    const stats = await stat(this.#pathOf(key)).catch((error) => this.#absent("read", key, error));
    return stats?.isFile() ? stats.size : undefined;
  }

  async *list(prefix: string, after = ""): AsyncGenerator<StoredKey> {
    assertPrefix(prefix);
    const sized = async (key: string) => ({ key, size: await this.size(key) });
    for await (const { key, size } of mapAhead(this.#keys(prefix, after), STATS_IN_FLIGHT, sized)) {
      if (size !== undefined) yield { key, size };
    }
  }

  async delete(key: string): Promise<void> {
    const path = this.#pathOf(key);
    await this.#assertInPlace(key);
    await unlink(path).catch((error) => (hasCode(error, "EISDIR") ? undefined : this.#absent("delete", key, error)));
    // An empty folder would keep the name of a deleted tenant or workspace on the disk.
    for (let folder = dirname(path); folder !== this.location; folder = dirname(folder)) {
      try {
        await rmdir(folder);
      } catch {
        return;
      }
      this.#durable.delete(folder);
    }
  }

  async close(): Promise<void> {
    this.#durable.clear();
  }

  #pathOf(key: string): string {
    assertKey(key);
    return join(this.location, key);
  }

  /** Keys up to `after` cost one directory entry each: they are not sorted, entered or looked at. */
  async *#keys(prefix: string, after: string): AsyncGenerator<string> {
    const entries = await readdir(join(this.location, prefix), { withFileTypes: true }).catch((error) =>
      this.#absent("list", prefix, error),
    );
    const keys: string[] = [];
    for (const entry of entries ?? []) {
      // With its slash a folder sorts where its keys do.
      const key = prefix + entry.name + (entry.isDirectory() ? "/" : "");
      const follows = key > after || (entry.isDirectory() && after.startsWith(key));
      if (follows && isKeyName(entry.name)) keys.push(key);
    }
    for (const key of keys.sort()) {
      if (key.endsWith("/")) yield* this.#keys(key, after);
      else yield key;
    }
  }

  async #stage(key: string, staged: string): Promise<FileHandle> {
    if (!this.#swept) await this.#sweep(key, dirname(staged));
    return open(staged, "wx").catch(async (error) => {
      if (!hasCode(error, "ENOENT")) throw error;
      await this.#sweep(key, dirname(staged));
      return open(staged, "wx");
    });
  }

  /** Makes the staging folder, and clears what dead processes left in it. */
  async #sweep(key: string, staging: string): Promise<void> {
    if (this.#marker && key !== this.#marker.key) await this.#marker.assert();
    else if (await mkdir(this.location, { recursive: true, mode: 0o700 })) await syncFolder(dirname(this.location));
    await makeFolder(staging);
    this.#swept = true;
    for (const name of await readdir(staging)) {
      const stats = await stat(join(staging, name)).catch(() => undefined);
      if (stats && Date.now() - stats.mtimeMs > STAGED_MAX_AGE_MS) await rm(join(staging, name), { force: true });
    }
  }

  /** False if the name is taken. */
  async #publish(staged: string, path: string): Promise<boolean> {
    for (let attempt = 1; ; attempt++) {
      try {
        await this.#makeDurable(dirname(path));
        await link(staged, path);
        return true;
      } catch (error) {
        if (hasCode(error, "EEXIST") && (error as NodeJS.ErrnoException).syscall === "link") return false;
        if (!hasCode(error, "ENOENT") || attempt === LINK_ATTEMPTS) throw error;
        this.#durable.clear();
      }
    }
  }

  async #makeDurable(folder: string): Promise<void> {
    if (folder === this.location || this.#durable.has(folder)) return;
    await this.#makeDurable(dirname(folder));
    await makeFolder(folder);
    await syncFolder(dirname(folder));
    this.#durable.set(folder, true);
  }

  async #assertInPlace(key: string): Promise<void> {
    if (key !== this.#marker?.key) await this.#marker?.assert();
  }

  /** A store that is away has lost nothing, and must not be reported as damaged. */
  async #absent(action: string, key: string, error: unknown): Promise<undefined> {
    if (!hasCode(error, "ENOENT", "ENOTDIR")) throw this.#failure(`${action} ${key}`, error);
    await this.#assertInPlace(key);
    return undefined;
  }

  #failure(action: string, cause: unknown): HandoffError {
    if (cause instanceof HandoffError) return cause;
    const [code, fix]: [ErrorCode, string] = hasCode(cause, "ENOSPC", "EDQUOT")
      ? ["disk_full", "Free some space on that disk"]
      : ["store_unavailable", "Check that this user may write there, and that its file system has hard links"];
    const message = `cannot ${action} in the store at ${this.location}: ${messageOf(cause)}. ${fix}.`;
    return new HandoffError(code, message, { cause, details: { fix } });
  }
}

/** Writes, syncs and closes. */
async function fill(file: FileHandle, bytes: Buffer): Promise<void> {
  try {
    for (let written = 0; written < bytes.length; ) written += (await file.write(bytes, written)).bytesWritten;
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Waits for all of them before it throws, so that nothing is still writing when the caller cleans up. */
async function together(...steps: Promise<void>[]): Promise<void> {
  for (const step of await Promise.allSettled(steps)) if (step.status === "rejected") throw step.reason;
}

/** Never makes its parents, one of which is the store itself. */
async function makeFolder(path: string): Promise<void> {
  await mkdir(path).catch((error: unknown) => {
    if (!hasCode(error, "EEXIST")) throw error;
  });
}

async function syncFolder(path: string): Promise<void> {
  const folder = await open(path, "r");
  try {
    await folder.sync();
  } finally {
    await folder.close();
  }
}
