import { HandoffError } from "../../../common/errors.js";

export function invalidTar(message: string): HandoffError {
  return new HandoffError("invalid_tar", message);
}

/** Reads counted runs of bytes from an archive that arrives in chunks of any size. */
export class ByteReader {
  readonly #chunks: AsyncIterator<Uint8Array>;
  #held: Buffer = Buffer.alloc(0);
  position = 0;

  constructor(source: AsyncIterable<Uint8Array>) {
    this.#chunks = source[Symbol.asyncIterator]();
  }

  async ended(): Promise<boolean> {
    while (this.#held.length === 0) {
      const { done, value } = await this.#chunks.next();
      if (done) return true;
      this.#held = Buffer.from(value.buffer, value.byteOffset, value.byteLength);
    }
    return false;
  }

  /** Up to `length` bytes; none only at the end. */
  async some(length: number): Promise<Buffer> {
    if (this.#held.length === 0) await this.ended();
    const part = this.#held.subarray(0, length);
    this.#held = this.#held.subarray(part.length);
    this.position += part.length;
    return part;
  }

  /** `length` bytes; fewer only at the end. */
  async upTo(length: number): Promise<Buffer> {
    const parts: Buffer[] = [];
    for (let left = length; left > 0; ) {
      const part = await this.some(left);
      if (part.length === length) return part;
      if (part.length === 0) break;
      parts.push(part);
      left -= part.length;
    }
    return Buffer.concat(parts);
  }

  async exactly(length: number): Promise<Buffer> {
    const bytes = await this.upTo(length);
    if (bytes.length < length) throw this.#cut();
    return bytes;
  }

  async *stream(length: number): AsyncGenerator<Buffer> {
    for (let left = length; left > 0; ) {
      const part = await this.some(left);
      if (part.length === 0) throw this.#cut();
      left -= part.length;
      yield part;
    }
  }

  /** `start`, which was already read, and then all that is left. */
  async *rest(start: Buffer): AsyncGenerator<Buffer> {
    for (let part = start; part.length > 0; part = await this.some(Number.POSITIVE_INFINITY)) yield part;
  }

  async skipTo(position: number): Promise<void> {
    if (position > this.position) for await (const _ of this.stream(position - this.position));
  }

  async close(): Promise<void> {
    await this.#chunks.return?.();
  }

  #cut(): HandoffError {
    return invalidTar(`the archive is cut short after ${this.position} bytes; send all of it`);
  }
}
