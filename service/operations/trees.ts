import { failureOf, HandoffError, hasCode } from "../../common/errors.js";
import { exportTree } from "../../exporters/export.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { Context } from "../app/context.js";
import type { OperationTrees } from "../app/service.js";
import type { OperationRow } from "../ledger/tables.js";
import { workspaceOf } from "../workspaces/rows.js";
import { TreeEditor } from "../workspaces/tree-editor.js";
import { kindOf } from "./kinds/index.js";
import { salvageOf } from "./salvage.js";

export async function treesOf(context: Context, operation: OperationRow): Promise<OperationTrees> {
  if (operation.pruned) throw new HandoffError("content_pruned", `retention removed the files of ${operation.id}`);
  const base = operation.baseTree ?? (await workspaceOf(context.ledger.db, operation)).tree;
  const { resultTree: result, pruned } = (await salvageOf(context.ledger.db, operation))?.salvage ?? operation;
  if (pruned) throw new HandoffError("content_pruned", `retention removed the salvage of ${operation.id}`);
  if (result || !operation.open) return { base, result, proposed: null };
  try {
    return { base, result, proposed: await storeProposal(context, operation, base) };
  } catch (error) {
    if (!hasCode(error, "target_exists", "not_empty", "invalid_path", "workspace_not_found", "base_pruned"))
      throw error;
    return { base, result, proposed: null, refusal: failureOf(error, "internal_error") };
  }
}

/** Stored, so that an approver can browse and diff it like any tree. Collection removes it if it never commits. */
async function storeProposal(context: Context, operation: OperationRow, base: TreeRef): Promise<TreeRef | null> {
  const kind = kindOf(operation);
  if (kind.runs === "scan" || !kind.propose) return null;
  const content = context.content(operation.tenant);
  // The time of submission, so that looking twice stores nothing twice.
  const editor = new TreeEditor(content.reader, operation.createdAt);
  const tree = await kind.propose({
    db: context.ledger.db,
    operation,
    editor,
    content,
    base,
    input: operation.inputTree,
  });
  return tree && (await exportTree(content, { base, tree, held: editor.nodes })).tree;
}
