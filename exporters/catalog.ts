import type { Digest } from "./format/digest.js";
import type { Codec, PlacedBlock } from "./format/pack.js";

/** Where an object lies in its pack. */
export interface Placement {
  /** The block, within the pack. */
  position: number;
  length: number;
  codec: Codec;
  rawLength: number;
  /** The object, within the decoded block. */
  offset: number;
  size: number;
  damaged: 0 | 1;
}

/** One stored copy of an object. */
export interface Location extends Placement {
  digest: Digest;
  packId: string;
  packState: "live" | "condemned";
  packSize: number;
  /** Null until a commit has needed the pack. */
  packUsedAt: number | null;
}

/** The index of one tenant's packs. */
export interface Catalog {
  readonly tenant: string;
  /** Every known copy of these objects. */
  locate(digests: readonly Digest[]): Promise<Location[]>;
  /** Names a new pack before it is written, so that a crash leaves nothing that collection cannot find. */
  reserve(size: number): Promise<string>;
  /** Makes a pack's objects known. Only for a pack that has been read back. */
  publish(packId: string, blocks: readonly PlacedBlock[]): Promise<void>;
  /** Default: every object in the pack. */
  markDamaged(packId: string, digests?: readonly Digest[]): Promise<void>;
  /** Objects of which only damaged copies are left. */
  damaged(): Promise<Set<Digest>>;
}

export function packKey(tenant: string, packId: string): string {
  return `packs/${tenant}/${packId.slice(-2)}/${packId}`;
}

/** Whether new work may rely on this copy. */
export function isSound(location: Location): boolean {
  return location.packState === "live" && location.damaged === 0;
}

/** Each object's copies, best first: sound ones, then the newest. The rest are a last resort for reading. */
export function copiesByDigest(locations: readonly Location[]): Map<Digest, Location[]> {
  const copies = new Map<Digest, Location[]>();
  for (const location of locations) {
    const known = copies.get(location.digest);
    if (!known) copies.set(location.digest, [location]);
    else {
      known.push(location);
      known.sort((a, b) => Number(isSound(b)) - Number(isSound(a)) || (a.packId < b.packId ? 1 : -1));
    }
  }
  return copies;
}
