import { brotliCompressSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { sha256 } from "../../../exporters/format/digest.js";
import { BLOCK_BYTES, PACK_BYTES, PACK_OBJECTS } from "../../../exporters/format/limits.js";
import { type Block, encodePack, PackBuilder, parsePack, unpack } from "../../../exporters/format/pack.js";
import { inPacks } from "../../../exporters/format/wants.js";
import { seededBytes } from "../../support/trees.js";

const CORRUPT = { code: "content_corrupt" };

function packOf(objects: Buffer[], builder = new PackBuilder()): Promise<Buffer> {
  for (const bytes of objects) builder.add(sha256(bytes), bytes);
  return builder.finish();
}

const contentOf = async (pack: Buffer) => [...(await unpack(pack)).values()].map(sha256).sort();

test("any objects come back once each, also when their blocks are passed on", async () => {
  const size = fc.oneof(fc.nat(100), fc.constantFrom(BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1));
  const object = fc.tuple(size, fc.nat(2)).map(([size, seed]) => (seed ? seededBytes(seed, size) : Buffer.alloc(size)));
  await fc.assert(
    fc.asyncProperty(fc.array(object, { maxLength: 6 }), fc.boolean(), async (objects, compress) => {
      const pack = await packOf(objects, new PackBuilder({ compress }));
      expect(await contentOf(pack)).toEqual([...new Set(objects.filter(({ length }) => length).map(sha256))].sort());
      const relay = new PackBuilder();
      for (const block of parsePack(pack)) relay.addBlock(block);
      expect((await relay.finish()).equals(pack)).toBe(true);
    }),
    { seed: 1, numRuns: 40 },
  );
});

test("only what shrinks is compressed, and each block can be read at its position", async () => {
  const pack = await packOf([Buffer.alloc(BLOCK_BYTES), seededBytes(1, BLOCK_BYTES), Buffer.from("x")]);
  const blocks = parsePack(pack);
  expect(blocks.map(({ codec }) => codec)).toEqual(["brotli", "none", "none"]);
  for (const { position, bytes } of blocks) {
    expect(pack.subarray(position, position + bytes.length).equals(bytes)).toBe(true);
  }
});

test("no cut and no flipped bit yields wrong bytes", async () => {
  const pack = await packOf([Buffer.from("text ".repeat(50)), Buffer.from("more")]);
  const content = await contentOf(pack);
  for (let at = 0; at < pack.length; at++) {
    await expect(unpack(pack.subarray(0, at))).rejects.toMatchObject(CORRUPT);
    const flipped = Buffer.from(pack);
    flipped[at] ^= 1 << (at % 8);
    expect([content, CORRUPT.code]).toContainEqual(await contentOf(flipped).catch(({ code }) => code));
  }
  await expect(unpack(Buffer.concat([pack, Buffer.alloc(1)]))).rejects.toMatchObject(CORRUPT);
});

const plain: Block = { codec: "none", rawLength: 2, objects: [[sha256("ab"), 0, 2]], bytes: Buffer.from("ab") };

test.each<[string, object]>([
  ["an unknown codec", { codec: "zstd" }],
  ["bytes that no object names", { objects: [[sha256("a"), 0, 1]] }],
  ["objects that overlap", { objects: [...plain.objects, ...plain.objects] }],
  ["more content than it states", { codec: "brotli", bytes: brotliCompressSync(Buffer.alloc(BLOCK_BYTES)) }],
  ["an absurd size", { codec: "brotli", rawLength: 2 ** 40, objects: [[sha256("ab"), 0, 2 ** 40]] }],
])("a block with %s is refused", async (_, flaw) => {
  expect((await unpack(encodePack([plain]))).size).toBe(1);
  await expect(unpack(encodePack([{ ...plain, ...flaw }]))).rejects.toMatchObject(CORRUPT);
});

test("objects are grouped into packs by size and by number", () => {
  const lengths = (count: number, size: number) =>
    [...inPacks(Array(count).fill({ size }))].map(({ length }) => length);
  expect(lengths(5, PACK_BYTES / 2)).toEqual([2, 2, 1]);
  expect(lengths(PACK_OBJECTS + 1, 1)).toEqual([PACK_OBJECTS, 1]);
});
