import { on } from "node:events";
import { createRequire } from "node:module";
import { pipeline } from "node:stream";
import { Worker } from "node:worker_threads";
import { createGunzip, createInflateRaw } from "node:zlib";
import { codeOf, messageOf } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import { ByteReader, invalidTar } from "./byte-reader.js";
import type { Codec, Job, Report } from "./decoder-thread.js";

export type Compression = Codec | "gzip" | "deflate";

/** Decodes no further ahead than it is read, and ends only if the stream is whole. Throws `invalid_tar`. */
export function decompress(compression: Compression, source: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  return compression === "gzip" || compression === "deflate"
    ? withZlib(compression, source)
    : onThread(compression, source);
}

async function* withZlib(compression: "gzip" | "deflate", source: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  const decoder = (compression === "gzip" ? createGunzip : createInflateRaw)({ chunkSize: MIB / 4 });
  try {
    // The pipeline's errors surface through the iteration.
    yield* pipeline(source, decoder, () => {});
  } catch (error) {
    throw codeOf(error)?.startsWith("Z_") ? undecodable(compression, error) : error;
  }
}

async function* onThread(codec: Codec, source: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  const reader = new ByteReader(source);
  const gate = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  const thread = new Worker(createRequire(import.meta.url).resolve("#decoder"), {
    workerData: { codec, gate } satisfies Job,
    // The bzip2 library calls `new Buffer`.
    execArgv: ["--no-deprecation"],
  });
  // It may fail while it is being ended, when nothing else listens.
  thread.on("error", () => {});
  const reports = on(thread, "message");
  try {
    for (;;) {
      const { value } = await reports.next().catch((error) => {
        // An error with a code is Node's own, such as a thread that could not start.
        throw codeOf(error) ? error : undecodable(codec, error);
      });
      const report: Report = value[0];
      if (report === "end") return;
      // A copy, because a message carries all of the memory behind a slice.
      if (report === "input") thread.postMessage(new Uint8Array(await reader.some(MIB)));
      Atomics.store(gate, 0, 1);
      Atomics.notify(gate, 0);
      if (report !== "input") yield Buffer.from(report.buffer);
    }
  } finally {
    await thread.terminate();
    await reader.close();
  }
}

function undecodable(compression: Compression, error: unknown): Error {
  return invalidTar(`the ${compression} stream is damaged, cut short or cannot be read: ${messageOf(error)}`);
}
