import { HandoffError } from "../../../common/errors.js";
import { splitPath } from "../../../exporters/format/names.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import { diffTrees } from "../../../exporters/format/tree-diff.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";
import { treePath } from "../../api/requests.js";
import type { Db } from "../../ledger/database.js";
import type { VersionId } from "../../ledger/tables.js";
import { type Merged, type MergeRules, mergeTrees } from "../merge/merge.js";
import type { TreeEditor } from "../tree-editor.js";
import { Ancestry } from "./ancestry.js";

/** Merges that cross again and again need ever more merges of bases. Past this many, what differs is a conflict. */
const MAX_MERGED_BASES = 64;

/** A version, with the name of its workspace for messages. */
export type NamedVersion = VersionId & { workspace: string };

/** Throws `no_merge_base` unless the two go back to one workspace. */
export async function commonVersions(
  ancestry: Ancestry,
  source: NamedVersion,
  target: NamedVersion,
): Promise<VersionId[]> {
  const bases = await ancestry.bases([source], [target]);
  if (bases.length > 0) return bases;
  const message = `version ${source.version} of ${source.workspace} shares no history with ${target.workspace}; only forks merge, so use an import`;
  throw new HandoffError("no_merge_base", message);
}

/**
 * The tree that both have built on. Where merges have crossed there are several, and they are merged into one first,
 * which then exists only in `editor`. Throws `no_merge_base` or `base_pruned`.
 */
export async function mergeBaseOf(
  db: Db,
  editor: TreeEditor,
  rules: MergeRules,
  source: NamedVersion & { tree: TreeRef },
  target: NamedVersion,
): Promise<TreeRef> {
  const ancestry = new Ancestry(db);
  let merges = 0;
  const treeOf = async (id: VersionId): Promise<TreeRef | undefined> =>
    id.workspaceId === source.workspaceId && id.version === source.version ? source.tree : ancestry.treeOf(id);

  async function combined([first, ...rest]: VersionId[]): Promise<TreeRef | undefined> {
    let head = first && (await treeOf(first));
    for (const [index, next] of rest.entries()) {
      const operation = await treeOf(next);
      if (!first || !head || !operation) return undefined;
      const earlier = [first, ...rest.slice(0, index)];
      const base = ++merges > MAX_MERGED_BASES ? undefined : await combined(await ancestry.bases(earlier, [next]));
      const merged: Merged | undefined = base && (await mergeTrees(editor, { base, operation, head }, rules));
      const undecided = merged?.conflicts.map(({ path }) => treePath(path));
      head = await withUnknown(
        editor,
        merged?.tree ?? head,
        undecided ?? (await differing(editor.reader, head, operation)),
      );
    }
    return head;
  }

  const base = await combined(await commonVersions(ancestry, source, target));
  if (base) return base;
  const message = `what version ${source.version} of ${source.workspace} shares with ${target.workspace} is no longer kept, so only an import can bring its files`;
  throw new HandoffError("base_pruned", message, { details: { final: true } });
}

/** Puts there what neither side can hold, so that the sides are in conflict unless they agree. */
async function withUnknown(editor: TreeEditor, tree: TreeRef, paths: string[]): Promise<TreeRef> {
  const unknown = {
    type: "link",
    name: "",
    mtime: 0,
    target: `(the merge bases differ here: ${tree.digest})`,
  } as const;
  let marked = tree;
  // In this order a folder comes after what it holds, and so replaces it.
  for (const path of paths.toSorted().reverse()) marked = await editor.put(marked, path, unknown);
  return marked;
}

/** The paths that differ, without what lies below one that is not a folder in both. */
export async function differing(reader: TreeReader, a: TreeRef, b: TreeRef): Promise<string[]> {
  const paths: string[] = [];
  const opened = new Set([""]);
  for await (const changes of diffTrees(reader, a, b)) {
    for (const { path, before, after } of changes) {
      if (!opened.has(splitPath(path).slice(0, -1).join("/"))) continue;
      if (before?.type === "folder" && after?.type === "folder" && before.mode === after.mode) opened.add(path);
      else paths.push(path);
    }
  }
  return paths;
}
