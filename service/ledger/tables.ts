import type { Failure } from "../../common/errors.js";
import type { Digest } from "../../exporters/format/digest.js";
import type { Codec } from "../../exporters/format/pack.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { SandboxHandle } from "../../sandbox-adapters/adapter.js";
import type { Environment } from "../../sandbox-adapters/environments.js";
import type { Scope, Seal } from "../../sandbox-adapters/runner/protocol.js";
import type { CarriedReceipt } from "../api/carried.js";
import type { EventType } from "../api/events.js";
import type {
  Availability,
  Binding,
  Execution,
  Handoff,
  ImportSource,
  Incoming,
  Operation,
  OperationState,
  Review,
  Salvage,
} from "../api/operation.js";
import type { Process, ProcessState } from "../api/process.js";
import type { OperationRequest, Role } from "../api/requests.js";
import type { Workspace, WorkspaceSettings } from "../api/resources.js";
import type { Quotas } from "../api/tenants.js";

// Times are milliseconds since 1970. Columns that hold objects are JSON text, and are named in JSON_COLUMNS.

export type Flag = 0 | 1;

export interface WorkspaceRow {
  id: string;
  tenant: string;
  name: string;
  head: number;
  tree: TreeRef;
  /** Only what an operator set. */
  settings: Partial<WorkspaceSettings>;
  /** A fork made in format 1 has no `by`. */
  forkedFrom: (NonNullable<Workspace["forkedFrom"]> & { id: string; by?: string }) | null;
  createdAt: number;
}

export interface VersionRow {
  workspaceId: string;
  version: number;
  tree: TreeRef;
  operationId: string | null;
  kind: string;
  by: string;
  createdAt: number;
}

export type VersionId = Pick<VersionRow, "workspaceId" | "version">;

/** From `version` on, a workspace contains a version of another, which later merges start from. */
export interface MergeBaseRow extends VersionId {
  sourceId: string;
  sourceVersion: number;
  /** That version's tree, until retention finds that no merge can need it. */
  tree: TreeRef | null;
}

export interface TagRow {
  workspaceId: string;
  name: string;
  version: number;
  movedFrom: number | null;
  by: string;
  at: number;
}

/** Work that a worker may take once `dueAt` has passed. While it is leased, `dueAt` is when the lease ends. */
export interface Leasable {
  dueAt: number | null;
  leaseToken: string | null;
  leaseHolder: string | null;
  /** Faults in a row at the present step. */
  attempts: number;
  waiting: (Failure & { since: number }) | null;
}

export interface OperationRow extends Leasable {
  id: string;
  tenant: string;
  workspaceId: string;
  workspace: string;
  task: string;
  /** Order among the open operations of its task. */
  position: number;
  request: OperationRequest;
  idempotencyKey: string | null;
  requestDigest: Digest;
  submittedBy: string;
  /** Earlier submitters of a re-executed request, who may not approve or review it either. */
  lineage: { supersedes: string; submitters: string[] } | null;
  supersededBy: string | null;
  state: OperationState;
  open: Flag;
  effect: Operation["effect"];
  error: Operation["error"];
  cancelRequested: Flag;
  binding: Binding | null;
  operationDigest: Digest | null;
  approval: { expiresAt: number; by: string | null; at: number | null; used: boolean } | null;
  baseVersion: number | null;
  baseTree: TreeRef | null;
  /** What an import brings, or a revert returns to. */
  inputTree: TreeRef | null;
  /** The version whose tree a merge has as its input. */
  mergedFrom: (VersionId & { workspace: string }) | null;
  /** Where an import took that from, unless it was uploaded. */
  source: ImportSource | null;
  sandboxId: string | null;
  start: { ticket: string; scope: Scope; fresh: boolean; at: number; incoming?: Incoming } | null;
  seal: Seal | null;
  execution: Execution | null;
  /** Stored and verified, before any merge. */
  resultTree: TreeRef | null;
  logTree: TreeRef | null;
  handoff: Handoff | null;
  salvage: Salvage | null;
  /** Set by the commit: the state it takes once its records are in the store. */
  outcome: "completed" | "failed" | "cancelled" | null;
  holdDigest: Digest | null;
  /** A recovery that someone asked for and no worker has finished. */
  recovery: { id: string; by: string } | null;
  availability: Availability | null;
  review: Review | null;
  /** Whether the journal has its request. */
  recorded: Flag;
  /** Retention let its trees go. The receipt stays. */
  pruned: Flag;
  createdAt: number;
  endedAt: number | null;
}

export interface CheckRow {
  id: string;
  workspaceId: string;
  operationId: string;
  availability: Availability;
}

