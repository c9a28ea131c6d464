import { Duplex } from "node:stream";
import { failureOf, HandoffError } from "../../../common/errors.js";
import { BATCH_BYTES, BATCH_MESSAGES, type Batch, type Message, WINDOW_BYTES } from "./protocol.js";

const PIECE_BYTES = 64 * 1024;
/** How long a connection that the other side has dropped is kept for its last bytes to be read. */
const LINGER_MS = 10_000;

type Send = (message: Message, bytes?: Buffer) => void;

/** One end of a connection through a tunnel. A slow reader holds up only its own writer. */
export class Channel extends Duplex {
  readonly #id: number;
  readonly #send: Send;
  #credit = WINDOW_BYTES;
  #unconfirmed = 0;
  #writing?: { rest: Buffer; done(): void };
  #hasEnded = false;
  #dropped?: NodeJS.Timeout;

  constructor(id: number, send: Send) {
    super();
    this.#id = id;
    this.#send = send;
    // Whoever uses it listens too, but not always from its first moment to its last.
    this.on("error", () => {});
  }

  receive(message: Message, bytes: Buffer): void {
    if (message.type === "credit") this.#credit = Math.min(this.#credit + message.bytes, WINDOW_BYTES);
    else if (message.type === "data") this.#take(bytes);
    else if (message.type === "end") this.#end();
    else if (message.type === "reset") {
      this.#dropped ??= setTimeout(() => this.destroy(), LINGER_MS).unref();
      if (message.failure) this.destroy(new HandoffError(message.failure.code, message.failure.message));
      else if (this.readableEnded) this.destroy();
      else this.once("end", () => this.destroy()).#end();
    }
    this.#flush();
  }

  override _read(): void {
    if (this.#unconfirmed < WINDOW_BYTES / 4) return;
    this.#send({ type: "credit", id: this.#id, bytes: this.#unconfirmed });
    this.#unconfirmed = 0;
  }

  override _write(rest: Buffer, _encoding: string, done: () => void): void {
    this.#writing = { rest, done };
    this.#flush();
  }

  override _final(done: () => void): void {
    this.#send({ type: "end", id: this.#id });
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.#dropped);
    const failure = error instanceof HandoffError ? failureOf(error, "runner_failed") : undefined;
    if (!this.#dropped && !(this.#hasEnded && this.writableFinished)) {
      this.#send({ type: "reset", id: this.#id, failure });
    }
    done(error);
  }

  #take(bytes: Buffer): void {
    this.#unconfirmed += bytes.length;
    if (this.#unconfirmed > WINDOW_BYTES || this.#hasEnded) {
      throw new HandoffError("invalid_reply", "a tunnel sent more than it was allowed to");
    }
    // Copied, or one unread byte would keep its whole batch in memory.
    this.push(Buffer.from(bytes));
  }

  #end(): void {
    if (!this.#hasEnded) this.push(null);
    this.#hasEnded = true;
  }

  #flush(): void {
    const writing = this.#writing;
    if (!writing || this.destroyed) return;
    while (writing.rest.length > 0 && !this.#dropped) {
      const piece = writing.rest.subarray(0, Math.min(this.#credit, PIECE_BYTES));
      if (piece.length === 0) return;
      this.#credit -= piece.length;
      writing.rest = writing.rest.subarray(piece.length);
      this.#send({ type: "data", id: this.#id, bytes: piece.length }, piece);
    }
    this.#writing = undefined;
    writing.done();
  }
}

export interface MultiplexerEvents {
  /** There is something to `take`. */
  onPending(message: Message): void;
  /** The other side opened a connection. Without this, it may not. */
  onOpen?(channel: Channel, port: number): void;
}

/** Turns many connections into one ordered series of batches, and back. Both ends of a tunnel are one of these. */
export class Multiplexer {
  readonly #events: MultiplexerEvents;
  readonly #channels = new Map<number, Channel>();
  readonly #queue: { message: Message; bytes?: Buffer }[] = [];
  #nextId = 0;

  constructor(events: MultiplexerEvents) {
    this.#events = events;
  }

  get connections(): number {
    return this.#channels.size;
  }

  get hasPending(): boolean {
    return this.#queue.length > 0;
  }

  open(port: number): Channel {
    const id = this.#nextId++;
    const channel = this.#add(id);
    this.#send({ type: "open", id, port });
    return channel;
  }

  /** The next batch for the other side, which may be empty. */
  take(): Batch {
    let [count, size] = [0, 0];
    for (const { bytes } of this.#queue) {
      size += bytes?.length ?? 0;
      if (size > BATCH_BYTES || count === BATCH_MESSAGES) break;
      count++;
    }
    const taken = this.#queue.splice(0, count);
    return {
      messages: taken.map(({ message }) => message),
      body: Buffer.concat(taken.flatMap(({ bytes }) => bytes ?? [])),
    };
  }

  /** Throws `invalid_reply` if the other side broke the rules, after which the tunnel is of no use. */
  deliver({ messages, body }: Batch): void {
    let offset = 0;
    for (const message of messages) {
      const end = offset + (message.type === "data" ? message.bytes : 0);
      if (end > body.length) throw new HandoffError("invalid_reply", "a tunnel announced more bytes than it sent");
      if (message.type === "open") this.#events.onOpen?.(this.#add(message.id), message.port);
      else this.#channels.get(message.id)?.receive(message, body.subarray(offset, end));
      offset = end;
    }
  }

  destroy(error: Error): void {
    for (const channel of this.#channels.values()) channel.destroy(error);
  }

  #add(id: number): Channel {
    const channel = new Channel(id, (message, bytes) => this.#send(message, bytes));
    this.#channels.set(id, channel);
    return channel.once("close", () => this.#channels.delete(id));
  }

  #send(message: Message, bytes?: Buffer): void {
    this.#queue.push({ message, bytes });
    this.#events.onPending(message);
  }
}
