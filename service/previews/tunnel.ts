import { randomBytes } from "node:crypto";
import type { Duplex } from "node:stream";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { HandoffError, hasCode, messageOf } from "../../common/errors.js";
import { SandboxBusy } from "../../sandbox-adapters/adapter.js";
import { Multiplexer } from "../../sandbox-adapters/runner/tunnel/multiplexer.js";
import { type Message, TUNNEL_IDLE_MS } from "../../sandbox-adapters/runner/tunnel/protocol.js";
import { type RunnerClient, RunnerRefused } from "../../sandbox-adapters/runner-client.js";

/** Shorter costs more calls for a quiet WebSocket; longer runs into the time limits of providers' proxies. */
const WAIT_MS = 20_000;
/** Well before the sandbox's end gives up, so that no request meets a tunnel that is just ending. */
const UNUSED_MS = TUNNEL_IDLE_MS / 2;
/** A browser's next request often follows an answer at once. It then shares a call with the hang-up, and waits behind none. */
const HANG_UP_MS = 50;
const RETRY_PAUSES_MS = [50, 500, 2000];
const LONGEST_RETRY_PAUSE_MS = 10_000;

/** The service's end of a tunnel to one process. At most one call sends and one receives, however many connections. */
export class Tunnel {
  readonly #multiplexer = new Multiplexer({ onPending: (message) => this.#schedule(message) });
  readonly #unused: NodeJS.Timeout;
  #hangingUp?: NodeJS.Timeout;
  #sent = 0;
  #received = 0;
  #isSending = false;
  #isReceiving = false;
  #failure?: Error;

  /** `onEnd` is called once, when it can carry nothing more. */
  static async open(runner: RunnerClient, process: string, onEnd: () => void): Promise<Tunnel> {
    const tunnel = randomBytes(8).toString("hex");
    await runner.call("tunnelOpen", { tunnel, process });
    return new Tunnel(runner, tunnel, onEnd);
  }

  private constructor(
    private readonly runner: RunnerClient,
    private readonly id: string,
    private readonly onEnd: () => void,
  ) {
    const check = (): unknown => (this.connections > 0 ? this.#unused.refresh() : this.close());
    this.#unused = setTimeout(check, UNUSED_MS).unref();
  }

  get connections(): number {
    return this.#multiplexer.connections;
  }

  /** The ports on which the process listens. */
  async ports(): Promise<number[]> {
    this.#unused.refresh();
    try {
      return (await this.#persistently(() => this.runner.call("tunnelPorts", { tunnel: this.id }))).reply.ports;
    } catch (error) {
      void this.close(error);
      throw error;
    }
  }

  /** The connection fails with `port_not_listening` unless the process listens on the port. */
  connect(port: number): Duplex {
    if (this.#failure) throw this.#failure;
    const channel = this.#multiplexer.open(port);
    this.#unused.refresh();
    void this.#receive();
    return channel;
  }

  async close(cause: unknown = new HandoffError("tunnel_closed", "the service closed the tunnel")): Promise<void> {
    if (this.#failure) return;
    // With a code, it cannot be taken for a fault of the server, whose words a visitor is shown.
    this.#failure =
      cause instanceof HandoffError ? cause : new HandoffError("sandbox_unreachable", messageOf(cause), { cause });
    clearTimeout(this.#unused);
    this.onEnd();
    this.#multiplexer.destroy(this.#failure);
    // If this does not arrive, the other end goes by itself.
    await this.runner.call("tunnelClose", { tunnel: this.id }).catch(() => {});
  }

  #schedule({ type }: Message): void {
    if (type !== "end" && type !== "reset") {
      void this.#send();
      return;
    }
    this.#hangingUp ??= setTimeout(() => {
      this.#hangingUp = undefined;
      void this.#send();
    }, HANG_UP_MS).unref();
  }

  async #send(): Promise<void> {
    if (this.#isSending) return;
    this.#isSending = true;
    try {
      // A connection's opening and its request then travel in one call.
      await nextTurn();
      while (this.#multiplexer.hasPending && !this.#failure) {
        const { messages, body } = this.#multiplexer.take();
        const request = { tunnel: this.id, batch: this.#sent++, messages };
        await this.#persistently(() => this.runner.call("tunnelSend", request, body));
      }
    } catch (error) {
      void this.close(error);
    }
    this.#isSending = false;
  }

  async #receive(): Promise<void> {
    if (this.#isReceiving) return;
    this.#isReceiving = true;
    try {
      while (this.connections > 0 && !this.#failure) {
        const request = { tunnel: this.id, batch: this.#received++, waitMs: WAIT_MS };
        const { reply, body } = await this.#persistently(() => this.runner.call("tunnelReceive", request));
        this.#multiplexer.deliver({ messages: reply.messages, body });
      }
    } catch (error) {
      void this.close(error);
    }
    this.#isReceiving = false;
  }

  async #persistently<T>(call: () => Promise<T>): Promise<T> {
    for (const pauseMs of RETRY_PAUSES_MS) {
      try {
        return await call();
      } catch (error) {
        if (this.#failure || error instanceof RunnerRefused || hasCode(error, "sandbox_stopped")) throw error;
        const askedMs = error instanceof SandboxBusy ? error.retryAfterMs : 0;
        await sleep(Math.min(Math.max(pauseMs, askedMs), LONGEST_RETRY_PAUSE_MS));
      }
    }
    return call();
  }
}
