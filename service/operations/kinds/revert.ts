import { refOf } from "../../../exporters/format/tree.js";
import { contentOf } from "../../../exporters/format/tree-diff.js";
import { rootEntry } from "../../../exporters/format/tree-reader.js";
import type { RequestOf } from "../../api/requests.js";
import { findVersion } from "../../workspaces/rows.js";
import { filled } from "../filled.js";
import { baseAt } from "./base-at.js";
import type { TreeKind } from "./kind.js";

export function revertKind({ version, baseVersion }: RequestOf<"revert">): TreeKind {
  const namesBase = baseVersion !== undefined;
  return {
    runs: "tree",
    summary: `revert to version ${version}`,
    operands: [typeof version === "number" ? `v${version}` : version],
    targets: ["."],
    // It merges with the head, unless a person approved it against one particular head.
    guarded: (approved) => (approved && !namesBase ? ["."] : []),
    namesBase,
    pin: async (db, workspace) => ({
      inputTree: (await findVersion(db, workspace, version)).tree,
      ...(namesBase && (await baseAt(db, workspace, baseVersion))),
    }),
    propose: async ({ editor, base, input }) =>
      refOf(contentOf(await editor.replacing(rootEntry(base), rootEntry(filled(input, "input"))))),
  };
}
