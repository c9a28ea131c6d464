import { randomInt } from "node:crypto";
import type { Digest } from "../../../exporters/format/digest.js";

const KEY_WORDS = 4;
const SLOT_WORDS = KEY_WORDS + 1;
const FIRST_SLOTS = 1024;
const MAX_LOAD = 0.75;

/**
 * Maps digests to numbers from 1 to 2^32 - 1, in 20 bytes a slot and outside the JavaScript heap. A `Map` needs
 * several times that, and stops at 16 million entries. Digests are told apart by their first 128 bits.
 */
export class DigestTable {
  #slots = new Uint32Array(FIRST_SLOTS * SLOT_WORDS);
  #size = 0;
  readonly #key = new Uint32Array(KEY_WORDS);
  readonly #keyBytes = Buffer.from(this.#key.buffer);
  /** An uploaded tree can claim any digests, so where they land must not be predictable. */
  readonly #seed = randomInt(2 ** 31) * 2 + 1;

  get size(): number {
    return this.#size;
  }

  /** Zero if it is absent. */
  get(digest: Digest): number {
    this.#keyBytes.write(digest, "hex");
    return this.#slots[this.#find(this.#key, 0) + KEY_WORDS] as number;
  }

  has(digest: Digest): boolean {
    return this.get(digest) !== 0;
  }

  /** False, and no change, if it is there already. */
  add(digest: Digest, value = 1): boolean {
    if (this.#size * SLOT_WORDS >= this.#slots.length * MAX_LOAD) this.#grow();
    this.#keyBytes.write(digest, "hex");
    const at = this.#find(this.#key, 0);
    if (this.#slots[at + KEY_WORDS] !== 0) return false;
    this.#slots.set(this.#key, at);
    this.#slots[at + KEY_WORDS] = value;
    this.#size++;
    return true;
  }

  /** The slot that has this key, or the empty one where it belongs. */
  #find(words: Uint32Array, start: number): number {
    const slots = this.#slots;
    let hash = 0;
    for (let word = 0; word < KEY_WORDS; word++) {
      hash = Math.imul(hash ^ (words[start + word] as number), this.#seed);
      hash ^= hash >>> 15;
    }
    for (let at = (hash & (slots.length / SLOT_WORDS - 1)) * SLOT_WORDS; ; at = (at + SLOT_WORDS) % slots.length) {
      let same = 0;
      while (same < KEY_WORDS && slots[at + same] === words[start + same]) same++;
      if (same === KEY_WORDS || slots[at + KEY_WORDS] === 0) return at;
    }
  }

  #grow(): void {
    const old = this.#slots;
    this.#slots = new Uint32Array(old.length * 2);
    for (let from = 0; from < old.length; from += SLOT_WORDS) {
      if (old[from + KEY_WORDS] === 0) continue;
      const to = this.#find(old, from);
      for (let word = 0; word < SLOT_WORDS; word++) this.#slots[to + word] = old[from + word] as number;
    }
  }
}
