import { HandoffError, hasCode } from "../common/errors.js";
import type { Digest } from "./format/digest.js";
import { comparePaths } from "./format/names.js";
import { chunksOf, EMPTY_TREE, type Entry, type FileEntry, type TreeRef } from "./format/tree.js";
import { diffTrees } from "./format/tree-diff.js";
import { rootEntry, type TreeReader } from "./format/tree-reader.js";
import type { Want } from "./format/wants.js";

/** An object that an export must see in the store. */
export interface Need extends Want {
  /** Read it back even if it was verified moments ago. */
  reread: boolean;
  /** Set on every chunk of a long file, whose digest only its chunks in order can prove. */
  file?: FileEntry;
}

export interface Plan {
  /** Depth first, the order in which a restore will want them. */
  files: Need[];
  nodes: Set<Digest>;
}

/** What `tree` needs beyond `base`, plus its declared outputs and whatever of it is damaged in the store. */
export async function planExport(
  reader: TreeReader,
  base: TreeRef,
  tree: TreeRef,
  outputs: readonly string[],
  damaged: ReadonlySet<Digest>,
): Promise<Plan> {
  const files: Need[] = [];
  const nodes = new Set<Digest>();
  const need = (path: string, entry: Entry, reread: boolean): void => {
    if (entry.type === "folder" && entry.node !== EMPTY_TREE.node) nodes.add(entry.node);
    if (entry.type !== "file") return;
    const file = entry.chunks && entry;
    for (const { digest, offset, size } of chunksOf(entry)) {
      files.push({ digest, offset, size, path, reread: reread || file !== undefined, file });
    }
  };
  const needChanges = async (from: TreeRef): Promise<void> => {
    if (from.node !== tree.node) need("", rootEntry(tree), false);
    for await (const changes of diffTrees(reader, from, tree, { times: true })) {
      for (const { path, before, after } of changes) {
        if (after && !sameObjects(before, after)) need(path, after, false);
      }
    }
  };

  await needChanges(base).catch((error: unknown) => {
    // A base that cannot be read vouches for nothing.
    if (!hasCode(error, "content_missing")) throw error;
    return needChanges(EMPTY_TREE);
  });
  for (const path of outputs) {
    const entry = await reader.lookup(tree, path);
    if (entry) need(path, entry, true);
    if (entry?.type !== "folder") continue;
    for await (const inner of reader.walk(entry, path)) need(inner.path, inner.entry, true);
  }
  if (damaged.size > 0) {
    if (damaged.has(tree.node)) nodes.add(tree.node);
    for await (const { path, entry } of reader.walk(tree)) {
      if (objectsOf(entry).some((digest) => damaged.has(digest))) need(path, entry, true);
    }
  }
  const ordered = inOrder(files);
  assertOneSizeEach(ordered);
  return { files: ordered, nodes };
}

/** Of a chunk that was listed twice, the later stays, which is the one that asks for a read. */
function inOrder(needs: Need[]): Need[] {
  needs.sort((a, b) => comparePaths(a.path, b.path) || a.offset - b.offset);
  return needs.filter(({ path, offset }, at) => needs[at + 1]?.offset !== offset || needs[at + 1]?.path !== path);
}

/** The objects that an entry names itself. */
export function objectsOf(entry: Entry): Digest[] {
  if (entry.type === "folder") return entry.node === EMPTY_TREE.node ? [] : [entry.node];
  return entry.type === "file" && entry.size > 0 ? (entry.chunks ?? [entry.digest]) : [];
}

// Compares every claim, because a tree from outside could pair a known digest with other chunks.
function sameObjects(before: Entry | undefined, after: Entry): boolean {
  if (before?.type === "folder" && after.type === "folder") return before.node === after.node;
  if (before?.type !== "file" || after.type !== "file") return false;
  return before.digest === after.digest && before.size === after.size && `${before.chunks}` === `${after.chunks}`;
}

function assertOneSizeEach(needs: readonly Need[]): void {
  const sizes = new Map<Digest, number>();
  for (const { digest, size, path } of needs) {
    if ((sizes.get(digest) ?? size) !== size) throw wrongClaim(path);
    sizes.set(digest, size);
  }
}

export function wrongClaim(path: string): HandoffError {
  return new HandoffError("invalid_tree", `the bytes of ${JSON.stringify(path)} do not match its size or digest`);
}
