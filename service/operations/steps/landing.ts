import { type Failure, HandoffError } from "../../../common/errors.js";
import { isOverLimit } from "../../../exporters/directory/scan/over-limit.js";
import { exportTree, type Verified } from "../../../exporters/export.js";
import type { FileEntry, TreeRef } from "../../../exporters/format/tree.js";
import type { Conflict, Execution, Handoff } from "../../api/operation.js";
import { treePath } from "../../api/requests.js";
import type { Context } from "../../app/context.js";
import type { OperationRow } from "../../ledger/tables.js";
import { BOTH_ADDED, mergeTrees, type Side } from "../../workspaces/merge/merge.js";
import { targetExists } from "../../workspaces/merge/overlay.js";
import { settingsOf, workspaceOf } from "../../workspaces/rows.js";
import { TreeEditor } from "../../workspaces/tree-editor.js";
import { filled } from "../filled.js";
import { assertUnmoved } from "../holds/choices.js";
import type { Resolving } from "../holds/holds.js";
import { kindOf } from "../kinds/index.js";

const MAX_NOTES = 1000;

export interface Commit {
  result: Verified;
  logs?: Verified;
  /** For an operation that has no receipt yet. */
  execution?: Execution;
  resolving?: Resolving;
  choices?: Record<string, Side>;
  /** The head that the choices were made against. */
  seen?: TreeRef;
}

/** What becomes of a result, given one particular head. */
export type Landing =
  /** With a `refusal`, the action succeeded and the head cannot take its result. */
  | { as: "salvage"; refusal?: Failure }
  | { as: "unchanged" }
  | { as: "conflict"; head: number; conflicts: Conflict[] }
  | { as: "head"; head: number; merged: Verified; merge: Handoff["merge"] };

/** P9: a result becomes the head as it is only if the head is still its base. Otherwise it is merged, or held. */
export async function landingOf(
  context: Context,
  operation: OperationRow,
  { result, execution, choices, seen }: Commit,
): Promise<Landing> {
  const kind = kindOf(operation);
  const base = filled(operation.baseTree, "base");
  const succeeded = filled(execution ?? operation.execution, "receipt").outcome === "succeeded";
  if (!succeeded && !(kind.runs === "action" && kind.keepsFailedRun)) return { as: "salvage" };
  // In the head, an entry that was left out would look deleted.
  if (operation.execution?.skipped.some(isOverLimit)) return { as: "salvage" };
  if (kind.runs === "action" && result.tree.digest === base.digest) return { as: "unchanged" };

  const workspace = await workspaceOf(context.ledger.db, operation);
  const { head } = workspace;
  const content = context.content(operation.tenant);
  const read = (file: FileEntry) => content.readFile(file);
  if (seen && choices) {
    const trees = { base, operation: result.tree, seen };
    await assertUnmoved({ reader: content.reader, read }, workspace, trees, Object.keys(choices));
  }
  if (workspace.tree.digest === base.digest) return { as: "head", head, merged: result, merge: null };

  const refusal = !choices && (await kind.refusal?.(content.reader, workspace.tree));
  if (refusal) return { as: "salvage", refusal };

  const editor = new TreeEditor(content.reader, context.now());
  const guarded = kind.guarded(operation.approval !== null).map(treePath);
  const onConflict = kind.runs === "tree" ? kind.onConflict : undefined;
  // An approver saw one head, so approved work does not overwrite what came after it.
  const forced = onConflict === "overwrite" && guarded.length === 0;
  const choose = (path: string): Side | undefined => {
    if (choices && Object.hasOwn(choices, path)) return choices[path];
    return forced ? "operation" : undefined;
  };
  const sides = { base, operation: result.tree, head: workspace.tree };
  const { cache, merge } = settingsOf(workspace);
  const rules = { cache, lines: merge === "lines", guarded, choose, read };
  const { tree, conflicts, notes } = await mergeTrees(editor, sides, rules);
  if (conflicts.length === 0) {
    const merged = await exportTree(content, { base: workspace.tree, tree, held: editor.nodes });
    return { as: "head", head, merged, merge: { head, notes: notes.slice(0, MAX_NOTES) } };
  }
  const added = onConflict === "refuse_added" && conflicts.find(({ reason }) => reason === BOTH_ADDED);
  if (added && !choices) throw targetExists(added.path);
  if (!choices) return { as: "conflict", head, conflicts };
  const shown = conflicts.slice(0, 10).map(({ path }) => JSON.stringify(path));
  const message = `choose "operation" or "head" for ${shown.join(", ")}${conflicts.length > shown.length ? " and more" : ""}`;
  throw new HandoffError("unresolved_conflict", message, { details: { conflicts } });
}