export interface HoldRow {
  /** The SHA-256 of `body`. */
  digest: Digest;
  /** The hold's exact bytes: a `HoldBody` as JSON. */
  body: string;
  id: string;
  tenant: string;
  workspaceId: string;
  task: string;
  operationId: string;
  sandboxId: string | null;
  kind: string;
  open: Flag;
  openedAt: number;
  lastLook: (Failure & { at: number }) | null;
}

export interface ResolutionRow {
  holdDigest: Digest;
  workspaceId: string;
  action: string;
  by: string;
  at: number;
  successor: string | null;
}

export type SandboxPhase = "creating" | "live" | "releasing" | "destroying" | "released" | "gone" | "detached";

export interface SandboxRow extends Leasable {
  id: string;
  tenant: string;
  workspaceId: string;
  workspace: string;
  task: string;
  environment: string;
  /** As it was at creation, so that editing the config cannot strand the sandbox. */
  definition: Environment;
  phase: SandboxPhase;
  /** Whether it may still exist, and so counts against limits. */
  open: Flag;
  /** Whether it is its task's one sandbox. */
  current: Flag;
  attached: Flag;
  handle: SandboxHandle | null;
  isolation: string | null;
  epoch: number;
  /** The operation that is using or holding it. Nothing releases it meanwhile. */
  operationId: string | null;
  /** What its disk should hold, all of it stored. Anything else is drift. Null until its first action. */
  storedTree: TreeRef | null;
  /** The bases that it was being brought to since `storedTree`. What it holds of these is no drift either. */
  restoringTo: TreeRef[] | null;
  /** What a checkpoint merges from. */
  syncedTree: TreeRef | null;
  syncedVersion: number | null;
  /** Whether `setup` has run, and whether any action has. */
  ready: Flag;
  used: Flag;
  retire: Flag;
  /** An operator gave up its content, so it is destroyed even if that cannot be stored. */
  discard: Flag;
  salvageId: string | null;
  /** What it was given of its task's carried copy. Null if the workspace carried nothing when it was made. */
  carried: CarriedReceipt | null;
  /** When an idle moment is next used to store its carried paths. Null if no turn has run since they were. */
  carryDueAt: number | null;
  /** Someone asked for a clean start, so its carried paths go with it. */
  carryDiscarded: Flag | null;
  /** Its time until then is in its tenant's usage. Set when it closes, since one that was gone can come back. */
  countedUntil?: number | null;
  createdAt: number;
  lastUsedAt: number;
}

/** The stored copy of a task's carried paths. */
export interface CarriedRow {
  /** New each time that a copy is stored. A fork's has that of its source's. */
  id: string;
  tenant: string;
  workspaceId: string;
  task: string;
  /** What is carried in the workspace, and in the home folder. */
  tree: TreeRef;
  homeTree: TreeRef;
  environment: string;
  /** The digest of what that environment was then. */
  origin: Digest;
  /** The sandbox's stored tree at that time, from which build results were made. The copy does not keep it from `gc`. */
  beside: TreeRef;
  storedAt: number;
}

export interface ProcessRow {
  id: string;
  tenant: string;
  workspaceId: string;
  workspace: string;
  task: string;
  name: string;
  sandboxId: string;
  environment: string;
  /** The operation that started it. */
  operationId: string;
  spec: Pick<Process, "command" | "port" | "tty" | "restart" | "restarts">;
  /** Whether starting it needed approval. Its inputs and restarts then do too. */
  approved: Flag;
  state: ProcessState;
  /** Until it has ended and its log is stored. */
  open: Flag;
  /** Until a checkpoint or an action that began after its end has committed. */
  unstored: Flag;
  /** It is started again before its task's next action. */
  restartDue: Flag;
  exitCode: number | null;
  signal: string | null;
  /** Why it is paused, stopped or lost. */
  error: Process["reason"];
  /** Set once it is no longer `unstored`. Until then its sandbox's `syncedVersion` is the answer. */
  storedVersion: number | null;
  logTree: TreeRef | null;
  /** The offsets at which the stored streams begin. */
  logStart: { stdout: number; stderr: number } | null;
  /** When a worker last took it upon itself to ask the sandbox. */
  checkedAt: number;
  startedAt: number;
  endedAt: number | null;
}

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

export interface ObjectRow {
  tenant: string;
  digest: Digest;
  packId: string;
  position: number;
  length: number;
  codec: Codec;
  rawLength: number;
  offset: number;
  size: number;
  damaged: Flag;
}

