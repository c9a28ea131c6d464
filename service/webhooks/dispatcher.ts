import type { Context } from "../app/context.js";
import { findDueWebhooks } from "./webhooks.js";

/** Gives each due webhook a task of its own, outside the workers' slots, so that a slow receiver delays nobody else. */
export class Dispatcher {
  readonly #running = new Map<string, Promise<void>>();

  constructor(
    private readonly context: Context,
    private readonly stop: AbortSignal,
  ) {}

  async startDue(): Promise<void> {
    for (const id of await findDueWebhooks(this.context)) {
      if (this.#running.has(id)) continue;
      const delivering = import("./deliver.js")
        .then(({ deliverEvents }) => deliverEvents(this.context, id, this.stop))
        .catch((error: unknown) => this.context.log.warn({ webhook: id, error }, "deliveries were interrupted"))
        .finally(() => this.#running.delete(id));
      this.#running.set(id, delivering);
    }
  }

  /** Resolves once every task has ended. */
  async idle(): Promise<void> {
    await Promise.all(this.#running.values());
  }
}
