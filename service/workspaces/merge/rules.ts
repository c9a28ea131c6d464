import { Readable } from "node:stream";
import type { Content } from "../../../exporters/content.js";
import type { WorkspaceRow } from "../../ledger/tables.js";
import { settingsOf } from "../rows.js";
import type { TreeEditor } from "../tree-editor.js";
import type { MergeRules } from "./merge.js";

/** How a workspace's settings merge, with nothing guarded or chosen. */
export function rulesOf(workspace: WorkspaceRow, content: Content, editor: TreeEditor): MergeRules {
  const { cache, merge } = settingsOf(workspace);
  return {
    cache,
    lines: merge === "lines",
    guarded: [],
    load: (digests) => content.read(digests),
    read(file) {
      // A base that was itself merged from several has files that are not stored.
      const made = editor.madeChunks(file);
      return made ? Readable.from(made) : content.readFile(file);
    },
  };
}
