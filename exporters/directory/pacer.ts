import { setImmediate } from "node:timers/promises";

/** Longer delays lease renewals and requests in the same process; shorter spends the time on switching. */
const SLICE_MS = 20;

/** Synchronous file calls are several times cheaper than promised ones. This keeps a run of them from hogging. */
export class Pacer {
  #until = performance.now() + SLICE_MS;

  get due(): boolean {
    return performance.now() >= this.#until;
  }

  async rest(): Promise<void> {
    await setImmediate();
    this.#until = performance.now() + SLICE_MS;
  }
}
