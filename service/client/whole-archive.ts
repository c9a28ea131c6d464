import { createGunzip } from "node:zlib";
import { codeOf, HandoffError, messageOf } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { BLOCK, decodeHeader, decodePax, padded } from "../files/archives/tar-header.js";

// An archive is made as it is sent, so it has no length or digest to check, and a gateway can end it as if it were
// whole. Its own structure tells, for every release of the service.

/** Passes a tar or tar.gz on, and throws at its end unless it was all there. */
export async function* wholeArchive(body: AsyncIterable<Uint8Array>, gzip: boolean): AsyncGenerator<Uint8Array> {
  const tar = new TarProgress();
  if (gzip) yield* throughGzip(body, tar);
  else {
    for await (const chunk of body) {
      tar.add(chunk);
      yield chunk;
    }
  }
  if (!tar.ended) throw endedEarly();
}

async function* throughGzip(body: AsyncIterable<Uint8Array>, tar: TarProgress): AsyncGenerator<Uint8Array> {
  const gunzip = createGunzip({ chunkSize: MIB / 4 });
  const read = (async () => {
    for await (const part of gunzip) tar.add(part);
  })().catch((error) => {
    if (error instanceof HandoffError) throw error;
    throw codeOf(error) === "Z_BUF_ERROR" ? endedEarly() : damaged(messageOf(error));
  });
  let stopWaiting = (): void => {};
  let failed = false;
  // A write that fails never calls back. The rejection itself is delivered below.
  read.catch(() => {
    failed = true;
    stopWaiting();
  });
  try {
    for await (const chunk of body) {
      if (failed) break;
      await new Promise<void>((resolve) => {
        stopWaiting = resolve;
        gunzip.write(chunk, () => resolve());
      });
      yield chunk;
    }
    gunzip.end();
    await read;
  } finally {
    gunzip.destroy();
  }
}

/** Follows a tar from header to header, because zeros in a file look just like the two blocks that end it. */
class TarProgress {
  /** Bytes of content to pass before the next header. */
  #skip = 0;
  #held: Buffer = Buffer.alloc(0);
  /** The length of the pax records that come next, if any do. */
  #paxBytes = 0;
  /** The next entry's size, if it is too large for its header. */
  #paxSize: number | undefined;
  #zeroBlocks = 0;

  get ended(): boolean {
    return this.#zeroBlocks >= 2;
  }

  add(chunk: Uint8Array): void {
    for (let at = 0; at < chunk.length; ) {
      const skipped = Math.min(this.#skip, chunk.length - at);
      this.#skip -= skipped;
      const wanted = padded(this.#paxBytes) || BLOCK;
      const part = chunk.subarray(at + skipped, at + skipped + wanted - this.#held.length);
      at += skipped + part.length;
      this.#held = Buffer.concat([this.#held, part]);
      if (this.#held.length < wanted) return;
      this.#take(this.#held);
      this.#held = Buffer.alloc(0);
    }
  }

  #take(bytes: Buffer): void {
    if (this.#paxBytes > 0) {
      const size = new Map(decodePax(bytes.subarray(0, this.#paxBytes))).get("size");
      this.#paxSize = size && Number(size.toString());
      this.#paxBytes = 0;
    } else if (bytes.every((byte) => byte === 0)) {
      this.#zeroBlocks++;
    } else {
      const header = this.#zeroBlocks === 0 ? decodeHeader(bytes) : undefined;
      if (!header || (header.flag === "x" && header.size > MIB)) throw damaged("a tar header is not valid");
      if (header.flag === "x") this.#paxBytes = header.size;
      else if (header.flag === "L" || header.flag === "K") this.#skip = padded(header.size);
      else {
        this.#skip = padded(this.#paxSize ?? header.size);
        this.#paxSize = undefined;
      }
    }
  }
}

function endedEarly(): HandoffError {
  return new HandoffError("service_unreachable", "the archive's download ended early; try again");
}

function damaged(why: string): HandoffError {
  return new HandoffError("unexpected_answer", `the archive arrived damaged (${why}); check any proxy on the way`);
}
