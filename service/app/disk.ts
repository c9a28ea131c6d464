import { randomBytes, randomUUID } from "node:crypto";
import { closeSync, constants, openSync, rmSync, statfsSync, statSync, truncateSync, writeSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { ErrorCode } from "../../common/codes.js";
import { HandoffError, hasCode, messageOf } from "../../common/errors.js";
import { MIB, PACK_BYTES } from "../../exporters/format/limits.js";
import type { Settings } from "./settings.js";

// Deleting and collecting have to write before they can free anything. So each disk under the ledger or the store has a
// reserve: a file of no meaning, which is given up while they work on a disk that is full.

/** No key can hold a "+", so a store never lists these. */
const RESERVE = "+reserve";
const PROBE = "+probe";
/** Room to copy one pack, beside the ledger's log. */
const LEAST_RESERVE_BYTES = 2 * PACK_BYTES;
/** One deletion can rewrite most of the ledger, so the reserve grows with it, up to this. */
const MOST_RESERVE_BYTES = 256 * MIB;
const GROWTH_STEP_BYTES = 8 * MIB;
const MOST_SHARE_OF_DISK = 1 / 4;
/** What compaction leaves to the ledger and the journal. */
const MARGIN_BYTES = 4 * MIB;
/** SQLite's shared memory grows in steps of this size. */
const OPENING_STEP_BYTES = 32 * 1024;

export const DISK_FULL_FIX =
  "Free some space on that disk, or delete a workspace or set its retention and run `handoff gc --grace 0`";

type Places = Pick<Settings, "home" | "databaseUrl" | "storeUrl">;

export const ledgerFile = ({ home }: Places): string => join(home, "ledger.db");
export const storeFolder = ({ home }: Places): string => join(home, "store");
const sizeOf = (file: string): number => statSync(file, { throwIfNoEntry: false })?.size ?? 0;

let noise: Buffer | undefined;

/** The bytes are random, because zeros take no room on a disk that compresses. */
function fill(descriptor: number, from: number, to: number): void {
  noise ??= randomBytes(MIB);
  for (let at = from; at < to; ) at += writeSync(descriptor, noise, 0, Math.min(MIB, to - at), at);
}

function spaceIn(folder: string): { free: number; total: number } {
  const { bavail, blocks, bsize } = statfsSync(folder);
  return { free: bavail * bsize, total: blocks * bsize };
}

/** Tries it, since free blocks say nothing of quotas, or of what is set aside for root. */
function refusalOfWrites(folder: string): unknown {
  const file = join(folder, `${PROBE}-${randomUUID()}`);
  try {
    const descriptor = openSync(file, "wx");
    try {
      rmSync(file);
      fill(descriptor, 0, MIB);
    } finally {
      closeSync(descriptor);
    }
    return undefined;
  } catch (error) {
    return error;
  }
}

/** Throws `disk_full` unless the disk under this part takes another MiB. A part on a server has no disk here. */
export function assertRoom(places: Places, part: "ledger" | "store"): void {
  if (part === "ledger" ? places.databaseUrl : places.storeUrl) return;
  const folder = part === "ledger" ? places.home : storeFolder(places);
  const cause = refusalOfWrites(folder);
  if (!cause) return;
  const [code, fix]: [ErrorCode, string] = hasCode(cause, "ENOSPC", "EDQUOT")
    ? ["disk_full", DISK_FULL_FIX]
    : [`${part}_unavailable`, "Check its disk, and that this user may write there"];
  const message = `cannot write to the ${part} in ${folder}: ${messageOf(cause)}. ${fix}.`;
  throw new HandoffError(code, message, { cause, details: { fix } });
}

class Reserve {
  readonly #file: string;
  readonly #wanted: number;

  constructor(
    private readonly folder: string,
    ledgerBytes: number,
  ) {
    this.#file = join(folder, RESERVE);
    const share = spaceIn(folder).total * MOST_SHARE_OF_DISK;
    this.#wanted = Math.floor(Math.min(LEAST_RESERVE_BYTES + ledgerBytes, MOST_RESERVE_BYTES, share) / MIB) * MIB;
  }

  get isNeeded(): boolean {
    return spaceIn(this.folder).free < this.#wanted || hasCode(refusalOfWrites(this.folder), "ENOSPC", "EDQUOT");
  }

  /** Returns the size that it had. */
  release(): number {
    const size = sizeOf(this.#file);
    rmSync(this.#file, { force: true });
    return size;
  }

  /** Grows past `least` only where there is room to spare: little room may be what another process has just released. */
  take(least = 0, most = Infinity): void {
    try {
      const held = sizeOf(this.#file);
      const size = spaceIn(this.folder).free >= 2 * (this.#wanted - held) ? Math.min(this.#wanted, most) : least;
      if (size <= held) return;
      const descriptor = openSync(this.#file, constants.O_WRONLY | constants.O_CREAT, 0o600);
      try {
        fill(descriptor, held, size);
      } finally {
        closeSync(descriptor);
      }
    } catch {
      // Whatever fitted is kept, and work goes on without the rest.
    }
  }

  /** Takes back at once what was `released`. It grows beyond that in steps, between which the process does other work. */
  async regain(released = 0): Promise<void> {
    let most = Math.max(released, sizeOf(this.#file)) + GROWTH_STEP_BYTES;
    this.take(released, most);
    while (most < this.#wanted) {
      await setImmediate();
      most += GROWTH_STEP_BYTES;
      this.take(0, most);
    }
  }
}

/** One for each disk. */
function reservesOf(places: Places): Reserve[] {
  if (places.databaseUrl && places.storeUrl) return [];
  const disks = new Map<number, Reserve>();
  for (const folder of places.storeUrl ? [places.home] : [storeFolder(places), places.home]) {
    try {
      disks.set(statSync(folder).dev, new Reserve(folder, folder === places.home ? sizeOf(ledgerFile(places)) : 0));
    } catch {
      // A folder that is out of reach has no reserve, and the work that needs it names the fault.
    }
  }
  return [...disks.values()];
}

export function keepReserve(places: Places): void {
  for (const reserve of reservesOf(places)) reserve.take();
}

/** For work that leads to free space. `work` is told whether a disk is so full that its reserve was given up. */
export async function usingReserve<T>(places: Places, work: (isFull: boolean) => Promise<T>): Promise<T> {
  const reserves = reservesOf(places);
  const released = new Map(reserves.filter(({ isNeeded }) => isNeeded).map((reserve) => [reserve, reserve.release()]));
  try {
    return await work(released.size > 0);
  } finally {
    await Promise.all(reserves.map((reserve) => reserve.regain(released.get(reserve))));
  }
}

/** SQLite needs a little room even to be read. This gives it that and no more, which other writes would use up. */
export async function openingOnFullDisk<T>({ home }: Places, open: () => Promise<T>): Promise<T> {
  const file = join(home, RESERVE);
  for (;;) {
    try {
      return await open();
    } catch (error) {
      const held = sizeOf(file);
      if (!hasCode(error, "disk_full") || held === 0) throw error;
      truncateSync(file, Math.max(held - OPENING_STEP_BYTES, 0));
    }
  }
}

/** How many bytes of new packs the store can take, as far as this machine can tell. */
export function roomForPacks(places: Places): number {
  if (places.storeUrl) return Infinity;
  const { free } = spaceIn(storeFolder(places));
  return free - Math.min(MARGIN_BYTES, free / 4);
}
