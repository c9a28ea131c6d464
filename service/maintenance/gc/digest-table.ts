import { randomInt } from "node:crypto";
import type { Digest } from "../../../exporters/format/digest.js";

const KEY_WORDS = 4;
const SLOT_WORDS = KEY_WORDS + 1;
/** Each shard grows by itself, so that no one call moves every entry. */
const SHARD_BITS = 8;
const FIRST_SLOTS = 8;
const MAX_LOAD = 0.75;

interface Shard {
  slots: Uint32Array;
  size: number;
}

/**
 * Maps digests to numbers from 1 to 2^32 - 1, in 20 bytes a slot and outside the JavaScript heap. A `Map` needs
 * several times that, and stops at 16 million entries. Digests are told apart by their first 128 bits.
 */
export class DigestTable {
  readonly #shards: Shard[] = [];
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
    const hash = this.#hash(this.#key, 0);
    const { slots } = this.#shard(hash);
    return slots[find(slots, hash, this.#key, 0) + KEY_WORDS] as number;
  }

  has(digest: Digest): boolean {
    return this.get(digest) !== 0;
  }

  /** False, and no change, if it is there already. */
  add(digest: Digest, value = 1): boolean {
    this.#keyBytes.write(digest, "hex");
    const hash = this.#hash(this.#key, 0);
    const shard = this.#shard(hash);
    if (shard.size * SLOT_WORDS >= shard.slots.length * MAX_LOAD) this.#grow(shard);
    const at = find(shard.slots, hash, this.#key, 0);
    if (shard.slots[at + KEY_WORDS] !== 0) return false;
    shard.slots.set(this.#key, at);
    shard.slots[at + KEY_WORDS] = value;
    shard.size++;
    this.#size++;
    return true;
  }

  #hash(words: Uint32Array, start: number): number {
    let hash = 0;
    for (let word = 0; word < KEY_WORDS; word++) {
      hash = Math.imul(hash ^ (words[start + word] as number), this.#seed);
      hash ^= hash >>> 15;
    }
    return hash;
  }

  #shard(hash: number): Shard {
    const index = hash >>> (32 - SHARD_BITS);
    this.#shards[index] ??= { slots: new Uint32Array(FIRST_SLOTS * SLOT_WORDS), size: 0 };
    return this.#shards[index];
  }

  #grow(shard: Shard): void {
    const old = shard.slots;
    const slots = new Uint32Array(old.length * 2);
    for (let from = 0; from < old.length; from += SLOT_WORDS) {
      if (old[from + KEY_WORDS] === 0) continue;
      const to = find(slots, this.#hash(old, from), old, from);
      for (let word = 0; word < SLOT_WORDS; word++) slots[to + word] = old[from + word] as number;
    }
    shard.slots = slots;
  }
}

/** The slot that has the key at `start` of `words`, or the empty one where it belongs. */
function find(slots: Uint32Array, hash: number, words: Uint32Array, start: number): number {
  for (let at = (hash & (slots.length / SLOT_WORDS - 1)) * SLOT_WORDS; ; at = (at + SLOT_WORDS) % slots.length) {
    let same = 0;
    while (same < KEY_WORDS && slots[at + same] === words[start + same]) same++;
    if (same === KEY_WORDS || slots[at + KEY_WORDS] === 0) return at;
  }
}
