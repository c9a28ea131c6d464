import { HandoffError } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import type {
  CarriedRow,
  CheckRow,
  HoldRow,
  Leasable,
  MergeBaseRow,
  OperationRow,
  ProcessRow,
  PublicKeyRow,
  ResolutionRow,
  SandboxRow,
  TagRow,
  TenantRow,
  TombstoneRow,
  VersionRow,
  WorkspaceRow,
} from "./tables.js";
import type { Used } from "./usage.js";

export const STORE_FORMAT = 2;
export const JOURNAL_PREFIX = "journal/";
/** Stands for the workspace in records whose facts outlive any. */
export const NO_WORKSPACE = "";

/** An operation as the store keeps it. Only its first fact carries the request. */
export type OperationFact = Omit<OperationRow, keyof Leasable | "request" | "recovery" | "recorded"> &
  Partial<Pick<OperationRow, "request">>;

/** A later fact about a workspace, merge base, tag, operation, sandbox or process replaces the earlier one. */
export type Fact =
  | { type: "workspace"; workspace: WorkspaceRow }
  | { type: "version"; version: VersionRow }
  | { type: "mergeBase"; mergeBase: MergeBaseRow }
  | { type: "tag"; tag: TagRow }
  | { type: "untagged"; workspaceId: string; name: string; by: string }
  | { type: "operation"; operation: OperationFact }
  | { type: "sandbox"; sandbox: Omit<SandboxRow, keyof Leasable> }
  | { type: "process"; process: ProcessRow }
  | { type: "hold"; hold: Omit<HoldRow, "open" | "lastLook"> }
  | { type: "resolution"; resolution: ResolutionRow }
  | { type: "check"; check: CheckRow }
  /** Replaces the task's copy. Null discards it. */
  | { type: "carried"; workspaceId: string; task: string; carried: CarriedRow | null }
  | { type: "pruned"; workspaceId: string; versions: number[]; operations: string[] }
  | { type: "tombstone"; workspaces: TombstoneRow[]; keyIds: string[]; webhookIds?: string[] }
  | { type: "signingKey"; signingKey: PublicKeyRow }
  | { type: "tenant"; tenant: TenantRow }
  | { type: "usage"; usage: Used }
  /** These numbers were left empty on purpose. */
  | { type: "void"; records: number[] }
  /** Content moved to other packs, so a backup of the ledger from before this looks for it in the wrong place. */
  | { type: "repacked" };

/** What one ledger transaction tells the store. */
export interface JournalRecord {
  format: number;
  seq: number;
  at: number;
  workspaceId: string;
  facts: Fact[];
}

/** Keys sort by number, a thousand to a folder. */
export function recordKey(seq: number): string {
  const digits = String(seq).padStart(15, "0");
  return `${JOURNAL_PREFIX}${digits.slice(0, -3)}/${digits}.json`;
}

export function seqOfKey(key: string): number | undefined {
  const digits = /\/(\d{15})\.json$/.exec(key)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

const OPENING = '{"sha256":"';
const MIDDLE = '","record":';

/** JSON that carries the checksum of its own `record`, so damage is noticed without a ledger. */
export function encodeRecord(record: JournalRecord): string {
  const json = JSON.stringify(record);
  return `${OPENING}${sha256(json)}${MIDDLE}${json}}`;
}

/** Undefined if the bytes are damaged. */
export function decodeRecord(bytes: Buffer): JournalRecord | undefined {
  const json = bytes.subarray(OPENING.length + 64 + MIDDLE.length, -1);
  const expected = Buffer.concat([Buffer.from(OPENING + sha256(json) + MIDDLE), json, Buffer.from("}")]);
  if (!expected.equals(bytes)) return undefined;
  const record: JournalRecord = JSON.parse(json.toString());
  if (record.format > STORE_FORMAT) {
    throw new HandoffError("format_too_new", `record ${record.seq} is in format ${record.format}; upgrade Handoff`);
  }
  return record;
}

export function storeAhead(): HandoffError {
  return new HandoffError(
    "store_ahead",
    "the store has records that this ledger lacks, so the ledger is new or an old backup; run `handoff rebuild`",
  );
}
