import { Readable } from "node:stream";
import { exportTree } from "../../exporters/export.js";
import { HandoffError, hasCode } from "../../exporters/format/errors.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { Context } from "../context.js";
import type { OperationRow } from "../ledger/tables.js";
import type { OperationTrees } from "../service.js";
import { workspaceOf } from "../workspaces/rows.js";
import { NEW_FILE_MODE, TreeEditor } from "../workspaces/tree-editor.js";
import { directResult } from "./direct.js";
import { salvageOf } from "./salvage.js";

export async function treesOf(context: Context, operation: OperationRow): Promise<OperationTrees> {
  if (operation.pruned) throw new HandoffError("content_pruned", `retention removed the files of ${operation.id}`);
  const base = operation.baseTree ?? (await workspaceOf(context.ledger.db, operation)).tree;
  const { resultTree: result, pruned } = (await salvageOf(context.ledger.db, operation))?.salvage ?? operation;
  if (pruned) throw new HandoffError("content_pruned", `retention removed the salvage of ${operation.id}`);
  return { base, result, proposed: result || !operation.open ? null : await storeProposal(context, operation, base) };
}

/** Stored, so that an approver can browse and diff it like any tree. Collection removes it if it never commits. */
async function storeProposal(context: Context, operation: OperationRow, base: TreeRef): Promise<TreeRef | null> {
  const content = context.content(operation.tenant);
  // The time of submission, so that looking twice stores nothing twice.
  const editor = new TreeEditor(content.reader, operation.createdAt);
  try {
    const tree = await propose(context, editor, operation, base);
    return tree && (await exportTree(content, { base, tree, held: editor.nodes })).tree;
  } catch (error) {
    if (hasCode(error, "target_exists")) return null;
    throw error;
  }
}

async function propose(
  context: Context,
  editor: TreeEditor,
  operation: OperationRow,
  base: TreeRef,
): Promise<TreeRef | null> {
  const { request } = operation;
  switch (request.kind) {
    case "import":
    case "revert":
      return directResult(editor, operation, base);
    case "write": {
      const staging = context.content(operation.tenant).stage();
      const file = await staging.addFile(Readable.from([Buffer.from(request.content, request.encoding)]));
      await staging.finish();
      const existing = await editor.reader.lookup(base, request.path);
      const mode = existing?.type === "file" ? existing.mode : NEW_FILE_MODE;
      return editor.put(base, request.path, { type: "file", name: "", mode, mtime: editor.mtime, ...file });
    }
    case "copy":
    case "move": {
      const entry = await editor.reader.lookup(base, request.source);
      if (!entry) return null;
      const rest = request.kind === "move" ? await editor.put(base, request.source, undefined) : base;
      return editor.put(rest, request.destination, entry);
    }
    case "delete":
      return editor.put(base, request.path, undefined);
    case "exec":
    case "checkpoint":
      return null;
  }
}
