import { LRUCache } from "lru-cache";
import { exclusionsOf } from "../../exporters/directory/exclusions.js";
import { sha256 } from "../../exporters/format/digest.js";
import { joinPath } from "../../exporters/format/names.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { TreeReader } from "../../exporters/format/tree-reader.js";
import type { Scope } from "../../sandbox-adapters/runner/protocol.js";

/** By patterns, path and content, so that a turn examines only the folders that changed. */
const trackedByFolder = new LRUCache<string, string[]>({
  maxSize: 200_000,
  sizeCalculation: (paths) => paths.length + 1,
});

/** As in git, a path that is already stored stays tracked even where a pattern would exclude it. */
export async function scopeOf(reader: TreeReader, exclude: string[], trees: (TreeRef | null)[]): Promise<Scope> {
  if (exclude.length === 0) return { exclude, include: [] };
  const isExcluded = exclusionsOf(exclude);
  const patterns = sha256(JSON.stringify(exclude));
  const tracked = async (folder: TreeRef, path: string): Promise<string[]> => {
    const key = `${patterns}${folder.digest}${path}`;
    const known = trackedByFolder.get(key);
    if (known) return known;
    const found = (await reader.entries(folder)).map((entry) => {
      const inner = joinPath(path, entry.name);
      if (isExcluded(inner, entry.type === "folder")) return [inner];
      return entry.type === "folder" ? tracked(entry, inner) : [];
    });
    const paths = (await Promise.all(found)).flat();
    trackedByFolder.set(key, paths);
    return paths;
  };
  const include = await Promise.all(trees.map((tree) => (tree ? tracked(tree, "") : [])));
  return { exclude, include: [...new Set(include.flat())] };
}
