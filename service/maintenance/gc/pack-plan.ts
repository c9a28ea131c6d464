import { PACK_BYTES, PACK_OBJECTS } from "../../../exporters/format/limits.js";
import type { Ledger } from "../../ledger/ledger.js";
import type { PackRow } from "../../ledger/tables.js";
import { withObjects } from "../packs.js";
import { DigestTable } from "./digest-table.js";
import { REQUIRED, type Reach } from "./reach.js";

/** A pack under this share of a full one is merged with others. Higher saves requests, but rewrites more. */
const SMALL_SHARE = 1 / 4;
/** A pack that keeps less than this share of its bytes is rewritten. */
const WORTH_KEEPING_SHARE = 1 / 2;
/** More than an object takes in its pack's index. */
const INDEX_BYTES_PER_OBJECT = 100;

/** How much of a pack is still of use. Bytes are counted before compression. */
export interface Usage extends PackRow {
  bytes: number;
  objects: number;
  neededObjects: number;
  /** Needed and undamaged, whether or not another pack has them too. */
  soundBytes: number;
  /** Those of which this pack is the chosen copy. */
  keptBytes: number;
  keptObjects: number;
  damaged: boolean;
  /** It has a damaged copy of something needed that no pack has whole. The damage may pass, so it stays. */
  lastHope: boolean;
}

export interface Survey {
  packs: Usage[];
  /** Needed objects that have an undamaged copy. */
  present: DigestTable;
  /** How many objects of whole trees have none. */
  lost: number;
}

/** Chooses one copy of each needed object, favouring live packs that are mostly needed, and then new ones. */
export async function surveyPacks(ledger: Ledger, rows: PackRow[], { needed, required }: Reach): Promise<Survey> {
  const packs: Usage[] = [];
  for await (const [row, objects] of withObjects(ledger, rows)) {
    const counts = { bytes: 0, objects: objects.length, neededObjects: 0, soundBytes: 0, keptBytes: 0, keptObjects: 0 };
    const pack = { ...row, ...counts, damaged: false, lastHope: false };
    for (const { digest, size, damaged } of objects) {
      pack.bytes += size;
      pack.damaged ||= damaged === 1;
      if (!needed.has(digest)) continue;
      pack.neededObjects++;
      if (!damaged) pack.soundBytes += size;
    }
    packs.push(pack);
  }

  const favour = (pack: Usage): number => Number(pack.state === "live") * 2 + pack.soundBytes / pack.bytes;
  const useful = packs.filter(({ neededObjects }) => neededObjects > 0).reverse();
  useful.sort((a, b) => favour(b) - favour(a));
  const present = new DigestTable();
  let lost = required;
  for await (const [pack, objects] of withObjects(ledger, useful)) {
    for (const { digest, size, damaged } of objects) {
      const need = needed.get(digest);
      if (!need || damaged || !present.add(digest)) continue;
      pack.keptBytes += size;
      pack.keptObjects++;
      if (need === REQUIRED) lost--;
    }
  }
  const doubtful = useful.filter(({ damaged }) => damaged);
  for await (const [pack, objects] of withObjects(ledger, doubtful)) {
    pack.lastHope = objects.some(({ digest }) => needed.has(digest) && !present.has(digest));
  }
  return { packs, present, lost };
}

/**
 * The packs to replace, among live ones that hold something needed. One unneeded object is enough for a small pack, and
 * with `purge` for any. What replaces them is full packs and at most one small one, so a second collection does nothing.
 */
export function worthRewriting(packs: Usage[], purge: boolean): Usage[] {
  const isSmall = ({ keptBytes, keptObjects }: Usage): boolean =>
    keptBytes < PACK_BYTES * SMALL_SHARE && keptObjects < PACK_OBJECTS * SMALL_SHARE;
  const isWasteful = (pack: Usage): boolean =>
    pack.damaged ||
    pack.keptBytes < pack.bytes * WORTH_KEEPING_SHARE ||
    ((purge || isSmall(pack)) && pack.neededObjects < pack.objects);
  const chosen = packs.filter((pack) => !pack.lastHope && (isWasteful(pack) || isSmall(pack)));
  return chosen.filter(({ keptObjects }) => keptObjects > 0).length > 1 ? chosen : chosen.filter(isWasteful);
}

/** The packs whose needed content can be copied into `room` bytes. If not all, then those that need the least. */
export function fitting(packs: Usage[], room: number): Usage[] {
  const copyOf = ({ size, soundBytes, neededObjects }: Usage): number =>
    Math.min(size, soundBytes + neededObjects * INDEX_BYTES_PER_OBJECT);
  const chosen = new Set<Usage>();
  let taken = 0;
  for (const pack of [...packs].sort((a, b) => copyOf(a) - copyOf(b))) {
    taken += copyOf(pack);
    if (taken <= room) chosen.add(pack);
  }
  return packs.filter((pack) => chosen.has(pack));
}
