import pLimit, { type LimitFunction } from "p-limit";

/**
 * Bounds the uploads that are held whole in memory. The others wait with their bodies unread.
 * One tenant gets at most half of the places, so that its stalled uploads hold up no other's.
 */
export class Uploads {
  readonly #all: LimitFunction;
  readonly #tenants = new Map<string, { limit: LimitFunction; requests: number }>();

  constructor(atOnce: number) {
    this.#all = pLimit(atOnce);
  }

  async inTurn<T>(tenant: string, work: () => Promise<T>): Promise<T> {
    const own = this.#tenants.get(tenant) ?? { limit: pLimit(Math.ceil(this.#all.concurrency / 2)), requests: 0 };
    this.#tenants.set(tenant, own);
    own.requests++;
    try {
      return await own.limit(() => this.#all(work));
    } finally {
      if (--own.requests === 0) this.#tenants.delete(tenant);
    }
  }
}
