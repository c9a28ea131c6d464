import { HandoffError, hasCode } from "../../common/errors.js";
import { exitWithRoom } from "../../common/heap.js";

/** What could move the cursor, retitle the window or reorder a line. Tabs can do none of that. */
const UNPRINTABLE = /[^\P{Cc}\t]|[\p{Bidi_Control}\u2028\u2029]/gu;
/** Those of them that `JSON.stringify` leaves as they are. */
const UNPRINTABLE_IN_JSON = /[\u007f-\u009f\p{Bidi_Control}\u2028\u2029]/gu;

const asEscape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (character) => (character === "\n" ? "\\n" : asEscape(character)));
}

export function jsonLine(value: unknown, indent?: number): string {
  return `${JSON.stringify(value ?? null, null, indent).replace(UNPRINTABLE_IN_JSON, asEscape)}\n`;
}

export function textOf(lines: readonly string[]): string {
  return lines.map((line) => `${printable(line)}\n`).join("");
}

// A failed write reaches its callback. Without listeners it would also crash the process.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

/** Waits until the reader has room. Throws `output_closed` if it has left. */
export function write(stream: NodeJS.WriteStream, content: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    stream.write(content, (error) => {
      if (!error) return resolve();
      const left = hasCode(error, "EPIPE", "ERR_STREAM_DESTROYED");
      reject(left ? new HandoffError("output_closed", "the reader of the output has left") : error);
    });
  });
}

/** For output whose reader may leave without that changing what the command does. */
export function writeIfRead(stream: NodeJS.WriteStream, content: string | Uint8Array): Promise<void> {
  return write(stream, content).catch((error) => {
    if (!hasCode(error, "output_closed")) throw error;
  });
}

/** Tells the person, on stderr. */
export function note(...lines: string[]): void {
  if (lines.length > 0) process.stderr.write(textOf(lines));
}

export async function leave(status: number): Promise<never> {
  await Promise.allSettled([write(process.stdout, ""), write(process.stderr, "")]);
  return exitWithRoom(status);
}

/** Asks for a name to be typed before something is deleted. A script, which has no terminal, is not asked. */
export async function confirmDeletion(what: string, name: string): Promise<void> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return;
  const { createInterface } = await import("node:readline/promises");
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const typed = await prompt.question(printable(`This deletes ${what} ${name} for good. Type its name to go on: `));
  prompt.close();
  if (typed.trim() !== name) throw new HandoffError("not_confirmed", "the name did not match, so nothing was deleted");
}
