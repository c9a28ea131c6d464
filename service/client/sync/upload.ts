import pLimit from "p-limit";
import { eachAhead } from "../../../common/concurrency.js";
import { HandoffError } from "../../../common/errors.js";
import { discard } from "../../../common/scratch.js";
import { packObjects } from "../../../exporters/directory/pack-objects.js";
import type { Scan } from "../../../exporters/directory/scan/scan.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { PackBuilder } from "../../../exporters/format/pack.js";
import { chunksOf } from "../../../exporters/format/tree.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";
import { inPacks, type Want } from "../../../exporters/format/wants.js";
import type { Folder, Progress } from "./folder.js";
import type { Remote } from "./remote.js";

/** What the service lacks of a scanned tree. */
export interface Lacking {
  /** Depth first in name order, which is the order that restores read. */
  wants: Want[];
  nodes: { digest: Digest; bytes: Buffer; size: number }[];
  bytes: number;
}

/** Enough to pack one while the service stores and reads back others. Each holds a pack in memory. */
const PACKS_IN_FLIGHT = 3;

/** Asks about everything, not only what changed, so that a push also heals damage. */
export async function findLacking(remote: Remote, reader: TreeReader, scan: Scan): Promise<Lacking> {
  const chunks = new Map<Digest, Want>();
  for await (const { path, entry } of reader.walk(scan.tree)) {
    if (entry.type !== "file") continue;
    for (const { digest, offset, size } of chunksOf(entry)) {
      if (!chunks.has(digest)) chunks.set(digest, { digest, offset, size, path });
    }
  }
  const missing = await remote.missing([...chunks.keys(), ...scan.nodes.keys()]);
  const wants = [...chunks.values()].filter(({ digest }) => missing.has(digest));
  const nodes = [...scan.nodes]
    .filter(([digest]) => missing.has(digest))
    .map(([digest, bytes]) => ({ digest, bytes, size: bytes.length }));
  return { wants, nodes, bytes: sizeOf(wants) + sizeOf(nodes) };
}

/** Throws `tree_changing` if a file no longer has the bytes that were scanned. */
export async function upload(
  remote: Remote,
  folder: Folder,
  lacking: Lacking,
  onProgress?: (progress: Progress) => void,
): Promise<void> {
  let bytes = 0;
  const send = async (pack: Buffer, objects: { size: number }[]): Promise<void> => {
    await remote.upload(pack);
    discard(pack);
    bytes += sizeOf(objects);
    onProgress?.({ phase: "upload", bytes, totalBytes: lacking.bytes });
  };
  // Reading outruns compression, so packs that were built side by side would only wait in memory.
  const inTurn = pLimit(1);
  await eachAhead(inPacks(lacking.wants), PACKS_IN_FLIGHT, async (wants) => {
    const { pack, missing } = await inTurn(packObjects, folder.root, wants, { cache: folder.cache, untouched: true });
    const changed = wants.find(({ digest }) => digest === missing[0]);
    if (changed) {
      throw new HandoffError("tree_changing", `${changed.path} keeps changing; stop what writes it, and push again`);
    }
    await send(pack, wants);
  });
  await eachAhead(inPacks(lacking.nodes), PACKS_IN_FLIGHT, async (nodes) => {
    const builder = new PackBuilder();
    for (const node of nodes) builder.add(node.digest, node.bytes);
    await send(await builder.finish(), nodes);
  });
}

function sizeOf(objects: { size: number }[]): number {
  return objects.reduce((sum, { size }) => sum + size, 0);
}
