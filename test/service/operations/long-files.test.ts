import { expect, test } from "vitest";
import { packObjects } from "../../../exporters/directory/pack-objects.js";
import { scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { exportTree } from "../../../exporters/export.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { CHUNK_BYTES } from "../../../exporters/format/limits.js";
import { EMPTY_TREE, encodeNode } from "../../../exporters/format/tree.js";
import type { Want } from "../../../exporters/format/wants.js";
import { folderWith } from "../../exporters/directory/folder.js";
import { seededBytes } from "../../support/trees.js";
import { embedded, startWorld } from "../maintenance/world.js";

const CHUNK = seededBytes(1, CHUNK_BYTES);

/** A store that has a long file, and a way to export one that shares its first chunk. */
async function withLongFile() {
  const world = await startWorld(embedded, { worker: false });
  const content = world.service.context.content("default");
  const exportEnding = async (ending: string, { withSource = true } = {}) => {
    const root = folderWith({ long: Buffer.concat([CHUNK, Buffer.from(ending)]) });
    const { tree, nodes } = await scanDirectory(root);
    const asked: string[] = [];
    const objects = async (wants: Want[]) => {
      asked.push(...wants.map(({ digest }) => digest));
      return (await packObjects(root, wants)).pack;
    };
    const source = withSource ? { nodes: async () => nodes, objects } : undefined;
    return { ...(await exportTree(content, { base: EMPTY_TREE, tree, held: nodes, source })), asked };
  };
  const { tree } = await exportEnding("one");
  const rotChunk = async () => {
    const { key, position, packId } = await world.copyOf(sha256(CHUNK));
    await world.flip(key, position + 1000);
    return packId;
  };
  return { world, content, tree, exportEnding, rotChunk };
}

test("a reused chunk that has rotted is found by its file's digest, and stored again", async () => {
  const { world, content, exportEnding, rotChunk } = await withLongFile();
  expect((await exportEnding("two")).asked).toEqual([sha256("two")]);
  const rotten = await rotChunk();
  const { tree, packs, asked } = await exportEnding("three");
  expect(asked).toEqual([sha256("three"), sha256(CHUNK)]);
  expect(packs).not.toContain(rotten);
  expect(await content.catalog.locate([sha256(CHUNK)])).toContainEqual(
    expect.objectContaining({ packId: rotten, damaged: 1 }),
  );
  expect((await world.filesOf(tree)).long === `${CHUNK.toString("latin1")}three`).toBe(true);
});

test("with no source to ask, a rotten chunk is reported as damage, and not as a false claim", async () => {
  const { content, exportEnding, rotChunk } = await withLongFile();
  await rotChunk();
  await expect(exportEnding("one", { withSource: false })).rejects.toMatchObject({ code: "content_corrupt" });
  expect(await content.catalog.damaged()).toEqual(new Set([sha256(CHUNK)]));
});

test("a false digest for stored chunks is refused, and blames none of them", async () => {
  const { content, tree } = await withLongFile();
  const [long] = await content.reader.entries(tree);
  const { ref, bytes } = encodeNode([{ ...long, digest: sha256("other") }]);
  const job = { base: tree, tree: ref, held: new Map([[ref.node, bytes]]) };
  await expect(exportTree(content, job)).rejects.toMatchObject({ code: "invalid_tree" });
  expect(await content.catalog.damaged()).toEqual(new Set());
});
