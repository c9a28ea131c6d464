import type { Frame } from "../../exporters/format/frame.js";
import type { RunnerConnection } from "../runner/transport/connection.js";

/** Each idle runner holds some 50 MB. Closing one costs the sandbox's next turn a Node start-up. */
const MAX_IDLE = 16;
const IDLE_MS = 5 * 60_000;

type Connect = () => RunnerConnection | Promise<RunnerConnection>;

interface Entry {
  connection: RunnerConnection;
  timer: NodeJS.Timeout;
}

/** Keeps the runners of recently used sandboxes warm. */
export class ConnectionPool {
  /** Least recently used first. */
  readonly #open = new Map<string, Entry>();
  readonly #opening = new Map<string, Promise<Entry>>();
  readonly #closing = new Set<Promise<void>>();

  async call(name: string, connect: Connect, request: Frame, signal: AbortSignal): Promise<Frame> {
    signal.throwIfAborted();
    const entry = this.#open.get(name) ?? (await this.#connect(name, connect));
    this.#open.delete(name);
    this.#open.set(name, entry);
    try {
      return await entry.connection.call(request, signal);
    } finally {
      if (this.#open.get(name) === entry) entry.timer.refresh();
      // A call is also abandoned when it hangs, and the next must not queue behind it on a dead connection.
      if (signal.aborted && entry.connection.idle) void this.drop(name);
      const idle = [...this.#open].filter(([, { connection }]) => connection.idle);
      for (const [oldest] of idle.slice(0, -MAX_IDLE)) void this.drop(oldest);
    }
  }

  /** An action that the runner supervises goes on. */
  async drop(name: string): Promise<void> {
    const opening = this.#opening.get(name);
    if (opening) await opening.catch(() => {});
    const entry = this.#open.get(name);
    if (!entry) return;
    this.#open.delete(name);
    clearTimeout(entry.timer);
    const closed = entry.connection.close();
    this.#closing.add(closed);
    await closed;
    this.#closing.delete(closed);
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.#opening.values());
    await Promise.all([...this.#closing, ...[...this.#open.keys()].map((name) => this.drop(name))]);
  }

  /** Calls that overlap share one new connection. */
  #connect(name: string, connect: Connect): Promise<Entry> {
    const open = async (): Promise<Entry> => this.#add(name, await connect());
    const opening = this.#opening.get(name) ?? open().finally(() => this.#opening.delete(name));
    this.#opening.set(name, opening);
    return opening;
  }

  #add(name: string, connection: RunnerConnection): Entry {
    const timer = setTimeout(() => connection.idle && this.drop(name), IDLE_MS).unref();
    void connection.ended.then(() => {
      clearTimeout(timer);
      if (this.#open.get(name)?.connection === connection) this.#open.delete(name);
    });
    const entry = { connection, timer };
    this.#open.set(name, entry);
    return entry;
  }
}
