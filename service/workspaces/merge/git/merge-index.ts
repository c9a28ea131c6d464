import { digestOf, sameContent } from "../../../../exporters/format/tree.js";
import { eachSide, SIDES, type Side, type Sides, winner } from "../sides.js";
import { MAX_TEXT_BYTES, mergeText } from "../text.js";
import { quoted, treeName, Unmergeable } from "./files.js";
import { hasFile, type Index, isOnlyIntended, MODES, type Staged, sameStaged } from "./index-file.js";
import type { WorkTree } from "./work-tree.js";

type WorkTrees = Sides<WorkTree> & { merged: WorkTree };
type Entries = Sides<Staged | undefined>;

export interface IndexMerge {
  indexes: Sides<Index>;
  /** Absent if the work tree is not in the workspace. */
  workTrees?: WorkTrees;
  /** Whether the result will be committed, and so must match the merged files wherever the sides differ. */
  toCommit: boolean;
  /** The commit that joined these two in the submodule at `path`, if one did. */
  joinedIn(path: string, tips: Record<Side, string | undefined>): string | undefined;
  readBlob(side: keyof Entries, id: string): Promise<Buffer | undefined>;
  writeBlob(body: Buffer): string;
  note(detail: string): void;
}

/** Merges three ways by path. Where both sides staged a path, its merged file is staged. */
export async function mergeIndex(merge: IndexMerge): Promise<Index> {
  const { base, operation, head } = merge.indexes;
  const merged: Index = new Map();
  for (const path of new Set([...head.keys(), ...operation.keys()])) {
    const entries = { base: base.get(path), operation: operation.get(path), head: head.get(path) };
    // Where they agree, this operation's entry is taken, because its file times are right for its sandbox.
    const staged = sameStaged(entries.operation, entries.head)
      ? entries.operation
      : await mergeEntry(merge, path, entries);
    if (staged) merged.set(path, staged);
  }
  return merged;
}

async function mergeEntry(merge: IndexMerge, path: string, entries: Entries) {
  const { workTrees } = merge;
  const { base, operation, head } = entries;
  const side = winner(entries, sameStaged);
  const areFiles = [operation, head].every((staged) => !staged || (hasFile(staged) && !isOnlyIntended(staged)));
  if (side && !(merge.toCommit && areFiles && entries[side])) return entries[side];

  if (operation?.mode === MODES.submodule && head?.mode === MODES.submodule) {
    const id = merge.joinedIn(treeName(path), { operation: operation.id, head: head.id });
    if (id) return { ...head, id };
  }
  const refusal = new Unmergeable(`they staged ${quoted(treeName(path))} differently`);
  if (!workTrees || !areFiles) throw refusal;
  const conversionOn = async (of: Side) => entries[of] && workTrees[of].conversionOf(path, entries[of]);
  // What is staged and no longer in the file exists only in that index.
  for (const of of merge.toCommit ? [] : SIDES) if (entries[of] && !(await conversionOn(of))) throw refusal;

  // A removal that deleted no file was no conflict among the files, so nobody has weighed it against the other's change.
  const remover = side ? undefined : SIDES.find((of) => !entries[of]);
  if (remover && ((await workTrees[remover].file(path)) || !(await workTrees.base.file(path)))) throw refusal;

  const file = await workTrees.merged.file(path);
  const stagedMode = (head?.mode === base?.mode ? (operation ?? head) : (head ?? operation))?.mode ?? MODES.file;
  const committed = merge.toCommit && (await apartFromFile(merge, workTrees, path, entries));
  if (committed) {
    const staged = { mode: stagedMode, id: committed, flags: 0 };
    if (!(await workTrees.merged.conversionOf(path, staged))) {
      merge.note(`${quoted(treeName(path))} is committed as git would merge it, and has an uncommitted change`);
    }
    return staged;
  }
  if (!file) return undefined;
  const order = side ? [side, ...SIDES] : SIDES;
  const mode = workTrees.merged.modeOf(file, stagedMode);
  for (const of of order) {
    const [staged, own] = [entries[of], await workTrees[of].file(path)];
    if (!staged || own?.type !== file.type || digestOf(own) !== digestOf(file)) continue;
    return staged.mode === mode ? staged : { mode, id: staged.id, flags: 0 };
  }
  const conversion = (await conversionOn("head")) ?? (await conversionOn("operation")) ?? "none";
  return { mode, id: merge.writeBlob(await workTrees.merged.blobOf(path, file, conversion)), flags: 0 };
}

/**
 * The blob to commit where the merged file will not do. If the base had an uncommitted change that one side committed
 * and the other stashed or discarded, the files merge to the discard, and committing that would undo a commit.
 */
async function apartFromFile(
  merge: IndexMerge,
  workTrees: WorkTrees,
  path: string,
  entries: Entries,
): Promise<string | undefined> {
  const side = winner(entries, sameStaged);
  const file = await workTrees.merged.file(path);
  if (side && sameContent(file, await workTrees[side].file(path))) return undefined;
  const { base } = entries;
  const wasCommitted = base
    ? !hasFile(base) || (await workTrees.base.conversionOf(path, base))
    : !(await workTrees.base.file(path));
  if (wasCommitted) return undefined;
  if (side) return entries[side]?.id;

  if (file?.type !== "file" || file.size > MAX_TEXT_BYTES) return undefined;
  const blobs = await eachSide({ base: "base", operation: "operation", head: "head" } as const, (of) => {
    const staged = entries[of];
    return staged && staged.mode !== MODES.link ? merge.readBlob(of, staged.id) : undefined;
  });
  if (!blobs.base || !blobs.operation || !blobs.head) return undefined;
  const result = mergeText({ base: blobs.base, operation: blobs.operation, head: blobs.head });
  return "merged" in result ? merge.writeBlob(result.merged) : undefined;
}
