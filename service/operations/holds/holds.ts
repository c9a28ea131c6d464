import { type Failure, HandoffError } from "../../../common/errors.js";
import { isoTime } from "../../../common/time.js";
import { type Digest, labelled, sha256 } from "../../../exporters/format/digest.js";
import type { Conflict, Hold, ResolutionAction } from "../../api/operation.js";
import type { Db } from "../../ledger/database.js";
import { newId } from "../../ledger/ids.js";
import type { Tx } from "../../ledger/ledger.js";
import { STORE_FORMAT } from "../../ledger/records.js";
import type { HoldRow, OperationRow, ResolutionRow } from "../../ledger/tables.js";
import { wakeWorkspace } from "../../ledger/task-order.js";
import { subjectOf } from "../announce.js";
import { recordOperation } from "../rows.js";
import { operationTransitions } from "../transitions.js";

const ALLOWED = {
  export_failed: ["recover", "abandon"],
  outcome_unknown: ["recover", "re-execute", "abandon"],
  artifact_lost: ["recover", "re-execute", "abandon"],
  conflict: ["merge", "re-execute", "abandon"],
  restored: ["re-execute", "abandon"],
} satisfies Record<string, ResolutionAction[]>;

export type HoldKind = keyof typeof ALLOWED;

/** The shortest pause before a background recovery. */
export const FIRST_RECOVERY_MS = 1000;

/** A hold is read whole by every list, and is kept for good. */
const MAX_STORED_CONFLICTS = 1000;

/** What a hold's stored bytes say. */
export interface HoldBody {
  format: number;
  id: string;
  kind: string;
  operation: string;
  workspace: string;
  task: string;
  sandbox: string | null;
  openedAt: string;
  cause: Failure;
  conflicts: Conflict[];
  /** Only where there were more than `conflicts` has. */
  conflictCount?: number;
}

/** The resolution that a commit takes, or fails for want of. */
export interface Resolving {
  hold: Digest;
  action: ResolutionAction;
  by: string;
}

export type OpenHold = Pick<HoldRow, "workspaceId" | "task" | "kind" | "operationId">;

/** Nothing, for a kind that this build does not know. */
export function allowedFor(kind: string): ResolutionAction[] {
  return Object.hasOwn(ALLOWED, kind) ? ALLOWED[kind as HoldKind] : [];
}

/** No turn may build on a head that lacks finished work. A conflict's work is stored, so it stops only its task. */
export function stopsOf(kind: string): "task" | "workspace" {
  return kind === "conflict" ? "task" : "workspace";
}

export function openHolds(db: Db, workspaceIds: string[]): Promise<OpenHold[]> {
  if (workspaceIds.length === 0) return Promise.resolve([]);
  const query = db.selectFrom("holds").select(["workspaceId", "task", "kind", "operationId"]).where("open", "=", 1);
  return query.where("workspaceId", "in", workspaceIds).orderBy("id").execute();
}

export function blockersOf(holds: OpenHold[], operation: Pick<OperationRow, "id" | "workspaceId" | "task">): string[] {
  return holds
    .filter((hold) => hold.workspaceId === operation.workspaceId && hold.operationId !== operation.id)
    .filter((hold) => stopsOf(hold.kind) === "workspace" || hold.task === operation.task)
    .map((hold) => hold.operationId);
}

/** Whether a worker is recovering a held operation, or is about to. */
export function isBeingRecovered(held: Pick<OperationRow, "dueAt" | "leaseToken" | "recovery">, now: number): boolean {
  return held.recovery !== null || held.leaseToken !== null || (held.dueAt !== null && held.dueAt <= now);
}

