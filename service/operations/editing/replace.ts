import { HandoffError } from "../../../common/errors.js";
import { finderOf } from "./find.js";
import { assertEditable } from "./plan.js";

export interface Replacement {
  old: string;
  new: string;
  all: boolean;
}

/** The most places that a refusal lists. */
const SHOWN_PLACES = 10;
/** Each costs memory until the result is put together. */
const MAX_REPLACEMENTS = 1_000_000;

/**
 * Makes one replacement. All text has one character for each byte, so bytes that are not UTF-8 stay as they are.
 * `subject` names the edit in a refusal.
 */
export function replaceIn(text: string, edit: Replacement, subject: string): string {
  // Whoever spells out a carriage return that is really there means the bytes exactly.
  const exact = edit.old.includes("\r") && finderOf(edit.old)(text) !== -1;
  const searched = exact ? text : withLf(text);
  const old = exact ? edit.old : withLf(edit.old);
  const fresh = old === edit.old ? edit.new : withLf(edit.new);
  const find = finderOf(old);
  const first = find(searched);
  if (first === -1) throw notFound(searched, old, subject);
  if (!edit.all && find(searched, first + 1) !== -1) throw ambiguous(searched, old, subject);

  const { head, tail } = sharedEnds(old, fresh);
  const inserted = fresh.slice(head, fresh.length - tail);
  const insertedWithCrlf = inserted.replace(/(?<!\r)\n/g, "\r\n");
  const cursor = searched.length === text.length ? undefined : new Cursor(text);
  let result = "";
  let copied = 0;
  for (let at = first, count = 1; at !== -1; at = find(searched, at + old.length), count++) {
    if (count > MAX_REPLACEMENTS) {
      throw new HandoffError(
        "limit_exceeded",
        `${subject} would replace over ${MAX_REPLACEMENTS} places; use a command`,
      );
    }
    const start = cursor?.seek(at + head) ?? at + head;
    result += text.slice(copied, start) + (cursor?.isOnCrlfLine ? insertedWithCrlf : inserted);
    copied = cursor?.seek(at + old.length - tail) ?? at + old.length - tail;
    assertEditable(result.length, `the result of ${subject}`);
  }
  return result + text.slice(copied);
}

function withLf(text: string): string {
  return text.replaceAll("\r\n", "\n");
}

/** What both texts begin and end with is left alone, so in a file of mixed endings those lines keep theirs. */
function sharedEnds(a: string, b: string): { head: number; tail: number } {
  const shortest = Math.min(a.length, b.length);
  let [head, tail] = [0, 0];
  while (head < shortest && a[head] === b[head]) head++;
  while (head + tail < shortest && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  // A CRLF that the new text spells out is inserted whole.
  if (tail > 0 && b.startsWith("\r\n", b.length - tail - 1)) tail--;
  return { head, tail };
}

/** Walks forward through a text, by positions that count each CRLF as one character. */
class Cursor {
  #counted = 0;
  #offset = 0;
  #lineEnd = -1;
  readonly #lastLineEnd: number;

  constructor(private readonly text: string) {
    this.#lastLineEnd = text.lastIndexOf("\n");
  }

  /** Returns the offset in the text itself. */
  seek(position: number): number {
    for (; this.#counted < position; this.#counted++)
      this.#offset += this.text.startsWith("\r\n", this.#offset) ? 2 : 1;
    return this.#offset;
  }

  /** A last line without an ending goes by the line before it. */
  get isOnCrlfLine(): boolean {
    if (this.#lineEnd < this.#offset)
      this.#lineEnd = this.text.indexOf("\n", Math.min(this.#offset, this.#lastLineEnd));
    return this.text[this.#lineEnd - 1] === "\r";
  }
}

function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf("\n"); at !== -1 && at < offset; at = text.indexOf("\n", at + 1)) line++;
  return line;
}

function notFound(text: string, old: string, subject: string): HandoffError {
  const withoutBlanks = (spaced: string): string => spaced.replace(/[ \t]+/g, "");
  const [bare, wanted] = [withoutBlanks(text), withoutBlanks(old)];
  const near = wanted.trim() === "" ? -1 : finderOf(wanted)(bare);
  const hint = near === -1 ? "" : `; line ${lineAt(bare, near)} has it with other spaces or tabs`;
  return new HandoffError("edit_not_found", `the old text of ${subject} is not there${hint}`);
}

function ambiguous(text: string, old: string, subject: string): HandoffError {
  const places: number[] = [];
  const find = finderOf(old);
  for (let at = find(text); at !== -1 && places.length <= SHOWN_PLACES; at = find(text, at + 1)) {
    places.push(at);
  }
  const count = places.length > SHOWN_PLACES ? `more than ${SHOWN_PLACES}` : places.length;
  const lines = [...new Set(places.slice(0, SHOWN_PLACES).map((at) => lineAt(text, at)))];
  const where = `${lines.length > 1 ? "lines" : "line"} ${lines.join(", ")}`;
  const message = `the old text of ${subject} is there ${count} times (${where}); give more of what surrounds it, or set all`;
  return new HandoffError("edit_ambiguous", message);
}
