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

/** More holds more decoded entries in memory; fewer takes more rounds of loading. */
const ENTRIES_AT_ONCE = 24_576;
/** A folder's count includes all that lies deeper, so a large one says little about its own entries. */
const COUNTED_PER_FOLDER = 128;

/**
 * The changes from one tree to another, in batches, breadth first: a folder always precedes its content.
 * Equal folders are never opened, and each batch costs one round of loading.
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
      takeBatch(pending).map(async (pair) => ({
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

function takeBatch(pending: Pair[]): Pair[] {
  let entries = 0;
  const end = pending.findIndex(({ before, after }) => {
    entries += Math.min(before.count + after.count, COUNTED_PER_FOLDER);
    return entries > ENTRIES_AT_ONCE;
  });
  return pending.splice(0, end < 0 ? pending.length : end);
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