/** Stops the operation until a resolution. It keeps its sandbox. */
export async function openHold(
  tx: Tx,
  operation: OperationRow,
  kind: HoldKind,
  cause: Failure,
  conflicts: Conflict[] = [],
): Promise<void> {
  const { id: operationId, tenant, workspaceId, workspace, task, sandboxId } = operation;
  const id = newId("hold");
  const told: HoldBody = {
    format: STORE_FORMAT,
    id,
    kind,
    operation: operationId,
    workspace,
    task,
    sandbox: sandboxId,
    openedAt: isoTime(tx.now),
    cause,
    conflicts: conflicts.slice(0, MAX_STORED_CONFLICTS),
    ...(conflicts.length > MAX_STORED_CONFLICTS && { conflictCount: conflicts.length }),
  };
  const body = JSON.stringify(told);
  const hold = {
    digest: sha256(body),
    body,
    id,
    tenant,
    workspaceId,
    task,
    operationId,
    sandboxId,
    kind,
    openedAt: tx.now,
  };
  await tx.db
    .insertInto("holds")
    .values({ ...hold, open: 1 })
    .execute();
  const recoverAt = kind === "export_failed" ? tx.now + FIRST_RECOVERY_MS : null;
  await operationTransitions.holdIfUnderWay(tx, operation, { holdDigest: hold.digest, recoverAt });
  tx.record(workspaceId, { type: "hold", hold });
  await recordOperation(tx, operation);
  const data = { kind, digest: labelled(hold.digest), task, code: cause.code };
  tx.emit({ ...subjectOf(operation), operationId, type: "hold.opened", data });
}

/** The operation's hold with exactly these bytes, if `action` is one that its kind allows. */
export async function findHold(
  db: Db,
  operation: OperationRow,
  digest: string,
  action: ResolutionAction,
): Promise<HoldRow> {
  const query = db.selectFrom("holds").selectAll().where("operationId", "=", operation.id);
  const hold = await query.where("digest", "=", digest).executeTakeFirst();
  if (!hold || sha256(hold.body) !== digest) {
    throw new HandoffError(
      "hold_changed",
      `${labelled(digest)} is not the digest of a hold on ${operation.id}; look at it again`,
    );
  }
  const allowed = allowedFor(hold.kind);
  if (allowed.includes(action) || !hold.open) return hold;
  const instead = allowed.length > 0 ? `it allows ${allowed.join(", ")}` : "only a newer Handoff can resolve it";
  throw new HandoffError("not_allowed", `a hold of kind ${hold.kind} cannot be ended by ${action}: ${instead}`);
}

export async function alreadyResolved(db: Db, holdDigest: string): Promise<HandoffError> {
  const query = db.selectFrom("resolutions").selectAll().where("holdDigest", "=", holdDigest);
  const winner = viewResolution(await query.executeTakeFirstOrThrow());
  const message = `${winner.by} resolved this hold by ${winner.action} at ${winner.at}`;
  return new HandoffError("already_resolved", message, { details: { resolution: winner } });
}

export function viewResolution({ action, by, at, successor }: ResolutionRow): NonNullable<Hold["resolution"]> {
  return { action, by, at: isoTime(at), successor };
}

/** Wins the hold or throws `already_resolved`. It comes first in its transaction, so a loser has changed nothing. */
export async function resolveHold(
  tx: Tx,
  operation: OperationRow,
  { hold: holdDigest, action, by }: Resolving,
  successor: string | null = null,
): Promise<HoldRow> {
  const hold = await findHold(tx.db, operation, holdDigest, action);
  const { workspaceId } = operation;
  const resolution = { holdDigest, workspaceId, action, by, at: tx.now, successor };
  const won = await tx.db
    .insertInto("resolutions")
    .values(resolution)
    .onConflict((conflict) => conflict.doNothing())
    .returning("holdDigest")
    .executeTakeFirst();
  if (!won) throw await alreadyResolved(tx.db, holdDigest);
  await tx.db.updateTable("holds").set({ open: 0 }).where("digest", "=", holdDigest).execute();
  await operationTransitions.resolveIfHeld(tx, operation);
  tx.record(workspaceId, { type: "resolution", resolution });
  const data = { kind: hold.kind, digest: labelled(holdDigest), action, by, successor };
  tx.emit({ ...subjectOf(operation), operationId: operation.id, type: "hold.resolved", data });
  await wakeWorkspace(tx, workspaceId);
  return hold;
}
