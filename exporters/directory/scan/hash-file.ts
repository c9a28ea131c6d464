import { createHash, type Hash } from "node:crypto";
import { type Digest, sha256, sha256Aside } from "../../format/digest.js";
import { CHUNK_BYTES } from "../../format/limits.js";
import { readInto } from "../disk.js";
import type { Pacer } from "../pacer.js";

/** Each chunk being hashed on the thread pool is a copy held in memory. */
const CHUNKS_IN_FLIGHT = 2;

let scratch: Buffer | undefined;

/** Reads into a buffer that all callers share, so the bytes are good only until the next `await`. */
export function peekChunk(fd: number, offset: number, fileSize: number): Buffer {
  scratch ??= Buffer.allocUnsafeSlow(CHUNK_BYTES);
  return readInto(scratch.subarray(0, Math.min(CHUNK_BYTES, fileSize - offset)), fd, offset);
}

export function hashSmallFile(fd: number, size: number): Digest {
  return sha256(peekChunk(fd, 0, size));
}

/** The hash of a file's first `length` bytes. */
export interface HashedStart {
  hash: Hash;
  length: number;
}

export function nothingHashed(): HashedStart {
  return { hash: createHash("sha256"), length: 0 };
}

/** The digest of a file's first `size` bytes. `onChunk` sees each chunk, and must be done with it before it waits. */
export async function hashWholeFile(
  fd: number,
  size: number,
  pacer: Pacer,
  { hash: whole, length }: HashedStart,
  onChunk?: (bytes: Buffer) => Promise<void>,
): Promise<Digest> {
  for (let offset = length; offset < size; offset += CHUNK_BYTES) {
    if (pacer.due) await pacer.rest();
    const bytes = peekChunk(fd, offset, size);
    const seen = onChunk?.(bytes);
    whole.update(bytes);
    await seen;
  }
  return whole.digest("hex");
}

/** Hashes the whole on this thread and the chunks on another. */
export async function hashLargeFile(
  fd: number,
  size: number,
  pacer: Pacer,
  onBytes: (count: number) => void,
): Promise<{ digest: Digest; chunks: Digest[] }> {
  const chunks: Promise<Digest>[] = [];
  const digest = await hashWholeFile(fd, size, pacer, nothingHashed(), async (bytes) => {
    chunks.push(sha256Aside(bytes));
    onBytes(bytes.length);
    await chunks.at(-CHUNKS_IN_FLIGHT);
  });
  return { digest, chunks: await Promise.all(chunks) };
}
