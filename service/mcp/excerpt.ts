import type { Page } from "../client/index.js";

/** The most text in one answer: about 10,000 tokens. */
export const ANSWER_CHARACTERS = 40_000;
/** A minified file would otherwise fill an answer with one line. */
const LINE_CHARACTERS = 2000;

/** Keeps the start and the end of a text of any length, which is where commands say what matters. */
export class Excerpt {
  readonly #half: number;
  #head = "";
  #tail = "";
  #length = 0;

  /** `rest` says how to get what is left out, which begins at `offset`. */
  constructor(
    characters: number,
    private readonly rest?: (offset: number) => string,
  ) {
    this.#half = Math.floor(characters / 2);
  }

  add(text: string): this {
    const room = this.#half - this.#head.length;
    this.#head += text.slice(0, room);
    this.#tail = (this.#tail + text.slice(room)).slice(-this.#half);
    this.#length += text.length;
    return this;
  }

  toString(): string {
    const omitted = this.#length - this.#head.length - this.#tail.length;
    if (omitted === 0) return this.#head + this.#tail;
    const how = this.rest ? `; for them, ${this.rest(whole(this.#head).length)}` : "";
    // A cut may have fallen inside a surrogate pair.
    return `${this.#head}\n[${omitted} characters left out${how}]\n${this.#tail}`.replace(/\p{Cs}/gu, "");
  }
}

/** Drops half of a surrogate pair from the end of a cut text. */
function whole(text: string): string {
  return text.replace(/[\uD800-\uDBFF]$/, "");
}

/** As much of a text as one answer holds, from a character on. */
export function pieceOf(all: string, offset: number): { text: string; nextOffset?: number } {
  const text = whole(all.slice(offset, offset + ANSWER_CHARACTERS));
  const end = offset + text.length;
  return { text, nextOffset: end < all.length ? end : undefined };
}

/** As many of the lines from `first` to `last` as one answer holds, as `cat -n` prints them. `lines` counts them all. */
export function numberedLines(
  all: string,
  first: number,
  last: number,
): { text: string; lines: number; nextLine?: number } {
  let text = "";
  let lines = 0;
  let nextLine: number | undefined;
  for (let start = all.startsWith("\ufeff") ? 1 : 0, end = 0; start < all.length; start = end) {
    end = all.indexOf("\n", start) + 1 || all.length;
    if (++lines < first || lines > last || nextLine) continue;
    const line = all.slice(start, end).replace(/\r?\n$/, "");
    const shown = whole(line.slice(0, LINE_CHARACTERS));
    const cut = ` [${line.length - shown.length} characters left out; for them, call read with offset ${start + shown.length}]`;
    const numbered = `${String(lines).padStart(6)}\t${shown}${shown === line ? "" : cut}\n`;
    if (text.length + numbered.length > ANSWER_CHARACTERS) nextLine = lines;
    else text += numbered;
  }
  return { text, lines, nextLine };
}

/** One line for each item of a page. A page that is too long is asked for again, shorter, so that no item is lost. */
export async function pageThatFits<Item>(
  limit: number,
  load: (limit: number) => PromiseLike<Page<Item>>,
  lineOf: (item: Item) => string,
): Promise<{ text: string; count: number; nextCursor?: string }> {
  const { items, nextCursor } = await load(limit);
  const lines = items.map(lineOf);
  let length = 0;
  const fitting = lines.findIndex((line) => {
    length += line.length + 1;
    return length > ANSWER_CHARACTERS;
  });
  if (fitting > 0) return pageThatFits(fitting, load, lineOf);
  return { text: lines.join("\n"), count: items.length, nextCursor: nextCursor ?? undefined };
}
