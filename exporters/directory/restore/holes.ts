import { constants, copyFile, type FileHandle, open, rm, stat } from "node:fs/promises";
import { MIB } from "../../format/limits.js";
import type { DiskPath } from "../disk.js";

// A tree records bytes, not where a disk had holes. So whoever writes a file leaves out each whole block of zeros.

/** What common file systems allocate at a time. */
const BLOCK = 4096;
/** The unit of `Stats.blocks`. */
const SECTOR = 512;
const ZEROS = Buffer.alloc(BLOCK);

export interface Run {
  /** In the file. */
  offset: number;
  bytes: Buffer;
}

/**
 * The parts of `bytes`, meant for `offset` of a file, that have to be written. The file must read as zeros between
 * them, and the caller sets its size, since the last bytes may be left out.
 */
export function* dataRuns(bytes: Buffer, offset: number): Generator<Run> {
  let start = 0;
  for (let at = 0; at < bytes.length; ) {
    const end = Math.min(at + BLOCK - ((offset + at) % BLOCK), bytes.length);
    if (bytes[at] === 0 && ZEROS.compare(bytes, at, end, 0, end - at) === 0) {
      if (start < at) yield { offset: offset + start, bytes: bytes.subarray(start, at) };
      start = end;
    }
    at = end;
  }
  if (start < bytes.length) yield { offset: offset + start, bytes: bytes.subarray(start) };
}

/** Fills a file that is empty. */
export async function writeKeepingHoles(
  file: FileHandle,
  content: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
): Promise<void> {
  let size = 0;
  for await (const part of content) {
    for (const { offset, bytes } of dataRuns(Buffer.from(part.buffer, part.byteOffset, part.length), size)) {
      for (let done = 0; done < bytes.length; ) {
        done += (await file.write(bytes, done, bytes.length - done, offset + done)).bytesWritten;
      }
    }
    size += part.length;
  }
  await file.truncate(size);
}

/** Copies a file and its mode to a name that must be free. `copyFile` alone fills holes on most file systems. */
export async function copyKeepingHoles(from: DiskPath, to: DiskPath): Promise<void> {
  const { size, blocks, mode } = await stat(from);
  if (size - blocks * SECTOR < BLOCK) return copyFile(from, to, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
  const source = await open(from);
  try {
    const copy = await open(to, "wx", 0o600);
    try {
      await writeKeepingHoles(copy, source.createReadStream({ highWaterMark: MIB, autoClose: false }));
      await copy.chmod(mode & 0o7777);
    } catch (error) {
      await rm(to, { force: true });
      throw error;
    } finally {
      await copy.close();
    }
  } finally {
    await source.close();
  }
}
