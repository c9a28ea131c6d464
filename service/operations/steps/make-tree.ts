import { exportTree } from "../../../exporters/export.js";
import { TreeEditor } from "../../workspaces/tree-editor.js";
import { filled } from "../filled.js";
import type { TreeKind } from "../kinds/kind.js";
import type { LeasedOperation } from "../leased.js";
import { waitsForWriters } from "../processes/preparation.js";
import { plainReceipt } from "../receipt.js";
import { commit } from "./commit.js";

/** Carries out a kind that needs no sandbox. Its only effect is its commit, so it is safe to repeat until then. */
export async function makeTree(leased: LeasedOperation, kind: TreeKind): Promise<void> {
  const { context, operation, signal } = leased;
  const startedAt = context.now();
  await context.journal.assertCurrent();
  const content = context.content(operation.tenant);
  const base = filled(operation.baseTree, "base");
  const editor = new TreeEditor(content.reader, startedAt);
  const made = await kind.propose({
    db: context.ledger.db,
    operation,
    editor,
    content,
    base,
    input: operation.inputTree,
  });
  const tree = made.digest === base.digest ? base : made;
  const result = await exportTree(content, { base, tree, held: editor.nodes, signal });
  if (await waitsForWriters(leased, { from: base, to: tree })) return;
  const execution = plainReceipt(kind, {
    tree,
    outputs: [],
    skipped: [],
    startedAt,
    endedAt: context.now(),
  });
  const { source } = operation;
  await commit(context, leased, { result, execution: { ...execution, ...(source && { source }) } });
}
