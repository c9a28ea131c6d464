import { HandoffError } from "../../../common/errors.js";
import { labelled } from "../../../exporters/format/digest.js";
import { sameContent, type TreeRef } from "../../../exporters/format/tree.js";
import type { RequestOf } from "../../api/requests.js";
import type { WorkspaceRow } from "../../ledger/tables.js";
import { Ancestry } from "../../workspaces/forks/ancestry.js";
import { sourceDeleted, workspaceExists } from "../../workspaces/forks/links.js";
import { commonVersions, differing, mergeBaseOf } from "../../workspaces/forks/merge-base.js";
import { findSource, headOf } from "../../workspaces/forks/source.js";
import { mergeTrees } from "../../workspaces/merge/merge.js";
import { rulesOf } from "../../workspaces/merge/rules.js";
import { workspaceOf } from "../../workspaces/rows.js";
import { filled } from "../filled.js";
import type { Draft, TreeKind } from "./kind.js";

export function mergeKind({ from }: RequestOf<"merge">): TreeKind {
  const named = from.version === undefined ? from.workspace : `${from.workspace}@${from.version}`;
  return {
    runs: "tree",
    summary: `merge from ${named}`,
    operands: [named],
    targets: ["."],
    // What an approval guards depends on the head, so `sidesAgainst` names it.
    guarded: () => [],
    approvedLike: ["import"],
    namesBase: false,
    async pin(db, workspace) {
      const { tree, ...source } = await findSource(db, workspace, from);
      await commonVersions(new Ancestry(db), source, headOf(workspace));
      return { inputTree: tree, mergedFrom: source };
    },
    // A merge that changes no file still moves the base, and with it what this one would do.
    async boundHistory(db, { mergedFrom }, workspace) {
      const ancestry = new Ancestry(db);
      const bases = await ancestry.bases([filled(mergedFrom, "source")], [headOf(workspace)]);
      const trees = await Promise.all(bases.map((base) => ancestry.treeOf(base)));
      return { mergeBases: trees.map((tree) => (tree ? labelled(tree.digest) : null)) };
    },
    // With the source's side of each conflict, so that its diff shows all that it could change.
    async propose(draft) {
      const { db, editor, content, operation, base: head } = draft;
      const workspace = await workspaceOf(db, operation);
      const base = await baseAt(draft, workspace, operation.baseVersion ?? workspace.head);
      const rules = rulesOf(workspace, content, editor);
      const sides = { base, operation: filled(draft.input, "input"), head };
      const { tree, conflicts } = await mergeTrees(editor, sides, rules);
      if (conflicts.length === 0) return tree;
      const contested = new Set(conflicts.map(({ path }) => path));
      const choose = (path: string) => (contested.has(path) ? ("operation" as const) : undefined);
      return (await mergeTrees(editor, sides, { ...rules, choose })).tree;
    },
    // Another merge from the same source may have landed meanwhile, so the base is found anew for each head.
    async sidesAgainst(draft, workspace) {
      const { editor, operation } = draft;
      const [base, source] = [await baseAt(draft, workspace, workspace.head), filled(draft.input, "input")];
      // Whoever ends a hold is shown the merge anew.
      if (operation.approval && operation.state !== "held") await assertApprovedBase(draft, workspace, base);
      const guarded: string[] = [];
      // An approver saw one head. What has changed there since is not merged with, not even by line.
      for (const path of operation.approval ? await differing(editor.reader, draft.base, workspace.tree) : []) {
        const [before, after] = await Promise.all([base, source].map((tree) => editor.reader.lookup(tree, path)));
        if (!sameContent(before, after)) guarded.push(path);
      }
      return { base, operation: source, guarded };
    },
  };
}

async function assertApprovedBase(draft: Draft, workspace: WorkspaceRow, base: TreeRef): Promise<void> {
  const approvedAt = filled(draft.operation.baseVersion, "base");
  if (approvedAt === workspace.head || (await baseAt(draft, workspace, approvedAt)).digest === base.digest) return;
  const message = "its merge base changed after it was approved, so nothing was merged";
  throw new HandoffError("approval_stale", message, { details: { final: true } });
}

async function baseAt(
  { db, editor, content, operation, input }: Draft,
  workspace: WorkspaceRow,
  version: number,
): Promise<TreeRef> {
  const source = { ...filled(operation.mergedFrom, "source"), tree: filled(input, "input") };
  if (!(await workspaceExists(db, source.workspaceId))) throw sourceDeleted(source.workspace);
  return mergeBaseOf(db, editor, rulesOf(workspace, content, editor), source, { ...headOf(workspace), version });
}
