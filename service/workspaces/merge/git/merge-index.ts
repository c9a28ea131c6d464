import { digestOf } from "../../../../exporters/format/tree.js";
import { SIDES, type Side, type Sides, winner } from "../sides.js";
import { quoted, treeName, Unmergeable } from "./files.js";
import { hasFile, type Index, isOnlyIntended, MODES, type Staged, sameStaged } from "./index-file.js";
import type { WorkTree } from "./work-tree.js";

export interface IndexMerge {
  indexes: Sides<Index>;
  /** Absent if the work tree is not in the workspace. */
  workTrees?: Record<Side | "merged", WorkTree>;
  /** Whether the result will be committed, and so must match the merged files wherever the sides differ. */
  toCommit: boolean;
  /** The commit that joined these two in the submodule at `path`, if one did. */
  joinedIn(path: string, tips: Record<Side, string | undefined>): string | undefined;
  writeBlob(body: Buffer): string;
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

async function mergeEntry(merge: IndexMerge, path: string, entries: Sides<Staged | undefined>) {
  const { workTrees } = merge;
  const { operation, head } = entries;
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

  const file = await workTrees.merged.file(path);
  if (!file) return undefined;
  const order = side ? [side, ...SIDES] : SIDES;
  const mode = workTrees.merged.modeOf(file, (entries[side ?? "head"] ?? operation)?.mode ?? MODES.file);
  for (const of of order) {
    const [staged, own] = [entries[of], await workTrees[of].file(path)];
    if (!staged || own?.type !== file.type || digestOf(own) !== digestOf(file)) continue;
    return staged.mode === mode ? staged : { mode, id: staged.id, flags: 0 };
  }
  const conversion = (await conversionOn("head")) ?? (await conversionOn("operation")) ?? "none";
  return { mode, id: merge.writeBlob(await workTrees.merged.blobOf(path, file, conversion)), flags: 0 };
}
