import { type Failure, HandoffError } from "../../../common/errors.js";
import { isOverLimit } from "../../../exporters/directory/scan/over-limit.js";
import { exportTree, type Verified } from "../../../exporters/export.js";
import type { FileEntry, TreeRef } from "../../../exporters/format/tree.js";
import type { Conflict, Execution, Handoff, MergeNote } from "../../api/operation.js";
import type { Context } from "../../app/context.js";
import type { OperationRow } from "../../ledger/tables.js";
import { BOTH_ADDED } from "../../workspaces/merge/merge.js";
import { targetExists } from "../../workspaces/merge/overlay.js";
import { workspaceOf } from "../../workspaces/rows.js";
import { filled } from "../filled.js";
import { assertUnmoved, type Choices } from "../holds/choices.js";
import type { Resolving } from "../holds/holds.js";
import { kindOf } from "../kinds/index.js";
import { mergeWithHead } from "./merge-with-head.js";

const MAX_NOTES = 1000;

export interface Commit {
  result: Verified;
  logs?: Verified;
  /** For an operation that has no receipt yet. */
  execution?: Execution;
  resolving?: Resolving;
  choices?: Choices;
  /** The head that the choices were made against. */
  seen?: TreeRef;
}

/** What becomes of a result, given one particular head. */
export type Landing =
  /** With a `refusal`, the action succeeded and the head cannot take its result. */
  | { as: "salvage"; refusal?: Failure }
  | { as: "unchanged" }
  | { as: "conflict"; head: number; conflicts: Conflict[] }
  /** With `bringsHistory`, the head gains a version of another workspace that it lacked. */
  | { as: "head"; head: number; merged: Verified; merge: Handoff["merge"]; bringsHistory?: boolean };

/** P9: a result becomes the head as it is only if the head is still its base. Otherwise it is merged, or held. */
export async function landingOf(
  context: Context,
  operation: OperationRow,
  { result, execution, choices, seen }: Commit,
): Promise<Landing> {
  const kind = kindOf(operation);
  const base = filled(operation.baseTree, "base");
  const { outcome, onFailure } = filled(execution ?? operation.execution, "receipt");
  const keeps = onFailure === "keep" || (kind.runs === "action" && kind.keepsFailedRun);
  if (outcome !== "succeeded" && !keeps) return { as: "salvage" };
  // In the head, an entry that was left out would look deleted.
  if (operation.execution?.skipped.some(isOverLimit)) return { as: "salvage" };
  if (kind.runs === "action" && result.tree.digest === base.digest) return { as: "unchanged" };

  const workspace = await workspaceOf(context.ledger.db, operation);
  const { head } = workspace;
  const content = context.content(operation.tenant);
  if (seen && choices) {
    const trees = { base, operation: result.tree, seen };
    const contents = { reader: content.reader, read: (file: FileEntry) => content.readFile(file) };
    // A merge by line drops nothing, whatever the head holds by now.
    const dropping = Object.keys(choices).filter((path) => choices[path] !== "lines");
    await assertUnmoved(contents, workspace, trees, dropping);
  }
  if (workspace.tree.digest === base.digest && !operation.mergedFrom) {
    assertContentUsed(choices, []);
    return { as: "head", head, merged: result, merge: null };
  }

  const refusal = !choices && (await kind.refusal?.(content.reader, workspace.tree));
  if (refusal) return { as: "salvage", refusal };

  const { editor, sides, tree, conflicts, notes } = await mergeWithHead(
    context,
    operation,
    workspace,
    result.tree,
    choices,
  );
  if (conflicts.length === 0) {
    assertContentUsed(choices, notes);
    const merged = await exportTree(content, { base: workspace.tree, tree, held: editor.nodes });
    const bringsHistory = operation.mergedFrom !== null && sides.base.digest !== sides.operation.digest;
    return { as: "head", head, merged, merge: { head, notes: recorded(notes) }, bringsHistory };
  }
  const refusesAdded = kind.runs === "tree" && kind.onConflict === "refuse_added";
  const added = refusesAdded && conflicts.find(({ reason }) => reason === BOTH_ADDED);
  if (added && !choices) throw targetExists(added.path);
  if (!choices) return { as: "conflict", head, conflicts };
  throw unresolved(conflicts, choices);
}

/** Every file that no sandbox made is named, however many other notes there are. */
function recorded(notes: MergeNote[]): MergeNote[] {
  let others = 0;
  return notes.filter(({ kept }) => kept === "both" || kept === "given" || others++ < MAX_NOTES);
}

/** Content for a path that has no conflict would be dropped in silence. */
function assertContentUsed(choices: Choices = {}, notes: MergeNote[]): void {
  const used = new Set(notes.filter(({ kept }) => kept === "given").map(({ path }) => path));
  const unused = Object.keys(choices).find((path) => typeof choices[path] === "object" && !used.has(path));
  if (unused === undefined) return;
  const message = `nothing was merged: ${JSON.stringify(unused)} is not in conflict, so it takes no content; write it afterwards`;
  throw new HandoffError("invalid_request", message);
}

function unresolved(conflicts: Conflict[], choices: Choices): HandoffError {
  const shown = conflicts.slice(0, 10).map(({ path, reason }) => {
    const choice = Object.hasOwn(choices, path) ? choices[path] : undefined;
    const why = choice === "lines" ? reason : "a folder or a family takes no content";
    return JSON.stringify(path) + (choice ? ` (${why})` : "");
  });
  const message = `choose "operation" or "head" for ${shown.join(", ")}${conflicts.length > shown.length ? " and more" : ""}`;
  return new HandoffError("unresolved_conflict", message, { details: { conflicts } });
}
