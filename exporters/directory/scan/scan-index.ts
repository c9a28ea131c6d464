import fs, { type Stats } from "node:fs";
import { joinPath } from "../../format/names.js";
import type { TreeRef } from "../../format/tree.js";
import type { ScopeOptions, View } from "../ignore/path-filter.js";
import type { Listing } from "./listing.js";
import { changedFolders, type Look, type Sweep } from "./sweep.js";

/** What `statfs` calls ext4, XFS, Btrfs, tmpfs and overlayfs. Others may cache a folder's times, or not keep them. */
const CTIME_SHOWS_NAMES = new Set([0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630]);

/** A folder whose tree follows from the patterns and from what lies in it, and from nothing elsewhere. */
export interface Indexed {
  look: Look;
  view: View["kind"];
  ref: TreeRef;
  /** Its node. Absent if it is empty. */
  bytes?: Buffer;
  /** Those directly in it. */
  files: number;
  subfolders: Indexed[];
}

/** What the survey saw of a folder that may be indexed. */
export interface Candidate {
  path: string;
  /** From before it was listed, and already past the clock's tick. */
  stats: Stats;
  view: View["kind"];
  files: number;
  subfolders: string[];
}

let looksMade = 0;

/**
 * Remembers the folders of the last scan, so that the next need only compare their stamps with the disk, and builds
 * nothing where they agree. Every entry is still looked at by every scan.
 */
export class ScanIndex {
  readonly #share?: (sweep: Sweep) => void;
  #folders = new Map<string, Indexed>();
  #scope = "";

  constructor(share?: (sweep: Sweep) => void) {
    this.#share = share;
  }

  /** Begins a scan. `mapped` files count as changed. */
  async sweep(root: string, { exclude, omit }: ScopeOptions, mapped: Iterable<string> = []): Promise<Reuse> {
    const scope = JSON.stringify([root, exclude, omit]);
    const unchanged = scope === this.#scope ? this.#folders : new Map<string, Indexed>();
    const next = new Map<string, Indexed>();
    this.#scope = scope;
    this.#folders = next;
    const looks = Array.from(unchanged.values(), ({ look }) => look);
    for (const path of [...(await changedFolders(root, looks, this.#share)), ...mapped]) {
      for (let end = path.length; end > 0; end = path.lastIndexOf("/", end - 1)) unchanged.delete(path.slice(0, end));
      unchanged.delete("");
    }
    return new Reuse(unchanged, next, trustedDevice(root));
  }
}

/** Hands one survey the folders that have not changed, and collects those that the next may use. */
export class Reuse {
  constructor(
    private readonly unchanged: ReadonlyMap<string, Indexed>,
    private readonly next: Map<string, Indexed>,
    private readonly trustedDevice: number | undefined,
  ) {}

  /** The folder and then every folder below it, if nothing in any of them has changed. */
  take(path: string, view: View): [Indexed, ...Indexed[]] | undefined {
    const top = this.unchanged.get(path);
    if (top?.view !== view.kind) return undefined;
    const all: [Indexed, ...Indexed[]] = [top];
    for (const folder of all) {
      this.next.set(folder.look.path, folder);
      for (const subfolder of folder.subfolders) all.push(subfolder);
    }
    return all;
  }

  /** `listing` must vouch for every entry. A folder is left out unless all of its subfolders are in. */
  add({ path, stats, view, files, ...candidate }: Candidate, ref: TreeRef, listing?: Listing): void {
    const subfolders = candidate.subfolders.map((name) => this.next.get(joinPath(path, name)));
    if (!subfolders.every((subfolder) => subfolder !== undefined)) return;
    const { names = "", stamps = new Float64Array(), bytes } = listing ?? {};
    const { mode, dev, ino, mtimeMs, ctimeMs } = stats;
    const own = { mode, dev, ino, mtimeMs, ctimeMs };
    const look = { id: looksMade++, path, names, stamps, own, ctimeShowsNames: dev === this.trustedDevice };
    this.next.set(path, { look, view, ref, bytes, files, subfolders });
  }
}

function trustedDevice(root: string): number | undefined {
  try {
    const isKnown = process.platform === "linux" && CTIME_SHOWS_NAMES.has(fs.statfsSync(root).type);
    return isKnown ? fs.statSync(root).dev : undefined;
  } catch {
    // Node has `statfs` only from 18.15, and a missing root is the survey's to report.
    return undefined;
  }
}
