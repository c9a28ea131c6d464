import { HandoffError } from "../../../common/errors.js";

/** Each line costs memory, however short it is. */
const MAX_LINES = 4_000_000;

export function rejected(why: string): HandoffError {
  return new HandoffError("patch_rejected", `the patch was not applied: ${why}`);
}

/** A line for a message, from text that has one character for each byte. */
export function shown(line: string): string {
  return JSON.stringify(Buffer.from(line.slice(0, 200).replace(/\n$/, ""), "latin1").toString());
}

/** Lines with their endings. The last may have none. */
export function linesOf(text: string): string[] {
  const lines: string[] = [];
  for (let start = 0; start < text.length; ) {
    if (lines.length === MAX_LINES) throw rejected(`it, or a file that it changes, has more than ${MAX_LINES} lines`);
    const end = text.indexOf("\n", start) + 1 || text.length;
    lines.push(text.slice(start, end));
    start = end;
  }
  return lines;
}

/** A patch's lines and a place in them. They have one character for each byte, whatever encoding each file is in. */
export class PatchText {
  /** Whether an editor has given CRLF to every line, even to those that a diff program always ends with LF. */
  readonly savedWithCrlf: boolean;
  readonly #lines: string[];
  #next = 0;

  constructor(bytes: Buffer) {
    const text = bytes.toString("latin1").replace(/^\xef\xbb\xbf/, "");
    this.savedWithCrlf = text.includes("\n") && !/(?<!\r)\n/.test(text);
    const plain = this.savedWithCrlf ? text.replaceAll("\r\n", "\n") : text;
    // A shell's `$(…)` drops the last newline. A file that has none says so in a line of its own.
    this.#lines = linesOf(plain.endsWith("\n") ? plain : `${plain}\n`);
  }

  /** The next line, or one further ahead. Past the end it is empty. */
  peek(ahead = 0): string {
    return this.#lines[this.#next + ahead] ?? "";
  }

  take(): string {
    return this.#lines[this.#next++] ?? "";
  }

  /** A refusal that points at the next line. */
  malformed(why: string): HandoffError {
    return rejected(this.peek() ? `line ${this.#next + 1}, ${shown(this.peek())}, ${why}` : `its end ${why}`);
  }
}
