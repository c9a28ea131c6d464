// Finds which lines of a text changed. The search is the `diff` library's. What comes before and after it follows git,
// because where a change is said to begin and end decides whether two changes touch.
import { diffArrays } from "diff";

/** A text as one number for each line, with equal numbers for equal lines. */
export type Lines = readonly number[];

/** The base's lines from `start` up to `end` became `lines`. */
export interface Hunk {
  start: number;
  end: number;
  lines: Lines;
  /** Whether it stands for changes that were not told apart. */
  isRough?: boolean;
}

/** Two texts can have several shortest diffs. Searching from either end, with either text first, finds the extremes. */
export const SEARCHES = [
  { backwards: false, swapped: false },
  { backwards: false, swapped: true },
  { backwards: true, swapped: false },
  { backwards: true, swapped: true },
] as const;
export type Search = (typeof SEARCHES)[number];

/** Git's thresholds for a line that matches so often, as a blank one does, that a match amid new lines means nothing. */
const ALWAYS_COMMON_FROM = 1024;
const NEIGHBOURS_SEEN = 100;
const UNMATCHED_FOR_EACH_COMMON = 3;

/** Past this many edits among lines that both texts have, git stops looking for the shortest diff and guesses. */
const MAX_SEARCHED_EDITS = 510;

/** The diff of two texts, by any of the searches. */
export class LineDiff {
  readonly #candidates: [number[], number[]];
  readonly #shared: { before: number; after: number };

  /** `equal` compares two lines, and may throw to end a search that takes too long. */
  constructor(
    private readonly base: Lines,
    private readonly side: Lines,
    private readonly equal: (a: number, b: number) => boolean,
  ) {
    const shortest = Math.min(base.length, side.length);
    let [before, after] = [0, 0];
    while (before < shortest && base[before] === side[before]) before++;
    while (before + after < shortest && base.at(-1 - after) === side.at(-1 - after)) after++;
    this.#shared = { before, after };
    this.#candidates = [this.#worthMatching(base, side), this.#worthMatching(side, base)];
  }

  hunks({ backwards, swapped }: Search): Hunk[] {
    const texts = [this.base, this.side].map((lines, index) => {
      const positions = this.#candidates[index] as number[];
      const changed = new Uint8Array(lines.length).fill(1, this.#shared.before, lines.length - this.#shared.after);
      return { lines, changed, positions: backwards ? positions.toReversed() : positions };
    }) as [Text, Text];
    const [first, second] = swapped ? [texts[1], texts[0]] : texts;
    const tokens = ({ lines, positions }: Text): number[] => positions.map((position) => lines[position] as number);
    const options = { comparator: this.equal, maxEditLength: MAX_SEARCHED_EDITS };
    const hasPairs = first.positions.length > 0 && second.positions.length > 0;
    const changes = hasPairs ? diffArrays(tokens(first), tokens(second), options) : [];
    if (!changes) return [this.#roughHunk()];
    let [inFirst, inSecond] = [0, 0];
    for (const { added, removed, count } of changes) {
      if (added) inSecond += count;
      else if (removed) inFirst += count;
      else {
        for (let left = count; left > 0; left--) {
          first.changed[first.positions[inFirst++] as number] = 0;
          second.changed[second.positions[inSecond++] as number] = 0;
        }
      }
    }
    slideRuns(texts[0], texts[1]);
    slideRuns(texts[1], texts[0]);
    return hunksOf(...texts);
  }

  /** One hunk that covers whatever git may guess, and as far as it could then shift a run of those lines. */
  #roughHunk(): Hunk {
    const { base, side } = this;
    let { before, after } = this.#shared;
    const inside = new Set([base, side].flatMap((lines) => lines.slice(before, lines.length - after)));
    while (before > 0 && inside.has(base[before - 1] as number)) before--;
    while (after > 0 && inside.has(base.at(-after) as number)) after--;
    return { start: before, end: base.length - after, lines: side.slice(before, side.length - after), isRough: true };
  }

  /** The positions in `own` that the search may pair with a line of `other`. */
  #worthMatching(own: Lines, other: Lines): number[] {
    const counts = new Map<number, number>();
    for (const line of other) counts.set(line, (counts.get(line) ?? 0) + 1);
    const roughRoot = 2 ** Math.ceil((32 - Math.clz32(own.length)) / 2);
    const common = Math.min(roughRoot, ALWAYS_COMMON_FROM);
    const { before, after } = this.#shared;
    const matches = own.slice(before, own.length - after).map((line) => counts.get(line) ?? 0);
    const neighbours = (from: number, step: number) => {
      const seen = { unmatched: 0, common: 1 };
      for (let distance = 1; distance <= NEIGHBOURS_SEEN; distance++) {
        const count = matches[from + step * distance];
        if (count === undefined || (count > 0 && count < common)) break;
        seen[count === 0 ? "unmatched" : "common"]++;
      }
      return seen;
    };
    const isAmidNewLines = (at: number): boolean => {
      const [above, below] = [neighbours(at, -1), neighbours(at, 1)];
      if (above.unmatched === 0 || below.unmatched === 0) return false;
      return above.unmatched + below.unmatched > UNMATCHED_FOR_EACH_COMMON * (above.common + below.common);
    };
    return matches.flatMap((count, at) => (count === 0 || (count >= common && isAmidNewLines(at)) ? [] : before + at));
  }
}

interface Text {
  lines: Lines;
  /** 1 for each line that has no partner in the other text. */
  changed: Uint8Array;
  positions: number[];
}

/**
 * A run of changed lines can often be shifted, as when it starts with the line that follows it. Each run joins those
 * that it can reach, and settles as low as it can while facing a change in the other text, or else as low as it can.
 */
function slideRuns({ lines, changed }: Text, other: Text): void {
  // A gap is a place between unchanged lines. Both texts have the same gaps, numbered from the top.
  const facing = new Set<number>();
  let gap = 0;
  for (const isChanged of other.changed) {
    if (isChanged) facing.add(gap);
    else gap++;
  }
  let [start, end] = [0, 0];
  const up = (): boolean => {
    if (start === 0 || lines[start - 1] !== lines[end - 1]) return false;
    changed[--start] = 1;
    changed[--end] = 0;
    while (changed[start - 1]) start--;
    gap--;
    return true;
  };
  const down = (): boolean => {
    if (end === lines.length || lines[start] !== lines[end]) return false;
    changed[start++] = 0;
    changed[end++] = 1;
    while (changed[end]) end++;
    gap++;
    return true;
  };
  for (gap = 0; start < lines.length; gap++, start = end + 1) {
    for (end = start; changed[end]; ) end++;
    let faces = false;
    for (let size = 0; size !== end - start; ) {
      size = end - start;
      while (up());
      for (faces = facing.has(gap); down(); ) faces ||= facing.has(gap);
    }
    while (faces && !facing.has(gap)) up();
  }
}

function hunksOf(base: Text, side: Text): Hunk[] {
  const hunks: Hunk[] = [];
  for (let inBase = 0, inSide = 0; inBase < base.lines.length || inSide < side.lines.length; inBase++, inSide++) {
    const [start, from] = [inBase, inSide];
    while (base.changed[inBase]) inBase++;
    while (side.changed[inSide]) inSide++;
    if (inBase > start || inSide > from) hunks.push({ start, end: inBase, lines: side.lines.slice(from, inSide) });
  }
  return hunks;
}
