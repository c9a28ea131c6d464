import { type OperationRequest, operationRequest, type RequestOf } from "../../api/requests.js";
import { SERVICE_IDENTITY } from "../../app/service.js";
import type { Db } from "../../ledger/database.js";
import type { Tx } from "../../ledger/ledger.js";
import type { OperationRow, ProcessRow } from "../../ledger/tables.js";
import { frontOf, nextPosition } from "../../ledger/task-order.js";
import { processTransitions } from "../../sandboxes/processes/transitions.js";
import { letGoOfSandbox, newOperation } from "../rows.js";
import { enqueue } from "../submit.js";
import { operationTransitions } from "../transitions.js";

// The service submits two things for processes: a checkpoint of what they wrote, and a restart.

/** Of the processes' sandbox, as its task's next operation or its last. The workspace must be locked. */
export async function enqueueCheckpoint(tx: Tx, processes: ProcessRow[], place: "first" | "last"): Promise<void> {
  const [process] = processes as [ProcessRow];
  const front = place === "first" ? await frontOf(tx.db, process) : undefined;
  const position = front ? front.position - 1 : await nextPosition(tx, process);
  await enqueue(tx, checkpointOf(tx, processes, position), front !== undefined || position === 0);
}

/** Sends an operation back to wait for a checkpoint, which leaves the processes paused for it. */
export async function checkpointAhead(tx: Tx, operation: OperationRow, processes: ProcessRow[]): Promise<void> {
  await putAhead(tx, operation, checkpointOf(tx, processes, operation.position - 1, operation.id));
}

/** Sends an action back to wait for a new `start` of the process, in the environment that the action names. */
export async function restartAhead(
  tx: Tx,
  operation: OperationRow,
  process: ProcessRow,
  environment: string | undefined,
): Promise<void> {
  const first = await tx.db
    .selectFrom("operations")
    .selectAll()
    .where("id", "=", process.operationId)
    .executeTakeFirstOrThrow();
  await processTransitions.clearRestartIfEnded(tx, process);
  // A rebuild can lose a request, and then nothing says what to start.
  if (first.request.kind !== "start") return;
  const { environment: _named, ...same } = first.request;
  const request: RequestOf<"start"> = {
    ...same,
    ...(environment !== undefined && { environment }),
    requireApproval: process.approved === 1,
    restarts: process.id,
    before: operation.id,
  };
  await putAhead(
    tx,
    operation,
    newOperation(process, request, first.submittedBy, tx.now, { position: operation.position - 1 }),
  );
}

/** What the service has put ahead of an operation so far, oldest first. */
export async function putAheadOf(
  db: Db,
  { id, workspaceId, task, position }: OperationRow,
): Promise<Pick<OperationRow, "request" | "state" | "error">[]> {
  const rows = await db
    .selectFrom("operations")
    .select(["request", "state", "error"])
    .where((row) => row.and({ workspaceId, task, position: position - 1 }))
    .where("id", ">", id)
    .orderBy("id")
    .execute();
  return rows.filter(({ request }) => "before" in request && request.before === id);
}

export async function checkpointsAheadOf(db: Db, operation: OperationRow): ReturnType<typeof putAheadOf> {
  return (await putAheadOf(db, operation)).filter(({ request }) => request.kind === "checkpoint");
}

function checkpointOf(tx: Tx, processes: ProcessRow[], position: number, before?: string): OperationRow {
  const [process] = processes as [ProcessRow];
  const plain = operationRequest.parse({ kind: "checkpoint", task: process.task }) as RequestOf<"checkpoint">;
  const request: OperationRequest = {
    ...plain,
    processes: [...new Set(processes.map(({ name }) => name))],
    ...(before && { before }),
  };
  return newOperation(process, request, SERVICE_IDENTITY, tx.now, { position, sandboxId: process.sandboxId });
}

/** The end of what is ahead of it wakes it. */
export async function sendBackToWait(tx: Tx, operation: OperationRow): Promise<void> {
  await letGoOfSandbox(tx, operation);
  await operationTransitions.requeueIfOvertaken(tx, operation);
}

async function putAhead(tx: Tx, operation: OperationRow, first: OperationRow): Promise<void> {
  await sendBackToWait(tx, operation);
  await enqueue(tx, first, true);
}
