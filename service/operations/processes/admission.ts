import type { Failure } from "../../../common/errors.js";
import type { Tx } from "../../ledger/ledger.js";
import type { OperationRow, ProcessRow } from "../../ledger/tables.js";
import { activeProcesses, isLive } from "../../sandboxes/processes/rows.js";
import { sandboxOfTask } from "../../sandboxes/rows.js";
import { kindOf } from "../kinds/index.js";
import { endOperation } from "../rows.js";
import { operationTransitions } from "../transitions.js";
import { checkpointAhead, checkpointsAheadOf, putAheadOf, restartAhead } from "./ahead.js";

/**
 * Lets an action pass unless a restart or a checkpoint must come first, or its process is not there. `judged` says that
 * it is about to be refused or put up for approval, which must be by a head that has what the processes wrote.
 */
export async function passesProcesses(
  tx: Tx,
  operation: OperationRow,
  seen: ProcessRow[],
  judged: boolean,
): Promise<boolean> {
  const kind = kindOf(operation);
  if (kind.runs !== "action" || (seen.length === 0 && kind.writesTo === undefined)) return true;
  const processes = await activeProcesses(tx.db, operation);
  const due = await nextRestart(tx, operation, processes);
  if (due) {
    await restartAhead(tx, operation, due, kind.writesTo === undefined ? kind.environment : due.environment);
    return false;
  }
  if (kind.writesTo !== undefined && !processes.some((each) => isLive(each) && each.name === kind.writesTo)) {
    await endOperation(
      tx,
      operation,
      operationTransitions.failIfUnstarted,
      await absence(tx, operation, kind.writesTo),
    );
    return false;
  }
  const unstored = processes.filter((each) => each.unstored);
  if (!judged || unstored.length === 0 || (await checkpointsAheadOf(tx.db, operation)).length > 0) return true;
  if (!(await sandboxOfTask(tx.db, operation).executeTakeFirst())?.syncedTree) return true;
  await checkpointAhead(tx, operation, unstored);
  return false;
}

/** A process is restarted once for one action, so that syncs which keep stopping it cannot keep the action waiting. */
async function nextRestart(tx: Tx, operation: OperationRow, processes: ProcessRow[]): Promise<ProcessRow | undefined> {
  const { request } = operation;
  const due = processes.filter(({ restartDue }) => restartDue);
  if (due.length === 0 || (request.kind === "start" && request.restarts)) return undefined;
  const started = [operation, ...(await putAheadOf(tx.db, operation))].flatMap((each) =>
    each.request.kind === "start" ? each.request.name : [],
  );
  return due.find(({ name }) => !started.includes(name));
}

async function absence(tx: Tx, { workspaceId, task }: OperationRow, name: string): Promise<Failure> {
  const named = tx.db
    .selectFrom("processes")
    .select("state")
    .where((row) => row.and({ workspaceId, task, name }));
  const last = await named.orderBy("id", "desc").limit(1).executeTakeFirst();
  if (!last) return { code: "process_not_found", message: `task ${task} has no process named ${name}` };
  return {
    code: "process_ended",
    message: `process ${name} has ended: it ${last.state === "exited" ? "" : "was "}${last.state}`,
  };
}