export interface EventRow {
  seq: number;
  tenant: string;
  workspaceId: string | null;
  workspace: string | null;
  operationId: string | null;
  type: EventType;
  at: number;
  data: Record<string, unknown>;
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

/** All that is left of a deleted workspace. */
export interface TombstoneRow {
  id: string;
  /** The workspace that it was forked from. */
  parentId: string | null;
}

export interface ApiKeyRow {
  id: string;
  tenant: string;
  name: string;
  role: Role;
  hash: string;
  createdAt: number;
  revokedAt: number | null;
  expiresAt: number | null;
  lastUsedAt: number | null;
}

/** Made when a tenant first has usage or quotas. */
export interface TenantRow extends Quotas {
  tenant: string;
  /** Stands for a workspace in the records about the tenant itself, so that a tombstone erases those too. */
  id: string;
}

export interface UsageRow {
  tenant: string;
  /** In UTC, as 2026-01-31. */
  day: string;
  operations: number;
  /** Only of sandboxes that have closed. */
  sandboxMs: number;
  peakBytes: number;
  /** Whether the journal has these figures. */
  recorded: Flag;
}

/** A cursor on the feed. `dueAt` is when it may next be sent to, and `attempts` counts failures of its next event. */
export interface WebhookRow extends Leasable {
  id: string;
  tenant: string;
  url: string;
  secret: string;
  types: EventType[] | null;
  workspace: string | null;
  /** Every event up to this one has been delivered, or is not for it. */
  cursor: number;
  /** How many attempts it has made in all. */
  sent: number;
  createdBy: string;
  createdAt: number;
}

export interface DeliveryRow {
  webhookId: string;
  number: number;
  event: number;
  type: EventType;
  attempt: number;
  at: number;
  status: number | null;
  error: Failure | null;
}

export interface PublicKeyRow {
  id: string;
  publicKey: string;
  createdAt: number;
}

export interface SigningKeyRow extends PublicKeyRow {
  /** Only the current key has one. */
  privateKey: string | null;
}

/** Lets whoever has its token reach one port of one process. Like a key, it is not in the journal. */
export interface PreviewRow {
  hash: string;
  tenant: string;
  workspaceId: string;
  processId: string;
  port: number;
  keepHost: Flag;
  /** The key that made it; null for one made in process. */
  keyId: string | null;
  expiresAt: number;
}

export interface Tables {
  meta: { key: string; value: string };
  /** One row. Locking it last makes events and records commit in the order of their numbers. */
  sequence: { id: number; event: number; journal: number; frozen: Flag };
  workspaces: WorkspaceRow;
  versions: VersionRow;
  mergeBases: MergeBaseRow;
  tags: TagRow;
  /** When the last link to a version expires. */
  linkedVersions: { workspaceId: string; version: number; keptUntil: number };
  operations: OperationRow;
  checks: CheckRow;
  holds: HoldRow;
  resolutions: ResolutionRow;
  sandboxes: SandboxRow;
  processes: ProcessRow;
  carried: CarriedRow;
  packs: PackRow;
  objects: ObjectRow;
  /** Output on its way to the store. */
  logs: { operationId: string; stream: "stdout" | "stderr"; offset: number; end: number; bytes: Buffer };
  events: EventRow;
  journal: JournalRow;
  tombstones: TombstoneRow;
  apiKeys: ApiKeyRow;
  tenants: TenantRow;
  usage: UsageRow;
  webhooks: WebhookRow;
  deliveries: DeliveryRow;
  signingKeys: SigningKeyRow;
  previews: PreviewRow;
}

export const JSON_COLUMNS: ReadonlySet<string> = new Set([
  "approval",
  "availability",
  "baseTree",
  "binding",
  "carried",
  "data",
  "definition",
  "error",
  "execution",
  "forkedFrom",
  "handle",
  "handoff",
  "homeTree",
  "beside",
  "inputTree",
  "lastLook",
  "lineage",
  "logStart",
  "logTree",
  "mergedFrom",
  "recovery",
  "request",
  "restoringTo",
  "resultTree",
  "review",
  "salvage",
  "seal",
  "settings",
  "source",
  "spec",
  "start",
  "storedTree",
  "syncedTree",
  "tree",
  "types",
  "waiting",
]);

export const UNLEASED: Leasable = { dueAt: null, leaseToken: null, leaseHolder: null, attempts: 0, waiting: null };

export function withoutLease<Row extends Leasable>(row: Row): Omit<Row, keyof Leasable> {
  const {
    dueAt: _due,
    leaseToken: _token,
    leaseHolder: _holder,
    attempts: _attempts,
    waiting: _waiting,
    ...rest
  } = row;
  return rest;
}
