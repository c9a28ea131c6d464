import type { RequestHandlerExtra } from "@modelcontextprotocol/sdk/shared/protocol.js";
import type { ServerNotification, ServerRequest } from "@modelcontextprotocol/sdk/types.js";

export interface Timing {
  /** How long a call waits for an operation. */
  waitMs: number;
  /** When it answers with the operation's id alone, because the service is slow to give more. */
  answerMs: number;
  progressMs: number;
}

/** The MCP SDK's client cancels a call after 60 s. By default progress does not extend that, and no answer follows. */
export const TIMING: Timing = { waitMs: 50_000, answerMs: 55_000, progressMs: 5000 };

type Extra = RequestHandlerExtra<ServerRequest, ServerNotification>;

/** One tool call, from its arrival to its answer. */
export class Call {
  /** Aborted when the client cancels the call, after which it reads no answer. */
  readonly signal: AbortSignal;
  /** What the answer says, however the call ends. */
  readonly facts: Record<string, unknown> = {};
  readonly #extra: Extra;
  readonly #timing: Timing;
  readonly #startedAt = performance.now();
  readonly #progressTimer: NodeJS.Timeout;
  readonly #endListeners: (() => void)[] = [];
  #progress = 0;
  #ended = false;

  constructor(extra: Extra, timing: Timing) {
    this.signal = extra.signal;
    this.#extra = extra;
    this.#timing = timing;
    this.#progressTimer = setInterval(() => this.#sendProgress(), timing.progressMs);
    this.signal.addEventListener("abort", () => this.end());
  }

  /** Puts the operation's id in the answer, and sends it ahead as progress. */
  follow(operation: string): void {
    this.facts.operation = operation;
    this.#sendProgress();
  }

  /** Whether someone stopped the call. A client that merely ran out of time says so, or gives no reason. */
  get wasStopped(): boolean {
    const { reason } = this.signal;
    return typeof reason === "string" && !/^$|time[d ]*out|deadline/i.test(reason);
  }

  /** As much of `wanted` as this call can still wait. */
  waitSeconds(wanted = Number.POSITIVE_INFINITY): number {
    return Math.min(wanted, this.#msUntil("waitMs") / 1000);
  }

  /** The work's result, or undefined once the limit has passed. The work goes on either way. */
  within<T>(limit: "waitMs" | "answerMs", work: Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => resolve(undefined), this.#msUntil(limit));
      work.then(resolve, reject).finally(() => clearTimeout(timer));
    });
  }

  /** `listener` runs once, when the call is answered or cancelled. */
  onEnd(listener: () => void): void {
    if (this.#ended) listener();
    else this.#endListeners.push(listener);
  }

  end(): void {
    this.#ended = true;
    clearInterval(this.#progressTimer);
    for (const listener of this.#endListeners.splice(0)) listener();
  }

  #msUntil(limit: "waitMs" | "answerMs"): number {
    return Math.max(0, this.#startedAt + this.#timing[limit] - performance.now());
  }

  #sendProgress(): void {
    const progressToken = this.#extra._meta?.progressToken;
    if (progressToken === undefined || this.#ended) return;
    const message = `Waiting for ${this.facts.operation ?? "Handoff"}`;
    this.#extra
      .sendNotification({
        method: "notifications/progress",
        params: { progressToken, progress: ++this.#progress, message },
      })
      // A client that has left needs no progress.
      .catch(() => {});
  }
}
