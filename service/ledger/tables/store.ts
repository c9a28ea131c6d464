import type { Placement } from "../../../exporters/catalog.js";
import type { Digest } from "../../../exporters/format/digest.js";

export interface PackRow {
  id: string;
  tenant: string;
  /** Only a `live` pack, which has been read back, may be deduplicated against or committed to. */
  state: "pending" | "live" | "condemned";
  size: number;
  createdAt: number;
  /** When a commit last needed it. */
  usedAt: number | null;
  /** The collection that means to condemn it. A commit clears this. */
  suspect: string | null;
  condemnedAt: number | null;
}

export interface ObjectRow extends Placement {
  tenant: string;
  digest: Digest;
  packId: string;
}

export interface JournalRow {
  seq: number;
  /** The workspace whose facts it holds; "" for none. */
  workspaceId: string;
  digest: Digest;
  /** The record's exact bytes, until the store has them. */
  body: string | null;
  /** When its workspace was deleted. The row stays until the record is surely gone from the store. */
  erasedAt: number | null;
  /** How often its key was cleared of damaged bytes. A read-back from before the last time proves nothing. */
  removals?: number;
}
