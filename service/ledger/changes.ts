import { EventEmitter } from "node:events";
import type { Database } from "./database.js";
import type { EventRow } from "./tables.js";

/** How soon a waiter hears of another process's event. One query serves every waiter in this process. */
const EVENT_POLL_MS = 50;
/** Covers changes that have no event, such as new log output in another process. */
const READ_AGAIN_MS = 500;

type Subjects = Pick<EventRow, "tenant" | "workspaceId" | "operationId">;

export function tenantTopic(tenant: string): string {
  return `tenant ${tenant}`;
}

/** Lets callers wait for the ledger to change. A topic is a workspace's, operation's or tenant's. */
export class Changes {
  readonly #database: Database;
  readonly #emitter = new EventEmitter().setMaxListeners(0);
  readonly #closed = new AbortController();
  #waiters = 0;
  #polling = false;

  constructor(database: Database) {
    this.#database = database;
  }

  notify(events: readonly Subjects[], more: Iterable<string> = []): void {
    const subjects = events.flatMap((event) => [tenantTopic(event.tenant), event.workspaceId, event.operationId]);
    for (const topic of new Set([...subjects, ...more])) if (topic) this.#emitter.emit(topic);
  }

  /** Reads until `enough` accepts what it sees or the wait ends, and returns the last reading either way. */
  async until<T>(
    topics: string[],
    waiting: { seconds: number; signal?: AbortSignal } | undefined,
    read: () => Promise<T>,
    enough: (seen: T) => boolean,
  ): Promise<T> {
    if (!waiting || waiting.seconds <= 0) return read();
    const deadline = Date.now() + waiting.seconds * 1000;
    let wake = (): void => {};
    const listener = (): void => wake();
    for (const topic of [...topics, "closed"]) this.#emitter.on(topic, listener);
    waiting.signal?.addEventListener("abort", listener);
    this.#waiters++;
    void this.#poll();
    try {
      for (;;) {
        // Made before the read, so that a change during the read is not missed.
        const changed = new Promise<void>((resolve) => {
          wake = resolve;
        });
        const seen = await read();
        const left = deadline - Date.now();
        if (enough(seen) || left <= 0 || waiting.signal?.aborted || this.#closed.signal.aborted) return seen;
        const timer = setTimeout(wake, Math.min(left, READ_AGAIN_MS));
        await changed;
        clearTimeout(timer);
        if (waiting.signal?.aborted || this.#closed.signal.aborted) return seen;
      }
    } finally {
      this.#waiters--;
      for (const topic of [...topics, "closed"]) this.#emitter.off(topic, listener);
      waiting.signal?.removeEventListener("abort", listener);
    }
  }

  /** Ends every wait. */
  close(): void {
    this.#closed.abort();
    this.#emitter.emit("closed");
  }

  async #poll(): Promise<void> {
    if (this.#polling) return;
    this.#polling = true;
    try {
      const { db, dialect } = this.#database;
      let after = await dialect.feed.end(db);
      for (;;) {
        await new Promise((resolve) => setTimeout(resolve, EVENT_POLL_MS).unref());
        if (this.#waiters === 0 || this.#closed.signal.aborted) return;
        const end = await dialect.feed.end(db);
        if (end <= after) continue;
        const events = await db
          .selectFrom("events")
          .select(["seq", "tenant", "workspaceId", "operationId"])
          .where("seq", ">", after)
          .where("seq", "<=", end)
          .orderBy("seq")
          .limit(1000)
          .execute();
        after = events.at(-1)?.seq ?? end;
        this.notify(events);
      }
    } catch {
      // Waiters still read by themselves, and meet the ledger's fault there.
    } finally {
      this.#polling = false;
    }
  }
}
