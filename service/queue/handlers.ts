import { setImmediate as nextTurn } from "node:timers/promises";
import type { Logger } from "../app/log.js";
import type { Wakeup } from "./queue.js";

export type Handler = (wakeup: Wakeup) => Promise<void>;

/** Equal for wake-ups that may be merged. */
export function nameOf({ kind, id }: Wakeup): string {
  return `${kind}-${id}`;
}

/** The running handlers of one consumer. */
export class Handlers {
  readonly #handler: Handler;
  readonly #log: Logger;
  readonly #running = new Set<Promise<void>>();

  constructor(handler: Handler, log: Logger) {
    this.#handler = handler;
    this.#log = log;
  }

  get running(): number {
    return this.#running.size;
  }

  /** Never rejects: the ledger still says that the work is due, and announces it again. */
  run(wakeup: Wakeup): Promise<void> {
    // A turn of the event loop first, so that a handler which announces itself cannot starve timers.
    const run = nextTurn()
      .then(() => this.#handler(wakeup))
      .catch((error) => this.#log.error({ ...wakeup, error }, "a wake-up's handler failed"))
      .finally(() => this.#running.delete(run));
    this.#running.add(run);
    return run;
  }

  async idle(): Promise<void> {
    await Promise.all(this.#running);
  }
}
