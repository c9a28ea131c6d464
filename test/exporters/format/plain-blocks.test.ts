import { expect, test } from "vitest";
import { sha256 } from "../../../exporters/format/digest.js";
import { encodePack, unpack } from "../../../exporters/format/pack.js";
import { plainBlocks } from "../../../exporters/pack-reading.js";

test("objects share a block only if they lie end to end, and what lies between them stays behind", async () => {
  const raw = Buffer.from("..onetwoSECRETthree");
  const parts = [raw.subarray(2, 5), raw.subarray(5, 8), raw.subarray(14), Buffer.alloc(4, "x")];
  const objects = parts.map((bytes): [string, Buffer] => [sha256(bytes), bytes]);
  const blocks = plainBlocks(objects);
  expect(blocks.map(({ bytes }) => bytes.toString())).toEqual(["onetwo", "three", "xxxx"]);
  expect(await unpack(encodePack(blocks))).toEqual(new Map(objects));
});
