import { HandoffError, hasCode } from "../../../common/errors.js";
import { unlabelled } from "../../../exporters/format/digest.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";
import { type ImportFrom, type RequestOf, treePath } from "../../api/requests.js";
import type { Db } from "../../ledger/database.js";
import type { WorkspaceRow } from "../../ledger/tables.js";
import { overlayTree } from "../../workspaces/merge/overlay.js";

import { filled } from "../filled.js";
import { findOperation } from "../rows.js";
import { locateImport } from "../source.js";
import { baseAt } from "./base-at.js";
import type { Pinned, TreeKind } from "./kind.js";

export function importKind(request: RequestOf<"import">): TreeKind {
  const { tree, from, mode, prefix, overwrite, baseVersion, baseOperation } = request;
  const namesBase = baseVersion !== undefined || baseOperation !== undefined;
  return {
    runs: "tree",
    summary: `import${from ? ` ${spelled(from)}` : ""} (${mode}${prefix === "." ? "" : ` under ${prefix}`})`,
    operands: from ? [spelled(from), prefix] : [prefix],
    targets: [prefix],
    // It merges with the head, unless a person approved it against one particular head.
    guarded: (approved) => (approved && !namesBase ? [prefix] : []),
    // The base is bound by its tree's digest, since nothing is bound by id.
    bound: () => ({ baseOperation: undefined }),
    namesBase,
    upload: tree === undefined ? undefined : (reader) => uploadedTree(reader, tree),
    locate: from && ((db, content) => locateImport(db, content, from)),
    pin: (db, workspace) => namedBase(db, workspace, request),
    propose: ({ editor, base, input }) =>
      overlayTree(editor, base, filled(input, "input"), {
        prefix: treePath(prefix),
        replace: mode === "replace",
        // Whoever names a base has seen its files. What the head did to them since is for the merge to judge.
        overwrite: overwrite || namesBase,
      }),
    onConflict: overwrite ? "overwrite" : "refuse_added",
  };
}

/** As the CLI's `--from` takes it. */
function spelled(from: ImportFrom): string {
  const tree = "operation" in from ? from.operation : `${from.workspace}@${from.version}`;
  return from.path === "." ? tree : `${tree}:${from.path}`;
}

async function uploadedTree(reader: TreeReader, node: string): Promise<TreeRef> {
  try {
    return (await reader.node(unlabelled(node))).ref;
  } catch (error) {
    if (!hasCode(error, "content_missing")) throw error;
    throw new HandoffError("unknown_tree", `the tree ${node} has not been uploaded`, { cause: error });
  }
}

async function namedBase(db: Db, workspace: WorkspaceRow, request: RequestOf<"import">): Promise<Pinned> {
  const { baseVersion, baseOperation } = request;
  if (baseVersion !== undefined) return baseAt(db, workspace, baseVersion);
  if (baseOperation === undefined) return {};
  const base = await findOperation(db, workspace.tenant, baseOperation);
  if (base.workspaceId !== workspace.id || !base.handoff) {
    const message = `baseOperation ${base.id} made no version of workspace ${workspace.name}`;
    throw new HandoffError("invalid_request", message);
  }
  if (base.pruned) throw new HandoffError("version_not_found", `retention removed what ${base.id} left`);
  return { baseVersion: base.handoff.version, baseTree: base.resultTree };
}
