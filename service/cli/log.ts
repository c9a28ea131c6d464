import { StringDecoder } from "node:string_decoder";
import type { LogBytes } from "../client/operations.js";

export interface Printable {
  to: NodeJS.WriteStream;
  content: string | Buffer;
}

/**
 * A log, piece by piece, with the stream that each belongs on. A pipe or a file gets the exact bytes.
 * A terminal gets valid UTF-8, because it could take a stray byte such as 0x9B for a control sequence.
 */
export async function* printableLog(
  log: AsyncIterable<LogBytes>,
  stdout: NodeJS.WriteStream = process.stdout,
): AsyncGenerator<Printable> {
  const outlets = {
    stdout: { to: stdout, decoder: new StringDecoder() },
    stderr: { to: process.stderr, decoder: new StringDecoder() },
  };
  for await (const { stream, bytes } of log) {
    const { to, decoder } = outlets[stream];
    yield { to, content: to.isTTY ? decoder.write(bytes) : bytes };
  }
  for (const { to, decoder } of Object.values(outlets)) {
    const content = decoder.end();
    if (content) yield { to, content };
  }
}
