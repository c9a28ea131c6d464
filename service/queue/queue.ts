/** Says that something in the ledger may be due. The ledger decides; a wake-up may be lost, late or repeated. */
export interface Wakeup {
  kind: "operation" | "sandbox";
  id: string;
}

export interface Consumer {
  /** Takes no more wake-ups, and resolves when the running handlers have returned. */
  stop(): Promise<void>;
}

export interface Queue {
  /**
   * Asks for a handler to start after this call. Equal wake-ups that are still waiting may be merged, but one that
   * is running, finished or failed never swallows a new one. Throws promptly when the queue is down.
   */
  announce(wakeup: Wakeup): Promise<void>;

  /** Runs at most `concurrency` handlers at once. A handler that throws is not run again for that wake-up. */
  consume(handler: (wakeup: Wakeup) => Promise<void>, concurrency: number): Promise<Consumer>;

  /** Wake-ups waiting for a worker. Throws promptly when the queue is down. */
  depth(): Promise<number>;

  /** For `handoff doctor`: throws if the server would refuse a wake-up, and returns warnings about its settings. */
  check?(): Promise<string[]>;

  close(): Promise<void>;
}
