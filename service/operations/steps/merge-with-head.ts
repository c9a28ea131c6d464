import type { TreeRef } from "../../../exporters/format/tree.js";
import { treePath } from "../../api/requests.js";
import type { Context } from "../../app/context.js";
import type { OperationRow, WorkspaceRow } from "../../ledger/tables.js";
import { type Choice, type Merged, mergeTrees, type Sides } from "../../workspaces/merge/merge.js";
import { rulesOf } from "../../workspaces/merge/rules.js";
import { TreeEditor } from "../../workspaces/tree-editor.js";
import { filled } from "../filled.js";
import type { Choices } from "../holds/choices.js";
import { kindOf } from "../kinds/index.js";

export interface MergedWithHead extends Merged {
  /** It has what the merge made, none of which is stored yet. */
  editor: TreeEditor;
  sides: Sides<TreeRef>;
}

/** Merges an operation's result with a workspace's head, in memory, by the rules of its kind and the settings. */
export async function mergeWithHead(
  context: Context,
  operation: OperationRow,
  workspace: WorkspaceRow,
  result: TreeRef,
  choices: Choices = {},
): Promise<MergedWithHead> {
  const kind = kindOf(operation);
  const content = context.content(operation.tenant);
  const editor = new TreeEditor(content.reader, context.now());
  const base = filled(operation.baseTree, "base");
  const draft = { db: context.ledger.db, operation, editor, content, base, input: operation.inputTree };
  const { guarded, ...own } = (kind.runs === "tree" && (await kind.sidesAgainst?.(draft, workspace))) || {
    base,
    operation: result,
    guarded: kind.guarded(operation.approval !== null).map(treePath),
  };
  const sides = { ...own, head: workspace.tree };
  // An approver saw one head, so approved work does not overwrite what came after it.
  const forced = kind.runs === "tree" && kind.onConflict === "overwrite" && guarded.length === 0;
  const choose = (path: string): Choice | undefined => {
    if (Object.hasOwn(choices, path)) return choices[path];
    return forced ? "operation" : undefined;
  };
  const merged = await mergeTrees(editor, sides, {
    ...rulesOf(workspace, content, editor),
    guarded,
    outputs: kind.outputs?.map(({ path }) => path),
    choose,
  });
  return { ...merged, editor, sides };
}
