import { type BigIntStats, closeSync, constants, fstatSync, lstatSync, readlinkSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { HandoffError, hasCode } from "../../../common/errors.js";
import { CHUNK_BYTES } from "../../format/limits.js";
import { diskPath, nameFromBytes } from "../../format/names.js";
import { assertWithinLimits, type FileEntry, refOf, type TreeRef } from "../../format/tree.js";
import { type DiskPath, isAbsent, isDenied, isNotAFile, openToRead, unreadable } from "../disk.js";
import { hashLargeFile, hashSmallFile } from "./hash-file.js";
import { isPast, modeOf, mtimeOf, TICK_MS, trustedStamp } from "./stamps.js";
import type { Known } from "./stat-cache.js";
import type { Scanning } from "./survey.js";

/** The waits before a file that changed under the hash is read again. */
const REREAD_AFTER_MS = [0, 20, 100];
/** Hashing this much again takes longer than waiting out a tick. */
const WORTH_WAITING_BYTES = 8 * CHUNK_BYTES;

/** An entry is no longer of the type that the survey saw, so the survey must be repeated. */
export class Reshaped extends HandoffError {
  constructor(path: string) {
    super("tree_changing", changing(path), { details: { path } });
  }
}

export interface Unread {
  path: string;
  name: string;
  /** With its type bits, as surveyed. */
  mode: number;
  /** What it holds, if it is a folder. */
  content?: TreeRef;
  /** Told how much of a large file is hashed. */
  onBytes(count: number): void;
}

export function isFileMode(mode: number): boolean {
  return (mode & constants.S_IFMT) === constants.S_IFREG;
}

/** Undefined if the entry vanished. */
export async function readEntry(scanning: Scanning, unread: Unread): Promise<Known | undefined> {
  const { path, name, content } = unread;
  const disk = diskPath(scanning.root, path);
  try {
    if (isFileMode(unread.mode)) return await readFile(scanning, unread, disk);
    const readAt = Date.now();
    const stats = lstatSync(disk, { bigint: true });
    if (content ? !stats.isDirectory() : !stats.isSymbolicLink()) throw new Reshaped(path);
    const mtime = mtimeOf(stats);
    return {
      entry: content
        ? { type: "folder", name, mtime, mode: modeOf(stats), ...refOf(content) }
        : { type: "link", name, mtime, target: nameFromBytes(readlinkSync(disk, "buffer")) },
      stamp: trustedStamp(stats, readAt),
    };
  } catch (error) {
    if (isAbsent(error)) return undefined;
    if (isNotAFile(error) || hasCode(error, "EINVAL")) throw new Reshaped(path);
    throw isDenied(error) ? unreadable(path, error) : error;
  }
}

async function readFile(scanning: Scanning, { path, name, onBytes }: Unread, disk: DiskPath): Promise<Known> {
  for (let attempt = 0; ; attempt++) {
    const fd = openToRead(disk, scanning.untouched);
    try {
      const stats = fstatSync(fd, { bigint: true });
      if (!stats.isFile()) throw new Reshaped(path);
      const size = Number(stats.size);
      assertWithinLimits(size, 0);
      // A stamp from this tick proves nothing, so the next scan would hash the file again.
      if (size >= WORTH_WAITING_BYTES && !isPast(Number(stats.ctimeMs) + 1, Date.now())) await setTimeout(TICK_MS + 2);
      const readAt = Date.now();
      const hashed =
        size > CHUNK_BYTES
          ? await hashLargeFile(fd, size, scanning.pacer, onBytes)
          : { digest: hashSmallFile(fd, size) };
      if (heldStill(stats, fstatSync(fd, { bigint: true }))) {
        const entry: FileEntry = { type: "file", name, mtime: mtimeOf(stats), mode: modeOf(stats), size, ...hashed };
        return { entry, stamp: trustedStamp(stats, readAt) };
      }
    } finally {
      closeSync(fd);
    }
    const waitMs = REREAD_AFTER_MS[attempt];
    if (waitMs === undefined) throw new HandoffError("tree_changing", changing(path), { details: { path } });
    await setTimeout(waitMs);
  }
}

function heldStill(before: BigIntStats, after: BigIntStats): boolean {
  return before.size === after.size && before.mtimeNs === after.mtimeNs && before.ctimeNs === after.ctimeNs;
}

function changing(path: string): string {
  return `${JSON.stringify(path)} keeps changing while it is read; stop what writes to it, and try again`;
}
