import type { Seal } from "../../../sandbox-adapters/runner/protocol.js";
import type { Tx } from "../../ledger/ledger.js";
import type { OperationRow, ProcessRow, SandboxRow } from "../../ledger/tables.js";
import { activeProcesses, isLive, noteStatuses, processIdOf } from "../../sandboxes/processes/rows.js";
import { announceProcess, processTransitions, recordProcess } from "../../sandboxes/processes/transitions.js";
import { actionKindOf } from "../kinds/index.js";

/** Records the process that a sealed action started, and what its seal says of the others. */
export async function noteSeal(tx: Tx, operation: OperationRow, seal: Seal, sandbox: SandboxRow): Promise<void> {
  if (!seal.processes) return;
  const { id: operationId, tenant, workspaceId, workspace, task } = operation;
  const active = await activeProcesses(tx.db, operation);
  const known = active.filter(({ sandboxId }) => sandboxId === sandbox.id);
  const { starts } = actionKindOf(operation);
  const id = processIdOf(operationId);
  // A ledger that was rebuilt can have the process and still lack the seal.
  const isNew =
    seal.process &&
    starts &&
    !(await tx.db.selectFrom("processes").select("id").where("id", "=", id).executeTakeFirst());
  if (isNew && seal.process) {
    const process: ProcessRow = {
      id,
      tenant,
      workspaceId,
      workspace,
      task,
      operationId,
      sandboxId: sandbox.id,
      environment: sandbox.environment,
      name: seal.process.name,
      spec: starts,
      approved: operation.approval ? 1 : 0,
      state: "running",
      open: 1,
      unstored: 1,
      restartDue: 0,
      exitCode: null,
      signal: null,
      error: null,
      storedVersion: null,
      logTree: null,
      logStart: null,
      checkedAt: tx.now,
      startedAt: tx.now,
      endedAt: null,
    };
    await tx.db.insertInto("processes").values(process).execute();
    // The address that someone has open goes on working after a restart.
    if (starts.restarts)
      await tx.db.updateTable("previews").set({ processId: id }).where("processId", "=", starts.restarts).execute();
    recordProcess(tx, process);
    announceProcess(tx, process);
    await noteStatuses(tx, [...known, process], seal.processes);
    for (const earlier of await activeProcesses(tx.db, operation)) {
      const isReplaced = earlier.id !== id && earlier.name === process.name && earlier.restartDue && !isLive(earlier);
      if (isReplaced) await processTransitions.clearRestartIfEnded(tx, earlier);
    }
  } else {
    await noteStatuses(tx, known, seal.processes);
  }
}
