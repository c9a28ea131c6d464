import { randomUUID } from "node:crypto";
import { type FileHandle, open, unlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { LRUCache } from "lru-cache";
import { MIB } from "../../../exporters/format/limits.js";

const PAGE_BYTES = MIB / 4;
const PAGES_KEPT = 8;

/** A body kept on disk to be read in any order. Its file has no name, and so cannot be left behind. */
export class Spool {
  readonly size: number;
  readonly #file: FileHandle;
  /** Without it, each small entry of a zip would wait for the disk four times. */
  readonly #pages = new LRUCache<number, Buffer>({ max: PAGES_KEPT });

  private constructor(file: FileHandle, size: number) {
    this.#file = file;
    this.size = size;
  }

  static async of(body: AsyncIterable<Uint8Array>): Promise<Spool> {
    const path = join(tmpdir(), `handoff-import-${randomUUID()}`);
    const file = await open(path, "wx+", 0o600);
    try {
      await unlink(path);
      await writeFile(file, body);
      return new Spool(file, (await file.stat()).size);
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  /** Fewer than `length` bytes only at the end. */
  async *stream(start: number, length: number): AsyncGenerator<Buffer> {
    const end = Math.min(start + length, this.size);
    for (let at = start; at < end; ) {
      const first = at - (at % PAGE_BYTES);
      yield (await this.#page(first)).subarray(at - first, end - first);
      at = first + PAGE_BYTES;
    }
  }

  async read(start: number, length: number): Promise<Buffer> {
    const parts: Buffer[] = [];
    for await (const part of this.stream(start, length)) parts.push(part);
    return Buffer.concat(parts);
  }

  close(): Promise<void> {
    return this.#file.close();
  }

  async #page(position: number): Promise<Buffer> {
    let page = this.#pages.get(position);
    if (!page) {
      const { buffer, bytesRead } = await this.#file.read(Buffer.allocUnsafe(PAGE_BYTES), 0, PAGE_BYTES, position);
      page = buffer.subarray(0, bytesRead);
      this.#pages.set(position, page);
    }
    return page;
  }
}
