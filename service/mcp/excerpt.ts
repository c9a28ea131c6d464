/** The most text in one answer: about 10,000 tokens. */
export const ANSWER_CHARACTERS = 40_000;

/** Keeps the start and the end of a text of any length, which is where commands say what matters. */
export class Excerpt {
  readonly #half: number;
  #head = "";
  #tail = "";
  #length = 0;

  constructor(characters: number) {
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
    // A cut may have fallen inside a surrogate pair.
    return `${this.#head}\n[${omitted} characters left out]\n${this.#tail}`.replace(/\p{Cs}/gu, "");
  }
}

export function bounded(lines: string[]): string {
  return String(new Excerpt(ANSWER_CHARACTERS).add(lines.join("\n")));
}
