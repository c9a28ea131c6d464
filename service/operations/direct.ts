import { exportTree } from "../../exporters/export.js";
import { refOf, type TreeRef } from "../../exporters/format/tree.js";
import { contentOf } from "../../exporters/format/tree-diff.js";
import { rootEntry } from "../../exporters/format/tree-reader.js";
import { treePath } from "../api/requests.js";
import type { OperationRow } from "../ledger/tables.js";
import { overlayTree } from "../workspaces/overlay.js";
import { TreeEditor } from "../workspaces/tree-editor.js";
import { namesItsBase } from "./binding.js";
import { commit } from "./commit.js";
import { filled, type LeasedOperation } from "./leased.js";
import { plainReceipt } from "./receipt.js";

/** What an import or a revert makes of its base. */
export async function directResult(
  editor: TreeEditor,
  { request, inputTree }: OperationRow,
  base: TreeRef,
): Promise<TreeRef> {
  const input = filled(inputTree, "input");
  if (request.kind !== "import") return refOf(contentOf(await editor.replacing(rootEntry(base), rootEntry(input))));
  return overlayTree(editor, base, input, {
    prefix: treePath(request.prefix),
    replace: request.mode === "replace",
    // Whoever names a base has seen its files; what the head did to them since is the merge's business.
    overwrite: request.overwrite || namesItsBase(request),
  });
}

/** Carries out an import or a revert. Its only effect is its commit, so it is safe to repeat until then. */
export async function runDirect(leased: LeasedOperation): Promise<void> {
  const { context, operation, signal } = leased;
  const startedAt = context.now();
  await context.journal.assertCurrent();
  const content = context.content(operation.tenant);
  const base = filled(operation.baseTree, "base");
  const editor = new TreeEditor(content.reader, startedAt);
  const made = await directResult(editor, operation, base);
  const tree = made.digest === base.digest ? base : made;
  const result = await exportTree(content, { base, tree, held: editor.nodes, signal });
  const execution = plainReceipt(operation.request, {
    tree,
    outputs: [],
    skipped: [],
    startedAt,
    endedAt: context.now(),
  });
  await commit(context, leased, { result, execution });
}
