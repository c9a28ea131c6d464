import { exportTree } from "../../../exporters/export.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { RequestOf } from "../../api/requests.js";
import type { Context } from "../../app/context.js";
import type { DryRun } from "../../app/service.js";
import { mergeTrees } from "../merge/merge.js";
import { rulesOf } from "../merge/rules.js";
import { findWorkspace } from "../rows.js";
import { TreeEditor } from "../tree-editor.js";
import { mergeBaseOf } from "./merge-base.js";
import { findSource, headOf } from "./source.js";

type From = RequestOf<"merge">["from"];

async function sidesOf(context: Context, tenant: string, name: string, from: From) {
  const { db } = context.ledger;
  const workspace = await findWorkspace(db, tenant, name);
  const source = await findSource(db, workspace, from);
  const content = context.content(tenant);
  // A fixed time, so that looking twice stores nothing twice.
  const editor = new TreeEditor(content.reader, workspace.createdAt);
  const rules = rulesOf(workspace, content, editor);
  const base = await mergeBaseOf(db, editor, rules, source, headOf(workspace));
  return { workspace, source, content, editor, rules, base };
}

/** The merge base and the source's tree, both stored: what a merge would bring is their difference. */
export async function incomingTrees(
  context: Context,
  tenant: string,
  name: string,
  from: From,
): Promise<{ before: TreeRef; after: TreeRef }> {
  const { source, content, editor, base } = await sidesOf(context, tenant, name, from);
  // Only a base that was merged from several is not stored yet. Collection removes it again.
  if (editor.nodes.size > 0) await exportTree(content, { base: source.tree, tree: base, held: editor.nodes });
  return { before: base, after: source.tree };
}

/** Merges in memory. It stores nothing and records nothing. */
export async function dryRun(context: Context, tenant: string, name: string, from: From): Promise<DryRun> {
  const { workspace, source, editor, rules, base } = await sidesOf(context, tenant, name, from);
  const sides = { base, operation: source.tree, head: workspace.tree };
  const { tree, conflicts, notes } = await mergeTrees(editor, sides, rules);
  return {
    from: { workspace: source.workspace, version: source.version },
    head: workspace.head,
    upToDate: base.digest === source.tree.digest,
    conflicts,
    notes,
    reader: editor.reader,
    before: workspace.tree,
    after: tree,
  };
}
