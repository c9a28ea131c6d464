import type { Tx } from "../ledger/ledger.js";
import type { OperationRow } from "../ledger/tables.js";

/** An event's subject and data: what every event about an operation says, and `more`. */
export function eventAbout<const More extends object>(operation: OperationRow, more: More) {
  const { id, task, request, state, error } = operation;
  const data = { task, kind: request.kind, state, ...(error && { code: error.code }), ...more };
  return { ...subjectOf(operation), operationId: id, data };
}

export function announceState(tx: Tx, operation: OperationRow): void {
  const { state, handoff, execution } = operation;
  const outputs = execution?.outputs.map(({ path, digest, size }) => ({ path, digest, size }));
  const result = state === "completed" && { version: handoff?.version, treeDigest: handoff?.treeDigest, outputs };
  tx.emit({ ...eventAbout(operation, result || {}), type: `operation.${state}` });
}

export function subjectOf({
  tenant,
  workspaceId,
  workspace,
}: OperationRow): Pick<OperationRow, "tenant" | "workspaceId" | "workspace"> {
  return { tenant, workspaceId, workspace };
}
