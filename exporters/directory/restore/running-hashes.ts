import { fstatSync } from "node:fs";
import { type HashedStart, nothingHashed } from "../scan/hash-file.js";

/** More files than this are staged at once only if their chunks come out of order, or if restores were abandoned. */
const MOST_FILES = 64;

/**
 * Hashes large files while their chunks are staged in order, so that finishing one need not read it again.
 * A hash is given up when anything else has written to its file. Losing one costs only time.
 */
export class RunningHashes {
  readonly #files = new Map<string, HashedStart & { stamp: string }>();

  /** Hashes a chunk of the file open at `fd` while `write` writes it. */
  async during(path: string, fd: number, offset: number, bytes: Buffer, write: () => Promise<void>): Promise<void> {
    const earlier = this.take(path, fd);
    const start = offset < earlier.length ? nothingHashed() : earlier;
    const writing = write();
    if (offset === start.length) {
      start.hash.update(bytes);
      start.length += bytes.length;
    }
    await writing;
    if (start.length > 0) this.#files.set(path, { ...start, stamp: stampOf(fd) });
    if (this.#files.size > MOST_FILES) this.#files.delete(this.#files.keys().next().value as string);
  }

  /** As much of the file as is known to be hashed. The rest has to be read. */
  take(path: string, fd: number): HashedStart {
    const known = this.#files.get(path);
    this.#files.delete(path);
    return known?.stamp === stampOf(fd) ? known : nothingHashed();
  }
}

function stampOf(fd: number): string {
  const { dev, ino, size, mtimeNs, ctimeNs } = fstatSync(fd, { bigint: true });
  return `${dev} ${ino} ${size} ${mtimeNs} ${ctimeNs}`;
}
