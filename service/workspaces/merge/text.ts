import { MIB } from "../../../exporters/format/limits.js";
import { type Hunk, LineDiff, type Lines, SEARCHES } from "./line-diff.js";
import type { Sides } from "./sides.js";

/** Of each of the three versions. Source files and lock files are far smaller. */
export const MAX_TEXT_BYTES = 16 * MIB;
const MAX_LINES = 500_000;
/**
 * Comparisons of lines in one merge, which holds up its process meanwhile. Only long runs of repeated lines need so
 * many. Work is counted and not timed, so that a merge ends the same way on every machine.
 */
const MAX_COMPARISONS = 20_000_000;

/** A conflict is given as its reason. */
export type TextMerge = { merged: Buffer } | { conflict: string };

const TOO_MANY_MOVED = { conflict: "both sides changed it, and too many lines moved or repeat to merge by line" };

class TooMuchWork extends Error {}

/**
 * Merges three ways by line, as `git merge-file` does, and never writes a marker. Lines are bytes, so any encoding
 * without NULs and any line ending survive. Where the result would depend on which of several equally short diffs is
 * taken, git picks one, and this reports a conflict.
 */
export function mergeText({ base, operation, head }: Sides<Buffer>): TextMerge {
  if (operation.equals(base) || operation.equals(head)) return { merged: head };
  if (head.equals(base)) return { merged: operation };
  const versions = [base, operation, head];
  const tooLarge = { conflict: "both sides changed it, and it is too large to merge by line" };
  if (versions.some((bytes) => bytes.length > MAX_TEXT_BYTES)) return tooLarge;
  if (versions.some((bytes) => bytes.includes(0))) return { conflict: "both sides changed it, and it is not text" };

  const numbers = new Map<string, number>();
  const [inBase, inOperation, inHead] = versions.map((bytes) => numbered(bytes, numbers));
  if (!inBase || !inOperation || !inHead) return tooLarge;
  try {
    const result = mergeLines({ base: inBase, operation: inOperation, head: inHead });
    if ("conflict" in result) return result;
    const texts = [...numbers.keys()];
    return { merged: Buffer.from(result.lines.map((line) => texts[line]).join(""), "latin1") };
  } catch (error) {
    if (!(error instanceof TooMuchWork)) throw error;
    return TOO_MANY_MOVED;
  }
}

/** Undefined if there are too many lines. Each keeps its ending, so a last line without one is a different line. */
function numbered(bytes: Buffer, numbers: Map<string, number>): Lines | undefined {
  const text = bytes.toString("latin1");
  const lines: number[] = [];
  for (let start = 0; start < text.length; ) {
    if (lines.length === MAX_LINES) return undefined;
    const end = text.indexOf("\n", start) + 1 || text.length;
    const line = text.slice(start, end);
    const number = numbers.get(line) ?? numbers.size;
    numbers.set(line, number);
    lines.push(number);
    start = end;
  }
  return lines;
}

function mergeLines({ base, operation, head }: Sides<Lines>): { lines: Lines } | { conflict: string } {
  let comparisons = 0;
  const equal = (a: number, b: number): boolean => {
    if (++comparisons > MAX_COMPARISONS) throw new TooMuchWork();
    return a === b;
  };
  const readingsOf = (side: Lines): Hunk[][] => {
    const diff = new LineDiff(base, side, equal);
    const readings = SEARCHES.map((search) => diff.hunks(search));
    return [...new Map(readings.map((hunks) => [JSON.stringify(hunks), hunks])).values()];
  };
  const [ours, theirs] = [readingsOf(operation), readingsOf(head)];
  let agreed: Lines | undefined;
  for (const [a, b] of ours.flatMap((a) => theirs.map((b) => [a, b] as const))) {
    const result = combine(base, a, b);
    if ("overlapAt" in result) {
      if (a[0]?.isRough || b[0]?.isRough) return TOO_MANY_MOVED;
      return { conflict: `both sides changed the same lines, near line ${result.overlapAt + 1} of the base` };
    }
    agreed ??= result.lines;
    if (!sameLines(agreed, result.lines)) {
      return { conflict: "both sides changed it, and its repeated lines can be merged in more than one way" };
    }
  }
  return { lines: agreed ?? base };
}

/** Changes that overlap or touch form one region, which merges only if both sides made it the same. */
function combine(base: Lines, ours: Hunk[], theirs: Hunk[]): { lines: Lines } | { overlapAt: number } {
  const isOurs = new Set(ours);
  const regions: { start: number; end: number; hunks: Hunk[] }[] = [];
  for (const hunk of [...ours, ...theirs].sort((a, b) => a.start - b.start)) {
    const last = regions.at(-1);
    if (last && hunk.start <= last.end) {
      last.end = Math.max(last.end, hunk.end);
      last.hunks.push(hunk);
    } else regions.push({ start: hunk.start, end: hunk.end, hunks: [hunk] });
  }
  const merged: Hunk[] = [];
  for (const { start, end, hunks } of regions) {
    const sides = [true, false].map((side) => hunks.filter((hunk) => isOurs.has(hunk) === side));
    const [lines = [], other] = sides.filter((own) => own.length > 0).map((own) => applied(base, start, end, own));
    if (other && !sameLines(lines, other)) return { overlapAt: start };
    merged.push({ start, end, lines });
  }
  return { lines: applied(base, 0, base.length, merged) };
}

/** The base's lines from `from` up to `to`, after these changes within them. */
function applied(base: Lines, from: number, to: number, hunks: Hunk[]): Lines {
  const result: number[] = [];
  let at = from;
  for (const { start, end, lines } of [...hunks, { start: to, end: to, lines: [] }]) {
    while (at < start) result.push(base[at++] as number);
    for (const line of lines) result.push(line);
    at = end;
  }
  return result;
}

function sameLines(a: Lines, b: Lines): boolean {
  return a.length === b.length && a.every((line, index) => line === b[index]);
}
