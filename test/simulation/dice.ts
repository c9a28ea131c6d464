import { createHash } from "node:crypto";

export type Weighted<T> = [weight: number, value: T][];

/** Every choice that a simulation makes, from one seed. */
export class Dice {
  #drawn = 0;
  #bytes = Buffer.alloc(0);

  constructor(private readonly seed: number) {}

  /** From 0 up to 1. */
  draw(): number {
    if (this.#bytes.length === 0)
      this.#bytes = createHash("sha512")
        .update(`${this.seed} ${this.#drawn++}`)
        .digest();
    const value = this.#bytes.readUInt32BE() / 2 ** 32;
    this.#bytes = this.#bytes.subarray(4);
    return value;
  }

  chance(probability: number): boolean {
    return this.draw() < probability;
  }

  below(limit: number): number {
    return Math.floor(this.draw() * limit);
  }

  pick<T>(values: readonly T[]): T | undefined {
    return values[this.below(values.length)];
  }

  weighted<T>(options: Weighted<T>): T | undefined {
    return this.pick(options.flatMap(([weight, value]) => Array<T>(weight).fill(value)));
  }

  /** About half of the options. A seed that has few kinds of fault gets deeper into each. */
  some<T>(options: Weighted<T>): Weighted<T> {
    return options.filter(() => this.chance(0.55));
  }
}
