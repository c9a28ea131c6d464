import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { discard, scratch } from "../../common/scratch.js";
import { sha256 } from "../../exporters/format/digest.js";
import { MIB } from "../../exporters/format/limits.js";
import { PackBuilder, unpack } from "../../exporters/format/pack.js";

test("only a large buffer that was marked as scratch is freed, with all its slices", () => {
  const [marked, unmarked, small] = [scratch(Buffer.alloc(MIB)), Buffer.alloc(MIB), scratch(Buffer.from("pooled"))];
  const slice = marked.subarray(1, 9);
  for (const bytes of [slice, marked, unmarked, small]) discard(bytes);
  expect([marked, slice, unmarked, small].map(({ length }) => length)).toEqual([0, 0, MIB, 6]);
});

test("packing and unpacking free nothing that the caller gave or asked for", async () => {
  const objects = [randomBytes(MIB), Buffer.alloc(MIB, 1), Buffer.alloc(MIB / 2, 2), Buffer.alloc(MIB / 2, 3)];
  const digests = objects.map((bytes) => sha256(scratch(bytes)));
  const builder = new PackBuilder();
  for (const [index, bytes] of objects.entries()) builder.add(digests[index], bytes);
  const pack = scratch(await builder.finish());
  expect(objects.map(sha256)).toEqual(digests);

  const kept = await unpack(pack, new Set([digests[3]]));
  expect([...kept.values()].map(sha256)).toEqual([digests[3]]);
  expect([...(await unpack(pack)).values()].map(sha256).sort()).toEqual(digests.toSorted());
});
