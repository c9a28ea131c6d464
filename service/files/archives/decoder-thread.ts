import { type MessagePort, parentPort, receiveMessageOnPort, workerData } from "node:worker_threads";
import { messageOf } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";

// The thread that decodes one compressed stream. The libraries ask for input without waiting, and keep one memory for
// all their callers. Here they can block, and their memory is freed with the thread.

export type Codec = keyof typeof CODECS;
/** Each is answered by setting the gate, and `input` first by a message with the next bytes, or none at the end. */
export type Report = "input" | "end" | Uint8Array;
export interface Job {
  codec: Codec;
  gate: Int32Array;
}

const { codec, gate } = workerData as Job;
const port = parentPort as MessagePort;

function report(message: Report): void {
  port.postMessage(message);
  while (Atomics.exchange(gate, 0, 0) === 0) Atomics.wait(gate, 0, 0);
}

const input = {
  bytes: Buffer.alloc(0) as Buffer,
  at: 0,
  ended(): boolean {
    if (this.at < this.bytes.length) return false;
    report("input");
    const { buffer } = (receiveMessageOnPort(port) as { message: Uint8Array }).message;
    this.bytes = Buffer.from(buffer);
    this.at = 0;
    return this.bytes.length === 0;
  },
  /** Whether another stream follows, as when files are joined or compressed in parallel. Zeros are padding. */
  hasAnother(): boolean {
    while (!this.ended() && this.bytes[this.at] === 0) this.at++;
    return this.at < this.bytes.length;
  },
  take(): Buffer {
    const part = this.bytes.subarray(this.at);
    this.at = this.bytes.length;
    return part;
  },
};

const output = {
  bytes: new Uint8Array(MIB),
  length: 0,
  writeByte(byte: number): void {
    this.bytes[this.length++] = byte;
    if (this.length === MIB) this.flush();
  },
  write(part: Uint8Array): void {
    for (let rest = part; rest.length > 0; ) {
      const fitting = rest.subarray(0, MIB - this.length);
      this.bytes.set(fitting, this.length);
      this.length += fitting.length;
      rest = rest.subarray(fitting.length);
      if (this.length === MIB) this.flush();
    }
  },
  flush(): void {
    if (this.length > 0) report(this.bytes.slice(0, this.length));
    this.length = 0;
  },
};

async function bzip2(): Promise<void> {
  const { default: library } = await import("seek-bzip");
  const readByte = (): number => {
    if (input.ended()) throw new Error("unexpected end of file");
    return input.bytes[input.at++] as number;
  };
  const read = (into: Buffer, offset: number, length: number): number => {
    for (let index = 0; index < length; index++) into[offset + index] = readByte();
    return length;
  };
  // Given an `eof`, the library would take input that stops between two blocks for a whole stream.
  do library.decode({ readByte, read }, output);
  while (input.hasAnother());
}

/** By the number of `XZ_MEMLIMIT_ERROR` and `XZ_OPTIONS_ERROR`. */
const XZ_LIMITS: Record<string, string> = {
  4: "its dictionary is over 64 MiB",
  6: "it uses a SHA-256 check or a filter other than LZMA2",
};

async function xz(): Promise<void> {
  const { XzReadableStream } = await import("xz-decompress");
  const pull = (controller: ReadableStreamDefaultController<Uint8Array>): void =>
    input.ended() ? controller.close() : controller.enqueue(input.take());
  try {
    for await (const part of new XzReadableStream(new ReadableStream({ pull }))) output.write(part);
  } catch (error) {
    const limit = XZ_LIMITS[/error code (\d+)$/.exec(messageOf(error))?.[1] ?? ""];
    throw limit ? new Error(`${limit}; compress it with one of the levels -0 to -9 and no other option`) : error;
  }
}

/** `ZSTD_error_frameParameter_windowTooLarge`. */
const WINDOW_TOO_LARGE = -16;

async function zstd(): Promise<void> {
  const { ZSTDDecoder } = await import("zstddec/stream");
  // The library does not look at the error codes of the decoder that it wraps, and would retry damage for ever.
  class Checked extends ZSTDDecoder {
    override _init({ module, instance }: WebAssembly.WebAssemblyInstantiatedSource): void {
      const step = instance.exports.ZSTD_decompressStream as (...pointers: number[]) => number;
      const checked = (...pointers: number[]): number => {
        const result = step(...pointers);
        if (result === WINDOW_TOO_LARGE) throw new Error("its window is over 128 MiB; compress it without --long");
        if (result < 0) throw new Error(`error ${-result}`);
        return result;
      };
      super._init({ module, instance: { exports: { ...instance.exports, ZSTD_decompressStream: checked } } });
    }
  }
  function* pieces(): Generator<Buffer> {
    while (!input.ended()) yield input.take();
  }
  const decoder = new Checked();
  await decoder.init();
  for (const part of decoder.decodeStreaming(pieces())) output.write(part);
}

const CODECS = { bzip2, xz, zstd };

// A rejection ends the thread, and reaches its parent as an error.
void CODECS[codec]().then(() => {
  output.flush();
  report("end");
});
