import { type Failure, HandoffError } from "../../common/errors.js";
import type { OperationRequest } from "../api/requests.js";
import type { Context } from "../app/context.js";
import type { Db } from "../ledger/database.js";
import { newId } from "../ledger/ids.js";
import type { Tx } from "../ledger/ledger.js";
import { type OperationRow, UNLEASED, type WorkspaceRow, withoutLease } from "../ledger/tables.js";
import { wakeTask } from "../ledger/task-order.js";
import { lockSandbox } from "../sandboxes/rows.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";
import { lockWorkspace } from "../workspaces/rows.js";
import { type Ending, operationTransitions } from "./transitions.js";

export type Change<T> = (tx: Tx, operation: OperationRow, workspace: WorkspaceRow) => Promise<T>;

function notFound(id: string): HandoffError {
  return new HandoffError("operation_not_found", `there is no operation ${JSON.stringify(id)}`);
}

export function findOperation(db: Db, tenant: string, id: string): Promise<OperationRow> {
  const query = db.selectFrom("operations").selectAll().where("id", "=", id);
  return query.where("tenant", "=", tenant).executeTakeFirstOrThrow(() => notFound(id));
}

/** One transaction on an operation as it is now, with its workspace locked. Returns the row as `change` left it. */
export function changeOperation<T>(
  { ledger }: Context,
  name: string,
  { id, workspaceId }: Pick<OperationRow, "id" | "workspaceId">,
  change: Change<T>,
): Promise<{ operation: OperationRow; result: T }> {
  return ledger.write(name, async (tx) => {
    const workspace = await lockWorkspace(tx, workspaceId);
    const operation = await tx.dialect
      .locked(tx.db.selectFrom("operations").selectAll().where("id", "=", id))
      .executeTakeFirst();
    if (!workspace || !operation) throw notFound(id);
    tx.topics.add(id);
    return { operation, result: await change(tx, operation, workspace) };
  });
}

/** A queued operation, not yet inserted. */
export function newOperation(
  { tenant, workspaceId, workspace }: Pick<OperationRow, "tenant" | "workspaceId" | "workspace">,
  request: OperationRequest,
  submittedBy: string,
  now: number,
  fields: Partial<OperationRow>,
): OperationRow {
  return {
    ...UNLEASED,
    id: newId("op"),
    tenant,
    workspaceId,
    workspace,
    task: request.task,
    position: 0,
    request,
    idempotencyKey: null,
    requestDigest: "",
    submittedBy,
    lineage: null,
    supersededBy: null,
    state: "queued",
    open: 1,
    effect: "none",
    error: null,
    cancelRequested: 0,
    binding: null,
    operationDigest: null,
    approval: null,
    baseVersion: null,
    baseTree: null,
    inputTree: null,
    mergedFrom: null,
    source: null,
    sandboxId: null,
    start: null,
    seal: null,
    execution: null,
    resultTree: null,
    logTree: null,
    handoff: null,
    salvage: null,
    outcome: null,
    holdDigest: null,
    recovery: null,
    availability: null,
    review: null,
    recorded: 0,
    pruned: 0,
    createdAt: now,
    endedAt: null,
    ...fields,
  };
}

/** Tells the store how the operation stands. A committed one is recorded in the state that this record will give it. */
export async function recordOperation(tx: Tx, operation: OperationRow): Promise<void> {
  const { request, recovery: _recovery, recorded, ...fact } = withoutLease(operation);
  const ending = operation.outcome && { state: operation.outcome, open: 0 as const };
  tx.record(operation.workspaceId, {
    type: "operation",
    operation: { ...fact, ...ending, ...(!recorded && { request }) },
  });
  if (!recorded) await operationTransitions.noteRequestIfJournalled(tx, operation);
}

/** Ends an operation that will commit nothing, and lets its task go on. */
export async function endOperation(tx: Tx, operation: OperationRow, ending: Ending, error: Failure): Promise<void> {
  await ending(tx, operation, error);
  await letGoOfSandbox(tx, operation);
  await recordOperation(tx, operation);
  await wakeWhatWaits(tx, operation);
}

/** For an operation that has just ended. A release may be waiting for a checkpoint that does not have the sandbox. */
export async function wakeWhatWaits(tx: Tx, operation: OperationRow): Promise<void> {
  const sandbox = "processes" in operation.request ? await lockSandbox(tx, operation.sandboxId) : undefined;
  if (sandbox?.open && sandbox.retire) await sandboxTransitions.retireIfOpen(tx, sandbox);
  await wakeTask(tx, operation);
}

export async function letGoOfSandbox(tx: Tx, operation: OperationRow): Promise<void> {
  const sandbox = await lockSandbox(tx, operation.sandboxId);
  if (sandbox?.operationId === operation.id) await sandboxTransitions.freeIfOpen(tx, sandbox);
}

/** Whether someone had a hand in submitting it, and so may neither approve nor review it. */
export function isSubmitter({ submittedBy, lineage }: OperationRow, name: string): boolean {
  return submittedBy === name || (lineage?.submitters.includes(name) ?? false);
}
