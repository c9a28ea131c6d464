import { HandoffError } from "../../../common/errors.js";
import type { Content } from "../../../exporters/content.js";
import { MAX_TREE_ENTRIES, MIB } from "../../../exporters/format/limits.js";
import { parsePath, splitPath } from "../../../exporters/format/names.js";
import { assertWithinLimits, type TreeRef } from "../../../exporters/format/tree.js";
import { readArchive } from "./archive-reader.js";
import { invalidTar } from "./byte-reader.js";
import { DraftTree, draftFolder } from "./draft-tree.js";

export { MAX_ARCHIVE_BYTES } from "./archive-entry.js";

/** Names and link targets stay in memory until the archive ends. */
const MAX_NAMES_BYTES = 256 * MIB;
/** Leaves room for the root and for repeated entries in an archive of the largest workspace. */
const MAX_ENTRIES = 2 * MAX_TREE_ENTRIES;

/** Stores an archive's content as a tree that no workspace names yet. The same archive gives the same tree. */
export async function storeArchive(
  content: Content,
  body: AsyncIterable<Uint8Array>,
): Promise<{ tree: TreeRef; skipped: number }> {
  const stage = content.stage();
  const draft = new DraftTree();
  const seen = { entries: 0, bytes: 0, names: 0, skipped: 0 };
  for await (const entry of readArchive(body)) {
    const { type, mode, mtime, target } = entry;
    const quoted = (): string => JSON.stringify(entry.path.slice(0, 200));
    // Python writes the root as "/" when it is given no name for it.
    const parents = type === "folder" && entry.path === "/" ? [] : splitPath(parsePath(entry.path));
    const name = parents.pop();
    seen.names += entry.path.length + target.length;
    if (++seen.entries > MAX_ENTRIES || seen.names > MAX_NAMES_BYTES) {
      throw new HandoffError("limit_exceeded", "the archive has too many names for one import; send it in parts");
    }
    if (name === undefined) {
      if (type !== "folder") throw invalidTar(`${quoted()} names the root but is not a folder`);
    } else if (type === "folder") {
      draft.put(parents, draftFolder(name, mode, mtime));
    } else if (type === "link") {
      draft.put(parents, { type, name, mtime, target });
    } else if (type === "file") {
      seen.bytes += entry.size;
      assertWithinLimits(seen.bytes, 0);
      draft.put(parents, { type, name, mode, mtime, ...(await stage.addFile(entry.bytes)) });
    } else if (type === "hardLink") {
      const original = draft.find(parsePath(target));
      if (!original || original.type === "folder") {
        throw invalidTar(`${quoted()} is a hard link to ${JSON.stringify(target)}, which is no earlier file`);
      }
      draft.put(parents, { ...original, name });
    } else {
      seen.skipped++;
    }
  }
  // What tar writes when its argument does not exist. With mode=replace it would empty the workspace.
  if (seen.entries === 0) throw invalidTar("the archive has no entries");
  const tree = await draft.store(stage);
  await stage.finish();
  return { tree, skipped: seen.skipped };
}
