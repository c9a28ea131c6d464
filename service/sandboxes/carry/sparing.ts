import { CarriedPaths } from "../../../exporters/directory/ignore/carried.js";
import type { Change } from "../../../exporters/format/tree-diff.js";
import { childPath, type TreeReader } from "../../../exporters/format/tree-reader.js";

/**
 * A version that drops its one file under `node_modules` drops that folder too. Removing the folder would take all
 * that is carried in it, so this removes only what the scan saw there. `whole` are the paths that it saw all of.
 */
export async function* sparingCarried(
  groups: AsyncIterable<Change[]>,
  reader: TreeReader,
  { carry, whole }: { carry: string[]; whole: string[] },
): AsyncGenerator<Change[]> {
  const carried = new CarriedPaths(carry, "workspace");
  const seenWhole = new Set(whole);
  const narrowed = async (change: Change): Promise<Change[]> => {
    const { path, before, after } = change;
    if (after || before?.type !== "folder" || before.count === 0) return [change];
    if (seenWhole.has(path) || !carried.matches(path, true)) return [change];
    const inner = (await reader.entries(before)).map((entry) =>
      narrowed({ path: childPath(path, entry.name), before: entry }),
    );
    return (await Promise.all(inner)).flat();
  };
  for await (const changes of groups) yield (await Promise.all(changes.map(narrowed))).flat();
}
