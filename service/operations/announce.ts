import type { Tx } from "../ledger/ledger.js";
import type { OperationRow } from "../ledger/tables.js";

export function announceOperation(
  tx: Tx,
  operation: OperationRow,
  what: string,
  more: Record<string, unknown> = {},
): void {
  const { id, task, request, state, error } = operation;
  const data = { task, kind: request.kind, state, ...(error && { code: error.code }), ...more };
  tx.emit({ ...subjectOf(operation), operationId: id, type: `operation.${what}`, data });
}

export function subjectOf({
  tenant,
  workspaceId,
  workspace,
}: OperationRow): Pick<OperationRow, "tenant" | "workspaceId" | "workspace"> {
  return { tenant, workspaceId, workspace };
}
