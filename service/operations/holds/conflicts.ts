import { HandoffError } from "../../../common/errors.js";
import { labelled } from "../../../exporters/format/digest.js";
import type { Context } from "../../app/context.js";
import type { OpenConflicts } from "../../app/service.js";
import type { OperationRow } from "../../ledger/tables.js";
import { rulesOf } from "../../workspaces/merge/rules.js";
import { workspaceOf } from "../../workspaces/rows.js";
import { filled } from "../filled.js";
import { mergeWithHead } from "../steps/merge-with-head.js";
import { findHold } from "./holds.js";

/** A hold lists the conflicts with the head as it was. These are the ones that a resolution would meet now. */
export async function openConflicts(context: Context, operation: OperationRow): Promise<OpenConflicts> {
  const { id, state, holdDigest, tenant } = operation;
  if (!holdDigest) throw new HandoffError("not_held", `${id} is ${state}, and has no open hold`);
  await findHold(context.ledger.db, operation, holdDigest, "merge");
  const workspace = await workspaceOf(context.ledger.db, operation);
  const result = filled(operation.resultTree, "result");
  const { editor, sides, conflicts } = await mergeWithHead(context, operation, workspace, result);
  const byLine = Object.fromEntries(conflicts.map(({ path }) => [path, "lines" as const]));
  const tried = await mergeWithHead(context, operation, workspace, result, byLine);
  const left = new Set(tried.conflicts.map(({ path }) => path));
  return {
    hold: labelled(holdDigest),
    head: workspace.head,
    conflicts: conflicts.map((conflict) => ({ ...conflict, byLine: !left.has(conflict.path) })),
    trees: sides,
    contents: { reader: editor.reader, read: rulesOf(workspace, context.content(tenant), editor).read },
  };
}
