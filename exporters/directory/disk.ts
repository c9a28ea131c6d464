import { accessSync, chmodSync, constants, lstatSync, openSync, readdirSync, readSync, type Stats } from "node:fs";
import { HandoffError, hasCode } from "../../common/errors.js";
import { nameFromBytes } from "../format/names.js";

export type DiskPath = string | Buffer;

/** Owner bits, by what they are needed for. */
const TO_READ = 0o400;
export const TO_LIST = 0o500;
export const TO_EDIT = 0o700;

/** Never follows a link, and never waits for the other end of a pipe. */
export const PLAIN_OPEN = constants.O_NOFOLLOW | constants.O_NONBLOCK;

export function isAbsent(error: unknown): boolean {
  return hasCode(error, "ENOENT", "ENOTDIR");
}

export function isDenied(error: unknown): boolean {
  return hasCode(error, "EACCES", "EPERM");
}

/** Whether an open failed because a link or a socket is there. */
export function isNotAFile(error: unknown): boolean {
  return hasCode(error, "ELOOP", "ENXIO", "EOPNOTSUPP");
}

export function unreadable(path: string, cause: unknown): HandoffError {
  const message = `${JSON.stringify(path || ".")} cannot be read; change its permissions`;
  return new HandoffError("unreadable", message, { cause, details: { path } });
}

const IF_PRESENT = { throwIfNoEntry: false };

export function lstatIfPresent(disk: DiskPath): Stats | undefined {
  try {
    return lstatSync(disk, IF_PRESENT);
  } catch (error) {
    if (isAbsent(error)) return undefined;
    throw error;
  }
}

/** Escaped names in the order of a tree node. */
export function listNames(disk: DiskPath): string[] {
  const names = readdirSync(disk);
  const lossy = names.some((name) => name.includes("\uFFFD"));
  return (lossy ? readdirSync(disk, "buffer").map(nameFromBytes) : names).sort();
}

/** Adds owner `bits` where their lack keeps us out. If it returns true, the caller owes a `giveBack`. */
export function borrow(disk: DiskPath, mode: number, bits: number): boolean {
  if ((mode & bits) === bits) return false;
  try {
    accessSync(disk, bits >> 6);
    return false;
  } catch (error) {
    if (!isDenied(error)) return false;
  }
  try {
    chmodSync(disk, (mode & 0o7777) | bits);
    return true;
  } catch {
    // It is not ours to change. The call that needed the bits reports the refusal.
    return false;
  }
}

export function giveBack(disk: DiskPath, mode: number): void {
  try {
    chmodSync(disk, mode & 0o7777);
  } catch (error) {
    if (!isAbsent(error)) throw error;
  }
}

/** Unless `untouched`, also opens a file that its owner made unreadable. Its mode is back when this returns. */
export function openToRead(disk: DiskPath, untouched: boolean): number {
  try {
    return openSync(disk, PLAIN_OPEN);
  } catch (error) {
    const stats = untouched || !isDenied(error) ? undefined : lstatIfPresent(disk);
    if (!stats?.isFile() || !borrow(disk, stats.mode, TO_READ)) throw error;
    try {
      return openSync(disk, PLAIN_OPEN);
    } finally {
      giveBack(disk, stats.mode);
    }
  }
}

/** Fills `buffer` from `offset`. The result is shorter if the file ends first. */
export function readInto(buffer: Buffer, fd: number, offset: number): Buffer {
  for (let filled = 0; filled < buffer.length; ) {
    const read = readSync(fd, buffer, filled, buffer.length - filled, offset + filled);
    if (read === 0) return buffer.subarray(0, filled);
    filled += read;
  }
  return buffer;
}
