import type { Digest } from "../../../exporters/format/digest.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { SandboxHandle } from "../../../sandbox-adapters/adapter.js";
import type { Environment } from "../../../sandbox-adapters/environments.js";
import type { CarriedReceipt } from "../../api/carried.js";
import type { Process, ProcessState } from "../../api/process.js";
import type { Flag, Leasable } from "./columns.js";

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
