import { HandoffError } from "../../exporters/format/errors.js";
import { isWithin, joinPath } from "../../exporters/format/names.js";
import { EMPTY_TREE, type Entry, sameContent, type TreeRef } from "../../exporters/format/tree.js";
import { pairByName } from "../../exporters/format/tree-diff.js";
import { findEntry, rootEntry } from "../../exporters/format/tree-reader.js";
import type { TreeEditor } from "./tree-editor.js";

export interface Overlay {
  prefix: string;
  /** Whether what the import lacks is removed from under the prefix. */
  replace: boolean;
  /** Whether it may replace a file that differs. */
  overwrite: boolean;
}

/** An archive gives this time to a folder that it only implies, and so says nothing about. */
export const IMPLIED = 0;

/** Lays an imported tree over `base`. Throws `target_exists`. */
export async function overlayTree(
  editor: TreeEditor,
  base: TreeRef,
  input: TreeRef,
  options: Overlay,
): Promise<TreeRef> {
  const lay = async (path: string, below: Entry | undefined, above: Entry | undefined): Promise<Entry | undefined> => {
    if (!above) return options.replace && isWithin(path, options.prefix) ? undefined : below;
    if (!below) return above;
    if (sameContent(below, above)) return below;
    if (below.type === "folder" && above.type === "folder") {
      // Laid over an older copy of itself, a repository would keep stale refs and the state of a finished merge.
      const isRepository = above.name === ".git" && findEntry(await editor.entriesOf(above), "HEAD") !== undefined;
      if (isRepository && options.overwrite && above.mtime !== IMPLIED && !isWithin(options.prefix, path)) return above;
      const content = await layFolder(path, below, above);
      const leadsToPrefix = isWithin(options.prefix, path);
      const described = !leadsToPrefix && above.mtime !== IMPLIED;
      const mode = described && (options.overwrite || options.replace) ? above.mode : below.mode;
      return { ...below, ...content, mode, mtime: described ? above.mtime : below.mtime };
    }
    if (options.overwrite) return above;
    throw targetExists(path);
  };
  const layFolder = async (path: string, below: TreeRef, above: TreeRef): Promise<TreeRef> => {
    const sides = await Promise.all([editor.reader.entries(below), editor.reader.entries(above)]);
    const laid = [...pairByName(...sides)].map(([name, under, over]) => lay(joinPath(path, name), under, over));
    return editor.tree(await Promise.all(laid));
  };
  const placed = await editor.put(EMPTY_TREE, options.prefix, { ...rootEntry(input), mtime: editor.mtime });
  return base.count === 0 ? placed : layFolder("", base, placed);
}

export function targetExists(path: string): HandoffError {
  const message = `${JSON.stringify(path)} already exists and differs; use overwrite to replace it`;
  return new HandoffError("target_exists", message, { details: { path } });
}
