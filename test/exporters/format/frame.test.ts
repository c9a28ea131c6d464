import fc from "fast-check";
import { expect, test } from "vitest";
import { decodeFrame, encodeFrame, readFrames } from "../../../exporters/format/frame.js";
import { MAX_FRAME_BYTES } from "../../../exporters/format/limits.js";

const INVALID = { code: "invalid_frame" };
const SAMPLE = Buffer.concat(encodeFrame({ header: { call: "scan" }, body: Buffer.from("body") }));

async function framesIn(bytes: Buffer, pieceBytes = bytes.length) {
  async function* pieces() {
    for (let at = 0; at < bytes.length; at += pieceBytes) yield bytes.subarray(at, at + pieceBytes);
  }
  const frames = [];
  for await (const frame of readFrames(pieces())) frames.push(frame);
  return frames;
}

test("frames survive a stream however it is cut", async () => {
  const frame = fc.record({
    header: fc.array(fc.string({ unit: "binary" })),
    body: fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  });
  await fc.assert(
    fc.asyncProperty(fc.array(frame), fc.integer({ min: 1, max: 200 }), async (frames, pieceBytes) => {
      expect(await framesIn(Buffer.concat(frames.flatMap(encodeFrame)), pieceBytes)).toEqual(frames);
    }),
    { seed: 1 },
  );
});

test("a frame that is cut short anywhere, or followed by more, is refused", async () => {
  expect(decodeFrame(SAMPLE).header).toEqual({ call: "scan" });
  for (let length = 1; length < SAMPLE.length; length++) {
    expect(() => decodeFrame(SAMPLE.subarray(0, length))).toThrow(expect.objectContaining(INVALID));
    await expect(framesIn(SAMPLE.subarray(0, length))).rejects.toMatchObject(INVALID);
  }
  expect(() => decodeFrame(Buffer.concat([SAMPLE, SAMPLE]))).toThrow(expect.objectContaining(INVALID));
});

test("text in place of a frame is quoted in the error", async () => {
  await expect(framesIn(Buffer.from("Welcome to the server\n"))).rejects.toThrow(/Welcome/);
});

test("a header that is not JSON is refused", async () => {
  const broken = Buffer.from(SAMPLE.toString("latin1").replace("{", "?"), "latin1");
  await expect(framesIn(broken)).rejects.toMatchObject(INVALID);
});

test("an oversized frame is refused from its first bytes", async () => {
  const oversized = Buffer.from(SAMPLE);
  oversized.writeUInt32BE(MAX_FRAME_BYTES, 9);
  await expect(framesIn(oversized)).rejects.toThrow(/over the limit/);
});
