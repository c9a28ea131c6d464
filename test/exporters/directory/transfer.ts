import { packObjects } from "../../../exporters/directory/pack-objects.js";
import { applyBatch } from "../../../exporters/directory/restore/apply.js";
import { restoreBatches } from "../../../exporters/directory/restore/plan.js";
import type { Batch } from "../../../exporters/directory/restore/steps.js";
import { readerOf, type Scan, scanDirectory } from "../../../exporters/directory/scan/scan.js";
import type { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import type { ObjectSource } from "../../../exporters/format/pack.js";
import { chunksOf, EMPTY_TREE } from "../../../exporters/format/tree.js";
import { inPacks, type Want } from "../../../exporters/format/wants.js";

export const NOTHING: Scan = { tree: EMPTY_TREE, nodes: new Map(), skipped: [] };

export async function entriesOf(scan: Scan) {
  const entries = new Map();
  for await (const { path, entry } of readerOf(scan).walk(scan.tree)) entries.set(path, entry);
  return entries;
}

export async function pathsOf(scan: Scan): Promise<string[]> {
  return [...(await entriesOf(scan)).keys()];
}

export async function wantsOf(scan: Scan): Promise<Want[]> {
  return [...(await entriesOf(scan))].flatMap(([path, entry]) =>
    entry.type === "file" ? chunksOf(entry).map((chunk) => ({ ...chunk, path })) : [],
  );
}

/** Supplies objects from a scanned folder, last first, and notes what it was asked for. */
export async function sourceOf(root: string, scan: Scan): Promise<ObjectSource & { asked: string[] }> {
  const wants = new Map((await wantsOf(scan)).map((want) => [want.digest, want]));
  return {
    asked: [],
    async *packs(digests) {
      this.asked.push(...digests);
      for (const group of inPacks(digests.map((digest) => wants.get(digest) as Want).reverse())) {
        yield (await packObjects(root, group)).pack;
      }
    },
  };
}

/** Plans how a folder that holds `from` becomes like `root`. Steps pass through JSON, as they do to a runner. */
export async function planFrom(root: string, from = NOTHING, keepTimes = true) {
  const to = await scanDirectory(root);
  const source = await sourceOf(root, to);
  const reader = readerOf(to).including(from.nodes);
  const batches: Batch[] = [];
  for await (const { steps, pack } of restoreBatches(reader, from.tree, to.tree, source, { keepTimes })) {
    batches.push({ steps: JSON.parse(JSON.stringify(steps)), pack });
  }
  return { to, batches, asked: source.asked };
}

/** Makes the existing folder `target` like `root`. */
export async function sync(
  root: string,
  target: string,
  { keepTimes = true, replay = false, cache }: { keepTimes?: boolean; replay?: boolean; cache?: StatCache } = {},
) {
  const plan = await planFrom(root, await scanDirectory(target, { cache }), keepTimes);
  for (const batch of plan.batches) {
    await applyBatch(target, batch, { cache });
    if (replay) await applyBatch(target, batch, { cache });
  }
  return plan;
}

/** How many files a scan had to read: it reports once before them, once for each, and once after. */
export async function scanCounting(root: string, cache: StatCache) {
  let reports = 0;
  const scan = await scanDirectory(root, { cache, onProgress: () => reports++ });
  return { scan, reads: reports - 2 };
}
