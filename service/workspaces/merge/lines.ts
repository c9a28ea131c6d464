import { buffer } from "node:stream/consumers";
import pLimit from "p-limit";
import { hasCode } from "../../../common/errors.js";
import type { Contents } from "../../../exporters/directory/families/family-data.js";
import { MIB } from "../../../exporters/format/limits.js";
import type { FileEntry } from "../../../exporters/format/tree.js";
import type { TreeEditor } from "../tree-editor.js";
import { MAX_TEXT_BYTES, mergeText } from "./text.js";

/** Each holds three versions of a file in memory. */
const FILES_AT_ONCE = 4;
/** Merged files stay in memory until they are stored. */
const MAX_MERGED_BYTES = 256 * MIB;

type Versions = Record<"base" | "operation" | "head", FileEntry>;

/** Merges the files of one tree merge by line. */
export class LineMerger {
  readonly #limit = pLimit(FILES_AT_ONCE);
  #mergedBytes = 0;

  constructor(
    private readonly editor: TreeEditor,
    private readonly read: Contents["read"],
  ) {}

  /** The merged file, or the reason for a conflict. */
  async merge(path: string, { base, operation, head }: Versions): Promise<FileEntry | string> {
    const mode = head.mode === base.mode ? operation.mode : head.mode;
    if (operation.mode !== base.mode && operation.mode !== mode) return "both sides gave it other permissions";
    if ([base, operation, head].some(({ size }) => size > MAX_TEXT_BYTES)) {
      return "both sides changed it, and it is too large to merge by line";
    }
    return this.#limit(async () => {
      if (this.#mergedBytes > MAX_MERGED_BYTES) return "both sides changed it, and more text than one merge takes";
      const [inBase, inOperation, inHead] = await Promise.all(
        [base, operation, head].map((file) => buffer(this.read(file, path)).catch(whenUnreadable)),
      );
      if (!inBase || !inOperation || !inHead) return "both sides changed it, and the store has lost a version of it";
      const result = mergeText({ base: inBase, operation: inOperation, head: inHead });
      if ("conflict" in result) return result.conflict;
      this.#mergedBytes += result.merged.length;
      return this.editor.file(head.name, result.merged, mode);
    });
  }
}

/** Someone can still choose a side that is whole. */
function whenUnreadable(error: unknown): undefined {
  if (!hasCode(error, "content_missing", "content_corrupt")) throw error;
}
