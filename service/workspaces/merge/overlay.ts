import { HandoffError } from "../../../common/errors.js";
import {
  type Family,
  familiesIn,
  folderFamily,
  LEVELDB,
  REPOSITORY,
} from "../../../exporters/directory/families/families.js";
import { dataOf } from "../../../exporters/directory/families/family-data.js";
import { isWithin, joinPath } from "../../../exporters/format/names.js";
import {
  EMPTY_TREE,
  type Entry,
  type FolderEntry,
  refOf,
  sameContent,
  type TreeRef,
} from "../../../exporters/format/tree.js";
import { pairByName } from "../../../exporters/format/tree-diff.js";
import { findEntry, rootEntry } from "../../../exporters/format/tree-reader.js";
import type { TreeEditor } from "../tree-editor.js";

export interface Overlay {
  prefix: string;
  /** Whether what the import lacks is removed from under the prefix. */
  replace: boolean;
  /** Whether it may replace a file that differs. */
  overwrite: boolean;
}

/** An archive gives this time to a folder that it only implies, and so says nothing about. */
export const IMPLIED = 0;

/** Lays an imported tree over `base`. A family that it brings replaces the old one whole. Throws `target_exists`. */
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
      const content = await layFolder(path, below, above);
      const leadsToPrefix = isWithin(options.prefix, path);
      const described = !leadsToPrefix && above.mtime !== IMPLIED;
      const mode = described && (options.overwrite || options.replace) ? above.mode : below.mode;
      return { ...below, ...content, mode, mtime: described ? above.mtime : below.mtime };
    }
    if (options.overwrite) return above;
    throw targetExists(path);
  };
  const layFolder = async (path: string, below: FolderEntry, above: FolderEntry): Promise<TreeRef> => {
    const [under, over] = await Promise.all([editor.entriesOf(below), editor.entriesOf(above)]);
    // Laid over an older copy of itself, a repository would keep stale refs and the state of a finished merge.
    if (folderFamily(below.name, under) && isWholeFamily(above, over, path === options.prefix)) {
      if (options.overwrite) return refOf(above);
      if (!options.replace && below.digest !== above.digest) throw targetExists(path || ".");
    }
    const settled = new Map(
      familiesBrought(under, over).flatMap((family) => layFamily(path, family, under, over, options)),
    );
    const laid = [...pairByName(under, over)].map(([name, old, brought]) =>
      settled.has(name) ? settled.get(name) : lay(joinPath(path, name), old, brought),
    );
    return editor.tree(await Promise.all(laid));
  };
  const placed = await editor.put(EMPTY_TREE, options.prefix, { ...rootEntry(input), mtime: editor.mtime });
  return base.count === 0 ? placed : layFolder("", rootEntry(base), { ...rootEntry(placed), mtime: editor.mtime });
}

/** What each member of a family becomes. */
function layFamily(
  folder: string,
  family: Family,
  under: Entry[],
  over: Entry[],
  { overwrite, replace }: Overlay,
): [string, Entry | undefined][] {
  const isFree = overwrite || !family.members.some((name) => dataOf(family, under, name));
  return family.members.map((name) => {
    const [old, brought] = [findEntry(under, name), findEntry(over, name)];
    if (sameContent(old, brought)) return [name, old];
    if (isFree || (replace && !brought)) return [name, brought];
    if (sameContent(dataOf(family, under, name), dataOf(family, over, name))) return [name, old];
    throw targetExists(joinPath(folder, family.main));
  });
}

/** The families of which an import has the main file. A log on its own is laid like any other file. */
export function familiesBrought(under: Entry[], over: Entry[]): Family[] {
  const families = familiesIn([...under, ...over]).filter(({ main }) => findEntry(over, main));
  // The main file of a LevelDB only names the others, so it is no database without them.
  return families.filter(({ kind }) => kind !== LEVELDB || familiesIn(over).some((own) => own.kind === LEVELDB));
}

/** Whether an imported folder is all of a family, and not a few files to add to one. */
export function isWholeFamily(folder: FolderEntry, entries: Entry[], isPrefix: boolean): boolean {
  // At the prefix, the name is the request's and says nothing about what the import holds.
  const kind = folderFamily(isPrefix ? "" : folder.name, entries);
  if (kind !== REPOSITORY) return kind !== undefined;
  const described = [folder, findEntry(entries, "objects")].every((entry) => entry?.mtime !== IMPLIED);
  return described && findEntry(entries, "HEAD") !== undefined;
}

export function targetExists(path: string): HandoffError {
  const message = `${JSON.stringify(path)} already exists and differs; use overwrite to replace it`;
  return new HandoffError("target_exists", message, { details: { path } });
}
