import { hasCode } from "../../../common/errors.js";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import { type Change, diffTrees } from "../../../exporters/format/tree-diff.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";

/** Some tools and file systems compare whole seconds. */
const MARGIN_MICROSECONDS = 1_000_000;

/**
 * `make` trusts a result that is newer than its source. So if `base` has files that a copy was not made `beside`, this
 * moves the copy's times back to before all of them. Each moves by the same amount, which keeps their order.
 */
export async function backdated(reader: TreeReader, copy: Change[], beside: TreeRef, base: TreeRef): Promise<Change[]> {
  if (copy.length === 0) return copy;
  const oldest = await oldestChange(reader, beside, base).catch((error: unknown) => {
    if (!hasCode(error, "content_missing", "content_corrupt")) throw error;
    // Retention may have removed that tree, and then any file may differ.
    return oldestChange(reader, EMPTY_TREE, base);
  });
  const newest = copy.reduce((time, { after }) => (after?.type === "file" ? Math.max(time, after.mtime) : time), 0);
  if (newest < oldest) return copy;
  const shift = newest - oldest + MARGIN_MICROSECONDS;
  return copy.map(({ path, after }) => ({
    path,
    after: after && { ...after, mtime: Math.max(after.mtime - shift, 0) },
  }));
}

async function oldestChange(reader: TreeReader, from: TreeRef, to: TreeRef): Promise<number> {
  let oldest = Number.POSITIVE_INFINITY;
  for await (const changes of diffTrees(reader, from, to)) {
    for (const { after } of changes) if (after?.type === "file") oldest = Math.min(oldest, after.mtime);
  }
  return oldest;
}
