import { EventEmitter, once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { dirname } from "node:path";
import { setTimeout as delay, setImmediate as nextTurn } from "node:timers/promises";
import { failureOf, HandoffError, messageOf } from "../../../common/errors.js";
import { encodeFrame, type Frame, NO_BODY, readFrames } from "../../../exporters/format/frame.js";
import { removeIfEmpty } from "../state/lock.js";
import { FamilyTracker } from "../system/family-tracker.js";
import { type Listener, listenersOf } from "../system/listeners.js";
import type { Family } from "../system/process-family.js";
import { identityOf, isAlive } from "../system/processes.js";
import { type Channel, Multiplexer } from "./multiplexer.js";
import { MAX_PORTS, TUNNEL_IDLE_MS, type TunnelRequest } from "./protocol.js";

export interface TunnelSpec {
  socket: string;
  family: Family;
  /** Whether to remove the socket's folder if nothing else is left in it. */
  ownsFolder: boolean;
}

const WATCH_MS = 500;
/** A page asks for hundreds of files at once, and a full look at the ports takes several milliseconds. */
const LISTENER_TRUSTED_MS = 2000;

/** The sandbox's end of one tunnel. It holds the connections, because on some providers no runner outlasts a call. */
class TunnelEnd {
  readonly #family: FamilyTracker;
  readonly #events = new EventEmitter();
  readonly #multiplexer = new Multiplexer({
    onPending: () => this.#events.emit("pending"),
    onOpen: (channel, port) => this.#connect(channel, port),
  });
  #listeners = new Map<number, Listener>();
  #lookedAt = 0;
  #delivered = 0;
  #latest?: { batch: number; frame: Promise<Frame> };

  constructor(family: FamilyTracker) {
    this.#family = family;
  }

  async answer(request: TunnelRequest, body: Buffer): Promise<Frame> {
    if (request.call === "tunnelPorts") {
      const ports = [...this.#look().keys()].sort((a, b) => a - b).slice(0, MAX_PORTS);
      return { header: { ports }, body: NO_BODY };
    }
    if (request.call === "tunnelSend" && request.batch <= this.#delivered) {
      if (request.batch === this.#delivered) {
        this.#delivered++;
        this.#multiplexer.deliver({ messages: request.messages, body });
      }
      return { header: {}, body: NO_BODY };
    }
    if (request.call === "tunnelReceive") {
      const { batch, waitMs } = request;
      if (batch === (this.#latest?.batch ?? -1) + 1) this.#latest = { batch, frame: this.#next(waitMs) };
      if (batch === this.#latest?.batch) return this.#latest.frame;
    }
    throw new HandoffError("fenced", "this batch is out of its order");
  }

  async #next(waitMs: number): Promise<Frame> {
    if (!this.#multiplexer.hasPending) {
      await once(this.#events, "pending", { signal: AbortSignal.timeout(waitMs) }).catch(() => {});
      // What else arrived at the same moment travels in the same batch.
      await nextTurn();
    }
    const { messages, body } = this.#multiplexer.take();
    return { header: { messages }, body };
  }

  #look(): Map<number, Listener> {
    this.#listeners = listenersOf(this.#family.members().map(({ pid }) => pid));
    this.#lookedAt = performance.now();
    return this.#listeners;
  }

  #hostOf(port: number): string | undefined {
    const known = performance.now() - this.#lookedAt < LISTENER_TRUSTED_MS ? this.#listeners.get(port) : undefined;
    return (known?.stillHeld() ? known : this.#look().get(port))?.host;
  }

  #connect(channel: Channel, port: number): void {
    const host = this.#hostOf(port);
    if (host === undefined) {
      channel.destroy(new HandoffError("port_not_listening", `the process does not listen on port ${port} now`));
      return;
    }
    const socket = connect({ host, port, allowHalfOpen: true, noDelay: true });
    let isConnected = false;
    socket.once("connect", () => {
      isConnected = true;
    });
    socket.on("error", (error) => {
      const message = `the connection to port ${port} failed: ${messageOf(error)}`;
      // With no failure, what the server sent before it hung up is still read.
      channel.destroy(isConnected ? undefined : new HandoffError("preview_failed", message));
    });
    channel.once("close", () => (channel.readableEnded ? socket.destroySoon() : socket.destroy()));
    channel.pipe(socket).pipe(channel);
  }
}

/** Answers one tunnel's calls on a socket, one for each connection to it, until it is closed or its process ends. */
export async function serveTunnel({ socket, family, ownsFolder }: TunnelSpec): Promise<void> {
  // Agents end their own servers with `pkill node`.
  process.title = "handoff-tunnel";
  const tracker = new FamilyTracker(family);
  const end = new TunnelEnd(tracker);
  let calledAt = performance.now();
  const leave = (): never => {
    server.close();
    if (ownsFolder) removeIfEmpty(dirname(socket));
    process.exit(0);
  };
  const answer = async (caller: Socket): Promise<void> => {
    for await (const { header, body } of readFrames(caller)) {
      calledAt = performance.now();
      if ((header as TunnelRequest).call === "tunnelClose") leave();
      const reply = await end
        .answer(header as TunnelRequest, body)
        .catch((error) => ({ header: { error: failureOf(error, "runner_failed") }, body: NO_BODY }));
      caller.write(Buffer.concat(encodeFrame(reply)));
    }
  };
  // A caller that has gone asks again.
  const server = createServer((caller) => void answer(caller.on("error", () => {})).catch(() => {}));
  await once(server.listen(socket), "listening");
  process.stdout.on("error", () => {}).write("\n");

  for (let member: string | undefined; performance.now() - calledAt < TUNNEL_IDLE_MS; await delay(WATCH_MS)) {
    if (member && isAlive(member)) continue;
    const [oldest] = tracker.members();
    if (!oldest) break;
    member = identityOf(oldest.pid);
  }
  // A server's last answer may still be on its way out.
  await delay(WATCH_MS);
  leave();
}
