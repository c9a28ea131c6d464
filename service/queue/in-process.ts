import type { Logger } from "../app/log.js";
import { type Handler, Handlers, nameOf } from "./handlers.js";
import type { Consumer, Queue, Wakeup } from "./queue.js";

/** Wake-ups in memory. Other processes on the same ledger find due work by looking at the ledger. */
export class InProcessQueue implements Queue {
  readonly #log: Logger;
  /** Oldest first. */
  readonly #waiting = new Map<string, Wakeup>();
  /** Each consumer's handlers, and how many of them may run at once. */
  readonly #consumers = new Map<Handlers, number>();

  constructor(log: Logger) {
    this.#log = log;
  }

  async announce(wakeup: Wakeup): Promise<void> {
    this.#waiting.set(nameOf(wakeup), wakeup);
    this.#dispatch();
  }

  async consume(handler: Handler, concurrency: number): Promise<Consumer> {
    const handlers = new Handlers(handler, this.#log);
    this.#consumers.set(handlers, concurrency);
    this.#dispatch();
    return { stop: () => this.#stop(handlers) };
  }

  async depth(): Promise<number> {
    return this.#waiting.size;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#consumers.keys()].map((handlers) => this.#stop(handlers)));
    this.#waiting.clear();
  }

  #stop(handlers: Handlers): Promise<void> {
    this.#consumers.delete(handlers);
    return handlers.idle();
  }

  #dispatch(): void {
    for (const [handlers, concurrency] of this.#consumers) {
      if (handlers.running >= concurrency) continue;
      for (const [name, wakeup] of this.#waiting) {
        this.#waiting.delete(name);
        void handlers.run(wakeup).then(() => this.#dispatch());
        if (handlers.running >= concurrency) break;
      }
    }
  }
}
