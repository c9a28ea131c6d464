import { HandoffError } from "../../common/errors.js";
import { scratch } from "../../common/scratch.js";
import { MAX_FRAME_BYTES } from "./limits.js";

/** One message: a JSON header and raw bytes. */
export interface Frame {
  header: unknown;
  body: Buffer;
}

// A frame is "HOFR", a format byte, the lengths of header and body (u32, big-endian), then both.
const MAGIC = Buffer.from("HOFR\x01", "latin1");
const PREFIX_BYTES = MAGIC.length + 8;

export const NO_BODY: Buffer = Buffer.alloc(0);

/** The parts to write in order. The body is not copied. */
export function encodeFrame({ header, body }: Frame): [Buffer, Buffer] {
  const json = Buffer.from(JSON.stringify(header));
  const lengths = Buffer.alloc(8);
  lengths.writeUInt32BE(json.length, 0);
  lengths.writeUInt32BE(body.length, 4);
  return [Buffer.concat([MAGIC, lengths, json]), body];
}

function frameLength(prefix: Buffer): number {
  if (prefix.length < PREFIX_BYTES || !prefix.subarray(0, MAGIC.length).equals(MAGIC)) {
    throw invalid(`expected a frame but read ${JSON.stringify(prefix.toString("latin1", 0, PREFIX_BYTES))}`);
  }
  const length = PREFIX_BYTES + prefix.readUInt32BE(MAGIC.length) + prefix.readUInt32BE(MAGIC.length + 4);
  if (length > MAX_FRAME_BYTES) throw invalid(`a frame of ${length} bytes is over the limit of ${MAX_FRAME_BYTES}`);
  return length;
}

/** Decodes exactly one frame. Throws `invalid_frame`. */
export function decodeFrame(bytes: Buffer): Frame {
  const length = frameLength(bytes);
  if (length !== bytes.length) throw invalid(`a frame of ${length} bytes arrived with ${bytes.length}`);
  const bodyStart = PREFIX_BYTES + bytes.readUInt32BE(MAGIC.length);
  return { header: parseHeader(bytes.subarray(PREFIX_BYTES, bodyStart)), body: bytes.subarray(bodyStart) };
}

function parseHeader(json: Buffer): unknown {
  try {
    return JSON.parse(json.toString());
  } catch {
    throw invalid("a frame's header is not JSON");
  }
}

/** Cuts a byte stream into frames. A stream that ends inside one throws `invalid_frame`. */
export async function* readFrames(stream: AsyncIterable<Uint8Array>): AsyncGenerator<Frame> {
  // The prefix, the header and the body, as far as they are complete.
  let parts: Buffer[] = [];
  let lengths = [PREFIX_BYTES];
  let target: Buffer | undefined;
  let filled = 0;
  for await (const chunk of stream) {
    for (let taken = 0; taken < chunk.length || lengths[parts.length] === 0; ) {
      const length = lengths[parts.length] as number;
      const piece = chunk.subarray(taken, taken + length - filled);
      taken += piece.length;
      filled += piece.length;
      // In process a body arrives in one piece, and is not copied.
      const isWhole = piece.length === length;
      target ??= isWhole ? Buffer.from(piece.buffer, piece.byteOffset, length) : scratch(Buffer.allocUnsafe(length));
      if (!isWhole) target.set(piece, filled - piece.length);
      if (filled < length) continue;
      parts.push(target);
      target = undefined;
      filled = 0;
      const [prefix, json, body] = parts as [Buffer, Buffer?, Buffer?];
      if (!json) {
        const headerBytes = prefix.readUInt32BE(MAGIC.length);
        lengths = [PREFIX_BYTES, headerBytes, frameLength(prefix) - PREFIX_BYTES - headerBytes];
      } else if (body) {
        yield { header: parseHeader(json), body };
        parts = [];
      }
    }
  }
  if (filled > 0 || parts.length > 0) throw invalid("the stream ended inside a frame");
}

function invalid(message: string): HandoffError {
  return new HandoffError("invalid_frame", message);
}
