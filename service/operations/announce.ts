import type { Tx } from "../ledger/ledger.js";
import type { OperationRow } from "../ledger/tables.js";

/** An event's subject and data: what every event about an operation says, and `more`. */
export function eventAbout<const More extends object>(operation: OperationRow, more: More) {
  const { id, task, request, state, error } = operation;
  const data = { task, kind: request.kind, state, ...(error && { code: error.code }), ...more };
  return { ...subjectOf(operation), operationId: id, data };
}

export function announceState(tx: Tx, operation: OperationRow): void {
  tx.emit({ ...eventAbout(operation, {}), type: `operation.${operation.state}` });
}

export function subjectOf({
  tenant,
  workspaceId,
  workspace,
}: OperationRow): Pick<OperationRow, "tenant" | "workspaceId" | "workspace"> {
  return { tenant, workspaceId, workspace };
}
