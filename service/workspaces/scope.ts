import { LRUCache } from "lru-cache";
import type { ContentReader } from "../../exporters/content.js";
import { familiesIn } from "../../exporters/directory/families/families.js";
import { CarriedPaths, unversioned } from "../../exporters/directory/ignore/carried.js";
import { type Excludes, exclusionsSparingGit } from "../../exporters/directory/ignore/exclusions.js";
import { sha256 } from "../../exporters/format/digest.js";
import { joinPath } from "../../exporters/format/names.js";
import type { Entry, TreeRef } from "../../exporters/format/tree.js";
import type { Scope } from "../../sandbox-adapters/runner/protocol.js";
import type { WorkspaceSettings } from "../api/resources.js";
import { StoredRepositories } from "./stored-repositories.js";

export type ScopeSettings = Pick<WorkspaceSettings, "exclude" | "carry">;

interface Excluded {
  path: string;
  isFolder: boolean;
}

/** An entry's key takes the room of several paths, and most entries have none. */
const BOUNDED = { maxSize: 200_000, sizeCalculation: (paths: unknown[]) => paths.length + 8 };
/** By patterns, path and content, so that a turn examines only the folders that changed. */
const excludedByFolder = new LRUCache<string, Excluded[]>(BOUNDED);
/** By patterns and content, because a turn asks about its base several times. */
const includedByTree = new LRUCache<string, string[]>(BOUNDED);

/**
 * As in git, a path that is already stored stays tracked even where a pattern would exclude it. The scope names every
 * such path, so a scan finds all of a restored tree whatever becomes of the indexes in it.
 */
export async function scopeOf(
  reader: ContentReader,
  settings: ScopeSettings,
  trees: (TreeRef | null)[],
): Promise<Scope> {
  const exclude = unversioned(settings);
  if (exclude.length === 0) return { exclude, include: [] };
  const isExcluded = exclusionsSparingGit(exclude);
  const carried = new CarriedPaths(settings.carry, "workspace");
  const patterns = sha256(JSON.stringify([settings.exclude, settings.carry]));
  const excludedIn = async (folder: TreeRef, path: string): Promise<Excluded[]> => {
    const key = `${patterns}${folder.digest}${path}`;
    const known = excludedByFolder.get(key);
    if (known) return known;
    const entries = await reader.entries(folder);
    const companions = companionsOfExcluded(entries, path, isExcluded);
    const found = entries.map((entry) => {
      const inner = joinPath(path, entry.name);
      const isFolder = entry.type === "folder";
      if (isExcluded(inner, isFolder) || companions.has(entry.name)) return [{ path: inner, isFolder }];
      return isFolder ? excludedIn(entry, inner) : [];
    });
    const paths = (await Promise.all(found)).flat();
    excludedByFolder.set(key, paths);
    return paths;
  };
  const includedOf = async (tree: TreeRef): Promise<string[]> => {
    const known = includedByTree.get(patterns + tree.digest);
    if (known) return known;
    const repositories = new StoredRepositories(reader, tree);
    const found: string[][] = [];
    for (const { path, isFolder } of await excludedIn(tree, "")) {
      // One edited file must not bring all of a carried `node_modules` into the version.
      const exactly = isFolder && carried.matches(path, true);
      found.push((isFolder && (await repositories.trackedContent(path, exactly))) || [path]);
    }
    const paths = found.flat();
    includedByTree.set(patterns + tree.digest, paths);
    return paths;
  };
  const include: string[][] = [];
  for (const tree of trees) if (tree) include.push(await includedOf(tree));
  return { exclude, include: [...new Set(include.flat())] };
}

/** A scan leaves these out along with their main file, which may be in the sandbox without being stored. */
function companionsOfExcluded(entries: Entry[], folder: string, isExcluded: Excludes): Set<string> {
  const mains = entries.map(({ name }) => ({ name: name.replace(/[-.][^-.]*$/, ""), type: "file" }));
  const families = familiesIn([...entries, ...mains]).filter(({ main }) => isExcluded(joinPath(folder, main), false));
  return new Set(families.flatMap(({ members }) => members.slice(1)));
}
