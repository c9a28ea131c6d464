import { setImmediate as nextTurn } from "node:timers/promises";
import { linesOf, type PatchText, rejected, shown } from "./patch-text.js";

export interface Hunk {
  header: string;
  oldStart: number;
  newStart: number;
  /** The lines that it looks for, and those that it leaves in their place. */
  before: string[];
  after: string[];
  /** Whether no context follows its last change, which means that the file ends there. */
  atEnd: boolean;
}

const HEADER = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
/** Comparisons of lines for one file. Only a file of few distinct lines with hunks far from their place nears this. */
const MAX_STEPS = 200_000_000;
const STEPS_IN_A_TURN = 1_000_000;

export function isHunkHeader(line: string): boolean {
  return HEADER.test(line);
}

export function readHunks(text: PatchText): Hunk[] {
  const hunks: Hunk[] = [];
  while (text.peek().startsWith("@@ -")) hunks.push(readHunk(text));
  const next = text.peek();
  // Git ignores such a line, and so drops a change that was asked for. The exceptions begin a file or a mail's signature.
  if (hunks.length > 0 && /^[+-]/.test(next) && !/^(--- |-- ?\n)/.test(next)) {
    throw text.malformed("is beyond the counts in its hunk's header");
  }
  return hunks;
}

function readHunk(text: PatchText): Hunk {
  const [header, oldStart, oldCount = "1", newStart, newCount = "1"] = HEADER.exec(text.peek()) ?? [];
  if (!header) throw text.malformed("is not a hunk's header, such as @@ -1,3 +1,4 @@");
  text.take();
  const hunk: Hunk = {
    header,
    oldStart: Number(oldStart),
    newStart: Number(newStart),
    before: [],
    after: [],
    atEnd: true,
  };
  const { before, after } = hunk;
  let changes = 0;
  while (before.length < Number(oldCount) || after.length < Number(newCount)) {
    // Mail programs and editors trim the space from an empty line of context.
    const line = text.peek() === "\n" ? " \n" : text.peek();
    const mark = line.charAt(0);
    const fits =
      (mark === "+" || before.length < Number(oldCount)) && (mark === "-" || after.length < Number(newCount));
    if (!/^[ +-]/.test(mark) || !fits) throw text.malformed(`does not fit the counts of the hunk ${header}`);
    text.take();
    const unended = text.peek().startsWith("\\ ") && text.take() !== "";
    const content = line.slice(1, unended ? -1 : undefined);
    if (mark !== "+") before.push(content);
    if (mark !== "-") after.push(content);
    if (mark !== " ") changes++;
    hunk.atEnd = mark !== " ";
  }
  if (changes === 0) throw rejected(`the hunk ${header} changes nothing`);
  return hunk;
}

/** For a patch that was saved with CRLF, of a file that has CRLF itself. */
export function withCrlf(hunk: Hunk): Hunk {
  const convert = (lines: string[]): string[] => lines.map((line) => line.replace(/\n$/, "\r\n"));
  return { ...hunk, before: convert(hunk.before), after: convert(hunk.after) };
}

/**
 * Places each hunk as `git apply` does: where all of its lines match exactly, nearest to its stated line, and never
 * over what an earlier hunk has left.
 */
export async function applyHunks(bytes: Buffer, hunks: Hunk[], name: string): Promise<Buffer> {
  const file = new Lines(linesOf(bytes.toString("latin1")));
  for (const [index, hunk] of hunks.entries()) {
    const subject = `hunk ${index + 1} of ${name} (${hunk.header})`;
    const at = await place(file, hunk, subject);
    if (at === undefined) throw rejected(`${subject} does not match: ${mismatch(file, hunk)}`);
    // Git appends such a hunk to the file, wherever it was meant to go.
    if (hunk.before.length === 0 && hunk.after.length > 0 && at !== Math.max(hunk.newStart - 1, 0)) {
      throw rejected(`${subject} has no context to place it by; make the patch without -U0`);
    }
    file.replace(at, hunk);
  }
  return Buffer.from(file.toString(), "latin1");
}

/** The only line at which a hunk can start, if it is tied to an end of the file. */
function anchorOf(file: Lines, { oldStart, atEnd, before }: Hunk): number | undefined {
  if (oldStart <= 1) return 0;
  return atEnd ? Math.max(file.length - before.length, 0) : undefined;
}

function statedLine(file: Lines, { newStart }: Hunk): number {
  return Math.min(Math.max(newStart - 1, 0), file.length);
}

async function place(file: Lines, hunk: Hunk, subject: string): Promise<number | undefined> {
  const { before, atEnd } = hunk;
  const matchesAt = (at: number): boolean => file.matching(at, before) === before.length;
  const anchor = anchorOf(file, hunk);
  if (anchor !== undefined) {
    return matchesAt(anchor) && (!atEnd || anchor + before.length === file.length) ? anchor : undefined;
  }
  const stated = statedLine(file, hunk);
  for (let distance = 0; distance <= Math.max(stated, file.length - stated); distance++) {
    if (file.steps > MAX_STEPS) throw rejected(`${subject} is too far from its stated line to be found`);
    if (file.steps > file.pauseAt) {
      file.pauseAt = file.steps + STEPS_IN_A_TURN;
      await nextTurn();
    }
    if (matchesAt(stated + distance)) return stated + distance;
    if (distance <= stated && matchesAt(stated - distance)) return stated - distance;
  }
  return undefined;
}

function mismatch(file: Lines, hunk: Hunk): string {
  const at = anchorOf(file, hunk) ?? statedLine(file, hunk);
  const matched = file.matching(at, hunk.before);
  const [wanted, found] = [hunk.before[matched], file.at(at + matched)];
  if (wanted === undefined) return "it has no context after its last change, but the file goes on";
  if (found === undefined) return `the file ends where it expects ${shown(wanted)}`;
  if (typeof found !== "string") return "it overlaps an earlier hunk";
  const ending = shown(found) === shown(wanted) ? ", with another ending" : "";
  return `it expects ${shown(wanted)} at line ${at + matched + 1}, which is ${shown(found)}${ending}`;
}

/** What a hunk has left is wrapped, so that it equals no line of a later hunk. */
type Line = string | [patched: string];

/** A file's lines, split at the latest change, so that a hunk costs its distance from the last and not the file's length. */
class Lines {
  steps = 0;
  pauseAt = STEPS_IN_A_TURN;
  readonly #above: Line[] = [];
  /** Last line first. */
  readonly #below: Line[];

  constructor(lines: string[]) {
    this.#below = lines.reverse();
  }

  get length(): number {
    return this.#above.length + this.#below.length;
  }

  at(index: number): Line | undefined {
    return index < this.#above.length ? this.#above[index] : this.#below[this.length - 1 - index];
  }

  /** How many of `lines` are there, from `start` on. */
  matching(start: number, lines: string[]): number {
    let count = 0;
    while (count < lines.length && this.at(start + count) === lines[count]) count++;
    this.steps += count + 1;
    return count;
  }

  replace(start: number, { before, after }: Hunk): void {
    this.steps += Math.abs(start - this.#above.length);
    while (this.#above.length < start) this.#above.push(this.#below.pop() as Line);
    while (this.#above.length > start) this.#below.push(this.#above.pop() as Line);
    this.#below.length -= before.length;
    for (const line of after) this.#above.push([line]);
  }

  toString(): string {
    return this.#above.join("") + this.#below.toReversed().join("");
  }
}
