import type { Stats } from "node:fs";
import type { Digest } from "../../format/digest.js";
import { diskPath, joinPath } from "../../format/names.js";
import { assertWithinLimits, EMPTY_TREE, type TreeRef } from "../../format/tree.js";
import { childPath } from "../../format/tree-reader.js";
import { borrow, giveBack, isAbsent, isDenied, listNames, lstatIfPresent, TO_LIST, unreadable } from "../disk.js";
import { type Filter, followsPatterns, type View } from "../ignore/path-filter.js";
import type { Pacer } from "../pacer.js";
import { lengthLimit, type OverLimit } from "./over-limit.js";
import type { Candidate, Reuse } from "./scan-index.js";
import { isPast, mappedStamp, sameStamps, stampOf } from "./stamps.js";
import type { StatCache } from "./stat-cache.js";

export interface Skipped {
  path: string;
  type: "socket" | "pipe" | "device" | OverLimit;
}

/** A folder in which something must be read. */
export interface Unsettled {
  path: string;
  mode: number;
  names: string[];
  stamps: number[];
  subfolders: Map<string, Surveyed>;
  /** Present if the scan keeps an index, and the folder is fit for it. */
  candidate?: Candidate;
}

export type Surveyed = TreeRef | Unsettled;

/** What both passes of one scan share. */
export interface Scanning {
  root: string;
  untouched: boolean;
  scope: Filter;
  cache: StatCache;
  reuse?: Reuse;
  pacer: Pacer;
  nodes: Map<Digest, Buffer>;
  skipped: Skipped[];
  onFolder?: (path: string, names: readonly string[]) => void;
  mapped?: ReadonlySet<string>;
  /** Present in a partial scan, which leaves out larger files and paths that are too long. */
  ceiling?: number;
  /** Everything that the survey found. */
  found: { entries: number; files: number; bytes: number };
  /** The files whose digests are known so far. */
  done: { files: number; bytes: number };
}

/** Runs `work` with the right to list a folder, borrowed if need be. */
export async function inFolder<T>(
  { root, untouched }: Scanning,
  { path, mode }: { path: string; mode: number },
  work: () => Promise<T>,
): Promise<T> {
  // Starts from a fresh stack, which the deepest trees would otherwise overflow.
  await Promise.resolve();
  const disk = diskPath(root, path);
  const borrowed = !untouched && borrow(disk, mode, TO_LIST);
  try {
    return await work();
  } catch (error) {
    throw isDenied(error) ? unreadable(path, error) : error;
  } finally {
    if (borrowed) giveBack(disk, mode);
  }
}

/**
 * The first pass of a scan: lists and stats everything but reads nothing, so limits are met before any hashing.
 * A folder that looks as the cache remembers it is settled here. Undefined if the folder vanished.
 */
export async function survey(
  scanning: Scanning,
  path: string,
  stats: Stats,
  view: View,
): Promise<Surveyed | undefined> {
  return reused(scanning, path, view) ?? list(scanning, path, stats, view);
}

function reused({ reuse, cache, nodes, found, done }: Scanning, path: string, view: View): TreeRef | undefined {
  const folders = reuse?.take(path, view);
  if (!folders) return undefined;
  for (const { look, ref, bytes, files } of folders) {
    cache.visit(look.path);
    if (bytes) nodes.set(ref.node, bytes);
    found.files += files;
    done.files += files;
  }
  const [{ ref }] = folders;
  found.entries += ref.count;
  found.bytes += ref.size;
  done.bytes += ref.size;
  assertWithinLimits(found.bytes, found.entries);
  return ref;
}

function list(scanning: Scanning, path: string, before: Stats, view: View): Promise<Surveyed | undefined> {
  const { mode } = before;
  return inFolder(scanning, { path, mode }, async () => {
    const { root, scope, pacer, found } = scanning;
    // A name that comes in the same tick as the last one leaves the folder's ctime as it was.
    let isFit = scanning.reuse !== undefined && isPast(before.ctimeMs, Date.now());
    const listed = listIfPresent(root, path);
    if (!listed) return undefined;
    const here = view.kind === "whole" ? view : await scope.enter(view, path, listed);
    const folder: Unsettled = { path, mode, names: [], stamps: [], subfolders: new Map() };
    const own = { files: 0, bytes: 0 };
    for (const name of listed) {
      if (pacer.due) await pacer.rest();
      if (scanning.ceiling !== undefined && skipsForLength(scanning, here, path, name)) continue;
      const child = childPath(path, name);
      const stats = lstatIfPresent(diskPath(root, child));
      if (!stats) continue;
      const isFolder = stats.isDirectory();
      const inner = scope.admit(here, child, isFolder);
      if (!inner) continue;
      isFit &&= followsPatterns(here, inner);
      if (isFolder) {
        const { entries } = found;
        const subfolder = await survey(scanning, child, stats, inner);
        if (!subfolder || (inner.kind === "passage" && found.entries === entries)) continue;
        folder.subfolders.set(name, subfolder);
      } else if (stats.isFile()) {
        if (stats.size > (scanning.ceiling ?? Infinity)) {
          scanning.skipped.push({ path: child, type: "file_too_large" });
          continue;
        }
        own.files++;
        own.bytes += stats.size;
        found.files++;
        found.bytes += stats.size;
      } else if (!stats.isSymbolicLink()) {
        scanning.skipped.push({ path: child, type: specialType(stats) });
        continue;
      }
      assertWithinLimits(found.bytes, ++found.entries);
      folder.names.push(name);
      folder.stamps.push(...(scanning.mapped?.has(child) ? mappedStamp(stampOf(stats)) : stampOf(stats)));
    }
    scanning.onFolder?.(path, folder.names);
    if (isFit && folder.names.length === listed.length) {
      const subfolders = [...folder.subfolders.keys()];
      folder.candidate = { path, stats: before, view: view.kind, files: own.files, subfolders };
    }
    const settled = settle(scanning, folder);
    if (!settled) return folder;
    scanning.done.files += own.files;
    scanning.done.bytes += own.bytes;
    return settled;
  });
}

function skipsForLength({ scope, skipped }: Scanning, view: View, folder: string, name: string): boolean {
  const path = joinPath(folder, name);
  const type = lengthLimit(path, name);
  // The system may refuse so long a path, so whether it is a folder is not asked.
  if (type && (scope.admit(view, path, false) || scope.admit(view, path, true))) skipped.push({ path, type });
  return type !== undefined;
}

function settle({ cache, nodes, reuse }: Scanning, folder: Unsettled): TreeRef | undefined {
  const { path, names, stamps, subfolders, candidate } = folder;
  if (names.length === 0) {
    if (candidate) reuse?.add(candidate, EMPTY_TREE);
    return EMPTY_TREE;
  }
  const listing = cache.visit(path);
  if (!listing?.whole || !sameStamps(listing.stamps, stamps) || listing.names !== names.join("/")) return undefined;
  let below = "";
  for (const subfolder of subfolders.values()) {
    if (!("node" in subfolder)) return undefined;
    below += subfolder.node;
  }
  if (below !== listing.whole.subfolders) return undefined;
  nodes.set(listing.whole.ref.node, listing.bytes);
  if (candidate) reuse?.add(candidate, listing.whole.ref, listing);
  return listing.whole.ref;
}

function listIfPresent(root: string, path: string): string[] | undefined {
  try {
    return listNames(diskPath(root, path));
  } catch (error) {
    if (isAbsent(error)) return undefined;
    throw error;
  }
}

function specialType(stats: Stats): Skipped["type"] {
  return stats.isSocket() ? "socket" : stats.isFIFO() ? "pipe" : "device";
}
