import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { appendFile, mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { hasCode } from "../../../common/errors.js";
import { MIB } from "../../format/limits.js";
import type { Entry } from "../../format/tree.js";
import { decodeListings, encodeListings, type Listing, weightOf } from "./listing.js";
import { type Stamp, stampAt } from "./stamps.js";

/** An entry, and a stamp that vouches for it for as long as the disk shows the same one. */
export interface Known {
  entry: Entry;
  stamp: Stamp;
}

interface Remembered {
  /** A whole listing, then whatever restores wrote since. */
  listings: Listing[];
  /** The last scan that came by. */
  seenBy: number;
}

/** A folder outlives a few scans that exclude it, because scans of one tree differ in scope. */
const SCANS_REMEMBERED = 4;
/** The file is rewritten once a third of it, and this much more, is out of date. */
const SLACK_BYTES = MIB / 4;

/** Remembers what scans and restores hashed. Losing it, or any part of it, costs only time. */
export class StatCache {
  readonly #folders = new Map<string, Remembered>();
  #unsaved = new Set<Listing>();
  #scans = 0;
  #file?: string;
  #unread = false;
  #fileBytes = 0;
  #damaged = false;

  /** A missing or damaged file is an empty cache. It is read on first use, so a restore never pays for its size. */
  static async load(file: string): Promise<StatCache> {
    const cache = new StatCache();
    cache.#file = file;
    cache.#unread = true;
    return cache;
  }

  /** Writes only what changed. A full or read-only disk is no error. */
  async save(file: string): Promise<void> {
    if (file !== this.#file) this.#read();
    const rewrite = file !== this.#file || this.#damaged || this.#isBloated();
    if (!rewrite && this.#unsaved.size === 0) return;
    const listings = rewrite ? this.#pruned() : [...this.#unsaved];
    this.#unsaved = new Set();
    this.#file = file;
    this.#fileBytes = listings.reduce((sum, listing) => sum + weightOf(listing), rewrite ? 0 : this.#fileBytes);
    this.#damaged = false;
    const staged = `${file}.${randomUUID()}`;
    try {
      await mkdir(dirname(file), { recursive: true });
      if (rewrite) {
        await writeFile(staged, encodeListings(listings), { mode: 0o600 });
        await rename(staged, file);
      } else {
        for (const segment of encodeListings(listings)) await appendFile(file, segment, { mode: 0o600 });
      }
    } catch (error) {
      this.#damaged = true;
      await rm(staged, { force: true }).catch(() => {});
      if (!hasCode(error, "ENOSPC", "EDQUOT", "EROFS", "EACCES")) throw error;
    }
  }

  beginScan(): void {
    this.#read();
    this.#scans++;
  }

  /** What the last scan saw in a folder. Asking keeps the folder remembered. */
  visit(path: string): Listing | undefined {
    const remembered = this.#folders.get(path);
    if (remembered) remembered.seenBy = this.#scans;
    return remembered?.listings[0];
  }

  /** Everything remembered in a folder, by name. */
  known(path: string): Map<string, Known> {
    this.#read();
    const known = new Map<string, Known>();
    for (const { bytes, stamps } of this.#folders.get(path)?.listings ?? []) {
      const { entries }: { entries: Entry[] } = JSON.parse(bytes.toString());
      for (const [index, entry] of entries.entries()) known.set(entry.name, { entry, stamp: stampAt(stamps, index) });
    }
    return known;
  }

  remember(listing: Listing): void {
    this.#place(listing);
    this.#unsaved.add(listing);
  }

  /** Remembers some of a folder's entries, as a restore writes them. */
  addWritten(path: string, written: readonly Known[]): void {
    const entries = written.map(({ entry }) => entry);
    const stamps = Float64Array.from(written.flatMap(({ stamp }) => stamp));
    this.remember({ path, names: "", stamps, bytes: Buffer.from(JSON.stringify({ entries })) });
  }

  #place(listing: Listing): void {
    const remembered = this.#folders.get(listing.path);
    if (remembered && !listing.whole) {
      remembered.listings.push(listing);
      return;
    }
    for (const replaced of remembered?.listings ?? []) this.#unsaved.delete(replaced);
    this.#folders.set(listing.path, { listings: [listing], seenBy: this.#scans });
  }

  #read(): void {
    if (!this.#unread) return;
    this.#unread = false;
    let content = Buffer.alloc(0);
    try {
      content = readFileSync(this.#file as string);
    } catch {
      // As good as empty.
    }
    const { listings, damaged } = decodeListings(content);
    this.#folders.clear();
    for (const listing of [...listings, ...this.#unsaved]) this.#place(listing);
    this.#fileBytes = content.length;
    this.#damaged ||= damaged;
  }

  #isLive({ seenBy }: Remembered): boolean {
    return this.#scans === 0 || seenBy > Math.max(0, this.#scans - SCANS_REMEMBERED);
  }

  #isBloated(): boolean {
    if (this.#scans === 0 || this.#unsaved.size === 0) return false;
    let needed = 0;
    for (const remembered of this.#folders.values()) {
      if (this.#isLive(remembered)) for (const listing of remembered.listings) needed += weightOf(listing);
    }
    let appended = this.#fileBytes;
    for (const listing of this.#unsaved) appended += weightOf(listing);
    return appended > 1.5 * needed + SLACK_BYTES;
  }

  #pruned(): Listing[] {
    this.#read();
    for (const [path, remembered] of this.#folders) if (!this.#isLive(remembered)) this.#folders.delete(path);
    return [...this.#folders.values()].flatMap(({ listings }) => listings);
  }
}
