import { closeSync, fstatSync } from "node:fs";
import { hasCode } from "../../common/errors.js";
import { discard, scratch } from "../../common/scratch.js";
import { type Digest, sha256 } from "../format/digest.js";
import { BLOCK_BYTES, CHUNK_BYTES } from "../format/limits.js";
import { diskPath, joinPath, parsePath } from "../format/names.js";
import { PackBuilder } from "../format/pack.js";
import type { Want } from "../format/wants.js";
import {
  isAbsent,
  isDenied,
  isNotAFile,
  listNames,
  lstatIfPresent,
  openToRead,
  readInto,
  TO_LIST,
  unreadable,
} from "./disk.js";
import { Pacer } from "./pacer.js";
import { baseName, Parents, parentOf } from "./parents.js";
import { sameStamps, stampOf } from "./scan/stamps.js";
import type { Known, StatCache } from "./scan/stat-cache.js";

/** Packs are built side by side, so another call may give back the owner bits that this one found in place. */
const BORROW_ATTEMPTS = 5;

type Builder = Pick<PackBuilder, "add" | "finish">;

export interface PackOptions {
  /** Look anywhere in the folder for what is not at its path. */
  search?: boolean;
  /** Spares hashing the chunks of a large file that is as the last scan left it. */
  cache?: StatCache;
  /** Never change a mode, even for a moment. A want that cannot be read throws `unreadable`. */
  untouched?: boolean;
  /** A pack under way to add to. It is finished here. */
  builder?: Builder;
}

/** Packs the wanted bytes from a folder. `missing` are the digests that no place held. Writes nothing to the disk. */
export async function packObjects(
  root: string,
  wants: readonly Want[],
  options: PackOptions = {},
): Promise<{ pack: Buffer; missing: Digest[] }> {
  const { builder = new PackBuilder(), search = false } = options;
  const collector = new Collector(root, wants, builder, options);
  try {
    await collector.takeFromPaths(wants, search);
    if (search) await collector.search();
  } finally {
    collector.close();
  }
  const pack = await builder.finish();
  collector.blocks.forEach(discard);
  return { pack, missing: collector.missing };
}

class Collector {
  /** What it read that is a block by itself, and so is in use until the pack is finished. */
  readonly blocks: Buffer[] = [];
  readonly #root: string;
  readonly #builder: Builder;
  readonly #cache?: StatCache;
  readonly #untouched: boolean;
  readonly #parents: Parents;
  readonly #lacking: Map<Digest, Want>;
  readonly #known = new Map<string, Map<string, Known>>();
  readonly #pacer = new Pacer();

  constructor(root: string, wants: readonly Want[], builder: Builder, { cache, untouched = false }: PackOptions) {
    this.#root = root;
    this.#builder = builder;
    this.#cache = cache;
    this.#untouched = untouched;
    this.#parents = new Parents(root, untouched ? 0 : TO_LIST);
    this.#lacking = new Map(wants.filter(({ size }) => size > 0).map((want) => [want.digest, want]));
  }

  get missing(): Digest[] {
    return [...this.#lacking.keys()];
  }

  close(): void {
    this.#parents.close();
  }

  async takeFromPaths(wants: readonly Want[], willSearch: boolean): Promise<void> {
    for (const { path, digest, offset, size } of wants) {
      if (this.#pacer.due) await this.#pacer.rest();
      for (let attempt = 1; this.#lacking.has(digest) && attempt <= BORROW_ATTEMPTS; attempt++) {
        try {
          this.#take(parsePath(path), offset, size);
          break;
        } catch (error) {
          if (!isDenied(error)) throw error;
          if (this.#untouched && !willSearch) throw unreadable(path, error);
          this.#parents.close();
        }
      }
    }
  }

  /** Tries each want's own offset first: that finds a renamed file without reading all of it for every pack. */
  async search(): Promise<void> {
    for (const anyOffset of [false, true]) {
      if (this.#lacking.size === 0) return;
      const placeOf = (offset: number, size: number): string => (anyOffset ? `${size}` : `${offset} ${size}`);
      const places = new Set([...this.#lacking.values()].map(({ offset, size }) => placeOf(offset, size)));
      for await (const file of this.#files()) {
        for (let offset = 0; offset < file.size; offset += CHUNK_BYTES) {
          const size = Math.min(CHUNK_BYTES, file.size - offset);
          if (!places.has(placeOf(offset, size))) continue;
          ifInReach(() => this.#take(file.path, offset, size));
          if (this.#lacking.size === 0) return;
          if (this.#pacer.due) await this.#pacer.rest();
        }
      }
    }
  }

  async *#files(): AsyncGenerator<{ path: string; size: number }> {
    const folders = [""];
    const list = (folder: string): string[] =>
      this.#parents.reach(joinPath(folder, "*")) ? listNames(diskPath(this.#root, folder)) : [];
    while (folders.length > 0) {
      const folder = folders.pop() as string;
      for (const name of ifInReach(() => list(folder)) ?? []) {
        if (this.#pacer.due) await this.#pacer.rest();
        const path = joinPath(folder, name);
        const stats = ifInReach(() => lstatIfPresent(diskPath(this.#root, path)));
        if (stats?.isDirectory()) folders.push(path);
        else if (stats?.isFile()) yield { path, size: stats.size };
      }
    }
  }

  /** Packs the bytes at one place if they are something that is lacking. */
  #take(path: string, offset: number, size: number): void {
    if (size > CHUNK_BYTES || !this.#parents.reach(path)) return;
    let fd: number;
    try {
      fd = openToRead(diskPath(this.#root, path), this.#untouched);
    } catch (error) {
      if (isAbsent(error) || isNotAFile(error)) return;
      throw error;
    }
    try {
      const bytes = readInto(Buffer.allocUnsafe(size), fd, offset);
      const digest = (bytes.length === CHUNK_BYTES && this.#cachedChunk(path, fd, offset)) || sha256(bytes);
      if (!this.#lacking.delete(digest)) return;
      this.#builder.add(digest, bytes);
      if (bytes.length >= BLOCK_BYTES) this.blocks.push(scratch(bytes));
    } catch (error) {
      // A folder or a pipe took the file's place.
      if (!hasCode(error, "EISDIR", "ESPIPE")) throw error;
    } finally {
      closeSync(fd);
    }
  }

  // Asked after the read, so that a write during it shows in the stamp.
  #cachedChunk(path: string, fd: number, offset: number): Digest | undefined {
    const folder = parentOf(path);
    if (this.#cache && !this.#known.has(folder)) this.#known.set(folder, this.#cache.known(folder));
    const known = this.#known.get(folder)?.get(baseName(path));
    if (known?.entry.type !== "file" || !sameStamps(known.stamp, stampOf(fstatSync(fd)))) return undefined;
    return known.entry.chunks?.[offset / CHUNK_BYTES];
  }
}

/** A search passes over what it cannot open, since the bytes may be elsewhere too. */
function ifInReach<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (isAbsent(error) || isDenied(error) || hasCode(error, "ENAMETOOLONG")) return undefined;
    throw error;
  }
}
