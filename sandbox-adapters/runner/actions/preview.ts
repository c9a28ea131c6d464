import { packObjects } from "../../../exporters/directory/pack-objects.js";
import { readerOf, type Scan } from "../../../exporters/directory/scan/scan.js";
import { NO_BODY } from "../../../exporters/format/frame.js";
import { MIB } from "../../../exporters/format/limits.js";
import { PackBuilder } from "../../../exporters/format/pack.js";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import { diffTrees } from "../../../exporters/format/tree-diff.js";
import type { Want } from "../../../exporters/format/wants.js";
import type { Nodes } from "../state/trees.js";

const MAX_PREVIEW_BYTES = MIB;
/** A larger file may well be in the store already, so the service is left to ask for it. */
const MAX_FILE_BYTES = 256 * 1024;
const MAX_FILES = 512;

/** A pack of the nodes and small files that changed since `base`, or nothing. It only saves calls, so it may be partial. */
export async function previewOf(workspace: string, base: TreeRef, baseNodes: Nodes, sealed: Scan): Promise<Buffer> {
  if (sealed.tree.digest === base.digest || (base.node !== EMPTY_TREE.node && baseNodes.size === 0)) return NO_BODY;
  const builder = new PackBuilder();
  let room = MAX_PREVIEW_BYTES;
  for (const [digest, bytes] of sealed.nodes) {
    if (baseNodes.has(digest)) continue;
    room -= bytes.length;
    if (room < 0) return NO_BODY;
    builder.add(digest, bytes);
  }
  builder.endBlock();
  const wants: Want[] = [];
  for await (const changes of diffTrees(readerOf(sealed).including(baseNodes), base, sealed.tree)) {
    for (const { path, before, after } of changes) {
      if (after?.type !== "file" || (before?.type === "file" && before.digest === after.digest)) continue;
      if (after.size === 0 || after.size > Math.min(room, MAX_FILE_BYTES) || wants.length >= MAX_FILES) continue;
      room -= after.size;
      wants.push({ path, digest: after.digest, offset: 0, size: after.size });
    }
  }
  return (await packObjects(workspace, wants, { builder, untouched: true })).pack;
}
