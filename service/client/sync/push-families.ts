import { folderFamily, REPOSITORY } from "../../../exporters/directory/families/families.js";
import { FamilyFinder } from "../../../exporters/directory/families/family-finder.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import { findEntry, type TreeReader } from "../../../exporters/format/tree-reader.js";

/** Those of the lacked paths that belong to a family which the pushed tree brings. */
export async function goneWithFamilies(
  reader: TreeReader,
  reference: TreeRef,
  pushed: TreeRef,
  lacked: string[],
): Promise<Set<string>> {
  const finder = new FamilyFinder(reader, [reference, pushed]);
  const isBrought = async (path: string): Promise<boolean> => {
    const unit = await finder.unitOf(path);
    const main = unit.kind && (await reader.lookup(pushed, unit.path));
    if (!main || unit.files || main.type !== "folder") return Boolean(main);
    const entries = await reader.entries(main);
    const kind = folderFamily(main.name, entries);
    return kind === REPOSITORY ? findEntry(entries, "HEAD") !== undefined : kind !== undefined;
  };
  const gone = new Set<string>();
  for (const path of lacked) if (await isBrought(path)) gone.add(path);
  return gone;
}
