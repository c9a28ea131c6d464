import { type BigIntStats, constants, lstatSync, lutimesSync, type Stats } from "node:fs";

/** What `lstat` says of an entry, as far as it shows a change. A listing keeps its stamps end to end in one array. */
export type Stamp = [mode: number, size: number, inode: number, mtimeMs: number, ctimeMs: number];
export const STAMP_WIDTH = 5;

/** Equal to nothing, so its entry is read again. */
const UNTRUSTED: Stamp = [Number.NaN, 0, 0, 0, 0];

/** File times come from a clock that moves in ticks of up to 10 ms and lags the wall clock by as much. */
export const TICK_MS = 25;
/** Some file systems count in ones or twos of seconds. */
const COARSE_TICK_MS = 2000 + TICK_MS;

export function stampOf(stats: Stats): Stamp {
  // A folder's content is compared entry by entry, so only what its own entry records matters.
  if (stats.isDirectory()) return [stats.mode, 0, 0, stats.mtimeMs, 0];
  return [stats.mode, stats.size, stats.ino, stats.mtimeMs, stats.ctimeMs];
}

/** A write through a shared mapping need not move a file's times, so its stamp is made to equal no other. */
export function mappedStamp([mode, size]: Stamp): Stamp {
  return [mode, size, Number.NaN, 0, 0];
}

/** The same stamp from the slower, exact form of `stat`. */
export function exactStampOf(stats: BigIntStats): Stamp {
  if (stats.isDirectory()) return [Number(stats.mode), 0, 0, milliseconds(stats.mtimeNs), 0];
  return [
    Number(stats.mode),
    Number(stats.size),
    Number(stats.ino),
    milliseconds(stats.mtimeNs),
    milliseconds(stats.ctimeNs),
  ];
}

export function stampAt(stamps: ArrayLike<number>, index: number): Stamp {
  const at = index * STAMP_WIDTH;
  return [stamps[at], stamps[at + 1], stamps[at + 2], stamps[at + 3], stamps[at + 4]] as Stamp;
}

export function isFolderAt(stamps: Float64Array, index: number): boolean {
  return ((stamps[index * STAMP_WIDTH] as number) & constants.S_IFMT) === constants.S_IFDIR;
}

/** For a file or a link. It builds no stamp, because it runs for every entry of every scan. */
export function hasStampAt(stamps: Float64Array, index: number, stats: Stats): boolean {
  const at = index * STAMP_WIDTH;
  return (
    stamps[at] === stats.mode &&
    stamps[at + 1] === stats.size &&
    stamps[at + 2] === stats.ino &&
    stamps[at + 3] === stats.mtimeMs &&
    stamps[at + 4] === stats.ctimeMs
  );
}

export function sameStamps(a: ArrayLike<number>, b: ArrayLike<number>): boolean {
  if (a.length !== b.length) return false;
  for (let at = 0; at < a.length; at++) if (a[at] !== b[at]) return false;
  return true;
}

/** Whether any write made from `nowMs` on gets a later time than `timeMs`. */
export function isPast(timeMs: number, nowMs: number): boolean {
  return timeMs + (timeMs % 1000 === 0 ? COARSE_TICK_MS : TICK_MS) < nowMs;
}

/** A second write in the tick of the first leaves the stamp as it was, so a recent stamp proves nothing. */
export function trustedStamp(stats: BigIntStats, readAtMs: number): Stamp {
  const stamp = exactStampOf(stats);
  const [, , , mtimeMs, ctimeMs] = stamp;
  // The mtime counts too, for file systems that keep no ctime, unless it was set to the future.
  const settled = isPast(ctimeMs, readAtMs) && (isPast(mtimeMs, readAtMs) || isPast(readAtMs, mtimeMs));
  return settled || stats.isDirectory() ? stamp : UNTRUSTED;
}

/** Whole microseconds since 1970, rounded down. */
export function mtimeOf(stats: BigIntStats): number {
  return Number(floorDivide(stats.mtimeNs, 1000n));
}

export function modeOf(stats: BigIntStats): number {
  return Number(stats.mode) & 0o777;
}

/** Sets a time that `mtimeOf` reads back exactly. Never follows a link. */
export function setMtime(disk: string | Buffer, microseconds: number): void {
  // As text, because Node replaces a negative number with the current time.
  const set = (seconds: number): void => lutimesSync(disk, Date.now() / 1000, String(seconds));
  const whole = Math.trunc(microseconds / 1e6);
  const nanoseconds = (microseconds - whole * 1e6) * 1000;
  let seconds = whole + nanoseconds / 1e9;
  // The nearest float may lie just below, in the microsecond before. The next one up does not.
  if ((seconds - whole) * 1e9 < nanoseconds) seconds += Math.abs(seconds) * Number.EPSILON * 0.75;
  set(seconds);
  // Some versions of Node cut to microseconds towards zero, which before 1970 is upwards.
  if (nanoseconds < 0 && mtimeOf(lstatSync(disk, { bigint: true })) !== microseconds) set((microseconds - 0.5) / 1e6);
}

// Rounds as Node does for `mtimeMs`.
function milliseconds(nanoseconds: bigint): number {
  const seconds = floorDivide(nanoseconds, 1_000_000_000n);
  return Number(seconds) * 1000 + Number(nanoseconds - seconds * 1_000_000_000n) / 1e6;
}

function floorDivide(value: bigint, unit: bigint): bigint {
  return (value < 0n ? value - unit + 1n : value) / unit;
}
