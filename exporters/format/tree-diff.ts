import { EMPTY_TREE, type Entry, sameContent, type TreeRef } from "./tree.js";
import { childPath, type TreeReader } from "./tree-reader.js";

/** One path whose entry differs. A folder is listed when anything below it differs. */
export interface Change {
  path: string;
  before?: Entry;
  after?: Entry;
}

export interface DiffOptions {
  /** Also list entries that differ only in modification time. */
  times?: boolean;
  /** Also list what a removed folder held. */
  removedContent?: boolean;
}

interface Pair {
  path: string;
  before: TreeRef;
  after: TreeRef;
}

const FOLDERS_AT_ONCE = 2048;

/**
 * The changes from one tree to another, in batches, breadth first: a folder always precedes its content.
 * Equal folders are never opened, and each level costs one round of loading.
 */
export async function* diffTrees(
  reader: TreeReader,
  before: TreeRef,
  after: TreeRef,
  options: DiffOptions = {},
): AsyncGenerator<Change[]> {
  const differ = (a: TreeRef, b: TreeRef): boolean => (options.times ? a.node !== b.node : a.digest !== b.digest);
  const pending: Pair[] = differ(before, after) ? [{ path: "", before, after }] : [];
  while (pending.length > 0) {
    const opened = await Promise.all(
      pending.splice(0, FOLDERS_AT_ONCE).map(async (pair) => ({
        path: pair.path,
        sides: await Promise.all([reader.entries(pair.before), reader.entries(pair.after)]),
      })),
    );
    const changes: Change[] = [];
    for (const { path: folder, sides } of opened) {
      for (const [name, old, next] of pairByName(...sides)) {
        if (sameContent(old, next) && !(options.times && timesDiffer(old, next))) continue;
        const path = childPath(folder, name);
        changes.push({ path, before: old, after: next });
        if (next?.type !== "folder" && !options.removedContent) continue;
        const pair = { path, before: contentOf(old), after: contentOf(next) };
        if (differ(pair.before, pair.after)) pending.push(pair);
      }
    }
    if (changes.length > 0) yield changes;
  }
}

/** What an entry holds: nothing, unless it is a folder. */
export function contentOf(entry: Entry | undefined): TreeRef {
  return entry?.type === "folder" ? entry : EMPTY_TREE;
}

function timesDiffer(a: Entry | undefined, b: Entry | undefined): boolean {
  return a?.mtime !== b?.mtime || contentOf(a).node !== contentOf(b).node;
}

export function* pairByName(left: Entry[], right: Entry[]): Generator<[string, Entry | undefined, Entry | undefined]> {
  for (let i = 0, j = 0; i < left.length || j < right.length; ) {
    const a = left[i];
    const b = right[j];
    if (a && (!b || a.name < b.name)) yield [a.name, left[i++], undefined];
    else if (b && (!a || b.name < a.name)) yield [b.name, undefined, right[j++]];
    else if (a) yield [a.name, left[i++], right[j++]];
  }
}
