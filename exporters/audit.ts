import { eachAhead } from "../common/concurrency.js";
import { hasCode } from "../common/errors.js";
import { packKey } from "./catalog.js";
import { type Content, type Damage, HEADS_AT_ONCE } from "./content.js";
import type { Digest } from "./format/digest.js";
import { joinPath } from "./format/names.js";
import { chunksOf, type TreeRef } from "./format/tree.js";
import { inPacks, type Want } from "./format/wants.js";

const READS_AT_ONCE = 3;
/** Stands in for the size of an object that has no sound copy, only to group the reads. */
const ASSUMED_BYTES = 64 * 1024;

/**
 * The paths of a tree that the store cannot deliver now; a folder's path if its own record is lost.
 * `bytes` reads and hashes everything. `packs` reads the folders, and asks only whether the other packs exist.
 */
export async function auditTree(
  cached: Content,
  tree: TreeRef,
  depth: "bytes" | "packs",
): Promise<Map<string, Damage>> {
  const content = cached.uncached();
  const damaged = new Map<string, Damage>();
  const wants: Want[] = [];
  const visit = async (folder: TreeRef, path: string): Promise<void> => {
    const entries = await content.reader.entries(folder).catch(async (error: unknown) => {
      if (!hasCode(error, "content_missing")) throw error;
      damaged.set(path, (await content.tryRead([folder.node])).lost.get(folder.node) ?? "missing");
      return [];
    });
    const folders: Promise<void>[] = [];
    for (const entry of entries) {
      const inner = joinPath(path, entry.name);
      if (entry.type === "folder") folders.push(visit(entry, inner));
      if (entry.type === "file") for (const chunk of chunksOf(entry)) wants.push({ ...chunk, path: inner });
    }
    await Promise.all(folders);
  };
  await visit(tree, "");

  const lost = await (depth === "bytes" ? unreadable : absent)(content, [
    ...new Set(wants.map(({ digest }) => digest)),
  ]);
  for (const { digest, path } of wants) {
    const damage = lost.get(digest);
    if (damage) damaged.set(path, damage);
  }
  return damaged;
}

async function unreadable(content: Content, digests: Digest[]): Promise<Map<Digest, Damage>> {
  const sound = await content.sound(digests);
  const lost = new Map<Digest, Damage>();
  // In the order they are stored, so that no block is fetched twice.
  const stored = [...sound.values()].sort((a, b) => a.packId.localeCompare(b.packId) || a.position - b.position);
  const doubtful = digests.filter((digest) => !sound.has(digest)).map((digest) => ({ digest, size: ASSUMED_BYTES }));
  await eachAhead(inPacks([...stored, ...doubtful]), READS_AT_ONCE, async (group) => {
    for (const [digest, damage] of (await content.tryRead(group.map(({ digest }) => digest))).lost) {
      lost.set(digest, damage);
    }
  });
  return lost;
}

async function absent(content: Content, digests: Digest[]): Promise<Map<Digest, Damage>> {
  const sound = await content.sound(digests);
  const packs = new Map([...sound.values()].map(({ packId, packSize }) => [packId, packSize]));
  await eachAhead([...packs], HEADS_AT_ONCE, async ([packId, size]) => {
    if ((await content.store.size(packKey(content.catalog.tenant, packId))) === size) return;
    packs.delete(packId);
    await content.catalog.markDamaged(packId);
  });
  const lost = digests.filter((digest) => !packs.has(sound.get(digest)?.packId ?? ""));
  return new Map(lost.map((digest) => [digest, "missing"]));
}
