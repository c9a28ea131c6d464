import type { Failure } from "../../../common/errors.js";
import type { Digest } from "../../../exporters/format/digest.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { Scope, Seal } from "../../../sandbox-adapters/runner/protocol.js";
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
} from "../../api/operation.js";
import type { OperationRequest } from "../../api/requests.js";
import type { Flag, Leasable } from "./columns.js";
import type { VersionId } from "./workspaces.js";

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
