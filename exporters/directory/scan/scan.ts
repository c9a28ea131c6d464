import { type Stats, statSync } from "node:fs";
import { HandoffError } from "../../../common/errors.js";
import type { Digest } from "../../format/digest.js";
import { MAX_TREE_BYTES } from "../../format/limits.js";
import { joinPath } from "../../format/names.js";
import { EMPTY_TREE, type Entry, encodeNode, type TreeRef } from "../../format/tree.js";
import { TreeReader } from "../../format/tree-reader.js";
import { isAbsent, isDenied, unreadable } from "../disk.js";
import { type Filter, PathFilter, type ScopeOptions } from "../ignore/path-filter.js";
import { Pacer } from "../pacer.js";
import { isFileMode, Reshaped, readEntry } from "./read-entry.js";
import type { ScanIndex } from "./scan-index.js";
import { mappedStamp, STAMP_WIDTH, sameStamps, stampAt } from "./stamps.js";
import { StatCache } from "./stat-cache.js";
import { inFolder, type Scanning, type Skipped, type Surveyed, survey } from "./survey.js";

const MAX_SURVEYS = 3;

export interface Scan {
  tree: TreeRef;
  /** Every node of the tree but the empty one. */
  nodes: Map<Digest, Buffer>;
  skipped: Skipped[];
}

/** Files whose digests are known, out of all that were found. */
export interface ScanProgress {
  files: number;
  bytes: number;
  totalFiles: number;
  totalBytes: number;
}

export interface ScanOptions extends ScopeOptions {
  cache?: StatCache;
  /** For a process that scans one folder again and again. Unused with `gitignore`, `filter` or `onFolder`. */
  index?: ScanIndex;
  /** Decides what the scan sees, in place of the patterns. */
  filter?: Filter;
  /** Called for each folder that is listed, with the names in it that the scan keeps. */
  onFolder?: Scanning["onFolder"];
  /** Files that a process has mapped for writing. They are read by this scan and the next, whatever their stamps. */
  mapped?: ReadonlySet<string>;
  /** Lists an entry that is over a limit as skipped, instead of throwing. */
  partial?: boolean;
  /** Called once everything is listed, then for each file read and each chunk of a large one, and at the end. */
  onProgress?: (progress: ScanProgress) => void;
}

/** Records a folder as a tree. Throws `limit_exceeded`, `unreadable`, `tree_changing` or `folder_missing`. */
export async function scanDirectory(root: string, options: ScanOptions = {}): Promise<Scan> {
  const { cache = new StatCache(), untouched = false, onProgress } = options;
  const scope = options.filter ?? new PathFilter(root, options);
  cache.beginScan();
  const index = options.gitignore || options.filter || options.onFolder ? undefined : options.index;
  let reuse = await index?.sweep(root, options, options.mapped);
  let ceiling = options.partial ? MAX_TREE_BYTES : undefined;
  for (let surveys = 1; ; ) {
    const found = { entries: 0, files: 0, bytes: 0 };
    const done = { files: 0, bytes: 0 };
    const nodes = new Map<Digest, Buffer>();
    const scanning: Scanning = {
      root,
      untouched,
      scope,
      cache,
      reuse,
      pacer: new Pacer(),
      nodes,
      skipped: [],
      ceiling,
      found,
      done,
      onFolder: options.onFolder,
      mapped: options.mapped,
    };
    const report = (partBytes = 0): void => {
      const bytes = Math.min(done.bytes + partBytes, found.bytes);
      onProgress?.({ files: done.files, bytes, totalFiles: found.files, totalBytes: found.bytes });
    };
    try {
      const surveyed = await survey(scanning, "", rootStats(root), scope.top);
      if (!surveyed) throw notAFolder(root);
      report();
      const tree = await record(scanning, surveyed, report);
      report();
      return { tree, nodes, skipped: scanning.skipped };
    } catch (error) {
      // The disk or the ceiling is no longer what the sweep went by.
      reuse = undefined;
      // Files that fit one by one may not fit together. The largest are left out first.
      if (ceiling !== undefined && found.bytes > MAX_TREE_BYTES) ceiling = Math.floor(ceiling / 2);
      else if (!(error instanceof Reshaped) || surveys++ === MAX_SURVEYS) throw error;
    }
  }
}

export function readerOf({ nodes }: Pick<Scan, "nodes">): TreeReader {
  return new TreeReader(async () => nodes);
}

/** The second pass: reads what the cache cannot vouch for, and encodes the folders above it. */
async function record(scanning: Scanning, folder: Surveyed, report: (partBytes?: number) => void): Promise<TreeRef> {
  if ("node" in folder) return folder;
  const { cache, pacer, done } = scanning;
  const entries: Entry[] = [];
  const stamps = new Float64Array(folder.stamps.length);
  let subfolders = "";
  await inFolder(scanning, folder, async () => {
    const remembered = cache.known(folder.path);
    for (const [index, name] of folder.names.entries()) {
      if (pacer.due) await pacer.rest();
      const stamp = stampAt(folder.stamps, index);
      const [mode, size] = stamp;
      const subfolder = folder.subfolders.get(name);
      const content = subfolder && (await record(scanning, subfolder, report));
      let known = remembered.get(name);
      const current = known && sameStamps(known.stamp, stamp) && nodeOf(known.entry) === content?.node;
      if (!current) {
        let partBytes = 0;
        const onBytes = (count: number): void => {
          partBytes += count;
          report(Math.min(partBytes, size));
        };
        known = await readEntry(scanning, { path: joinPath(folder.path, name), name, mode, content, onBytes });
      }
      if (isFileMode(mode)) {
        done.files++;
        done.bytes += size;
        if (!current) report();
      }
      if (!known) continue;
      stamps.set(
        scanning.mapped?.has(joinPath(folder.path, name)) ? mappedStamp(stamp) : known.stamp,
        entries.length * STAMP_WIDTH,
      );
      entries.push(known.entry);
      subfolders += content?.node ?? "";
    }
  });
  if (entries.length === 0) return EMPTY_TREE;
  const { ref, bytes } = encodeNode(entries);
  scanning.nodes.set(ref.node, bytes);
  const listing = {
    path: folder.path,
    names: entries.map(({ name }) => name).join("/"),
    stamps: stamps.subarray(0, entries.length * STAMP_WIDTH),
    bytes,
    whole: { ref, subfolders },
  };
  cache.remember(listing);
  // The stamps differ if an entry is too recent to trust, is mapped, or has changed since the survey.
  if (folder.candidate && sameStamps(listing.stamps, folder.stamps))
    scanning.reuse?.add(folder.candidate, ref, listing);
  return ref;
}

function nodeOf(entry: Entry): Digest | undefined {
  return entry.type === "folder" ? entry.node : undefined;
}

// The root is the caller's own choice, so it alone may be a link.
function rootStats(root: string): Stats {
  try {
    return statSync(root);
  } catch (error) {
    if (isAbsent(error)) throw notAFolder(root);
    throw isDenied(error) ? unreadable("", error) : error;
  }
}

function notAFolder(root: string): HandoffError {
  return new HandoffError("folder_missing", `${JSON.stringify(root)} is not a folder; check the path`);
}
