import type { HttpBindings } from "@hono/node-server";
import { HandoffError, hasCode } from "../../common/errors.js";
import type { Context } from "../app/context.js";
import type { Waiting } from "../app/service.js";
import type { Gate, Pass } from "./gate.js";
import type { Uploads } from "./uploads.js";

/** What the handlers of one app share. */
export interface Shared {
  context: Context;
  gate: Gate;
  uploads: Uploads;
  /** Aborted when the server starts to close. */
  closing?: AbortSignal;
}

/** One request: its bytes in and out, and for how long it is still wanted. */
export class Exchange {
  readonly request: Request;
  readonly gate: Gate;
  readonly uploads: Uploads;
  /** Set once the caller is known. */
  pass?: Pass;
  readonly #context: Context;
  readonly #closing: AbortSignal | undefined;
  /** Absent in process. */
  readonly #node: Partial<HttpBindings>;

  constructor({ context, gate, uploads, closing }: Shared, request: Request, node: Partial<HttpBindings> = {}) {
    this.request = request;
    this.gate = gate;
    this.uploads = uploads;
    this.#context = context;
    this.#closing = closing;
    this.#node = node;
  }

  get address(): string | undefined {
    return this.#node.incoming?.socket.remoteAddress;
  }

  /** Whether the client has left or the server is closing. */
  get over(): boolean {
    return this.request.signal.aborted || this.#closing?.aborted === true;
  }

  header(name: string): string | undefined {
    return this.request.headers.get(name) ?? undefined;
  }

  /** Throws if the key was revoked since the request began. For after anything slow. */
  async confirm(): Promise<void> {
    if (this.pass) await this.gate.confirm(this.pass);
  }

  /** The body as it arrives. One over the limit is refused unread if it states its length, else once it gets there. */
  async *upload(limitBytes: number): AsyncGenerator<Uint8Array> {
    const tooLarge = (): Error =>
      new HandoffError("limit_exceeded", `the body of this request may have at most ${limitBytes} bytes`);
    if (Number(this.header("content-length")) > limitBytes) throw tooLarge();
    // Node 20's web streams queue thousands of chunks, and cancelling one drops the socket before the answer.
    const source = this.#node.incoming?.iterator({ destroyOnReturn: false }) ?? this.request.body ?? [];
    let received = 0;
    try {
      for await (const chunk of source) {
        received += chunk.length;
        if (received > limitBytes) throw tooLarge();
        yield chunk;
      }
    } catch (error) {
      if (!hasCode(error, "ECONNRESET", "ERR_STREAM_PREMATURE_CLOSE")) throw error;
      throw new HandoffError("invalid_request", `the connection closed after ${received} bytes of the body`);
    }
  }

  async wholeBody(limitBytes: number): Promise<Buffer> {
    const chunks: Uint8Array[] = [];
    for await (const chunk of this.upload(limitBytes)) chunks.push(chunk);
    return chunks.length === 1 && Buffer.isBuffer(chunks[0]) ? chunks[0] : Buffer.concat(chunks);
  }

  /** Runs a wait that ends early when the exchange is over. */
  async waitFor<T>(seconds: number, work: (waiting: Waiting) => Promise<T>): Promise<T> {
    // AbortSignal.any would leave an entry on the server's signal for every request it ever answered.
    const controller = new AbortController();
    const abort = (): void => controller.abort();
    const signals = [this.request.signal, this.#closing];
    for (const signal of signals) signal?.addEventListener("abort", abort);
    if (this.over) abort();
    try {
      const result = await work({ seconds, signal: controller.signal });
      if (seconds > 0) await this.confirm();
      return result;
    } finally {
      for (const signal of signals) signal?.removeEventListener("abort", abort);
    }
  }

  /**
   * Answers with a stream. A failure before the first chunk is thrown, and so becomes a problem. A later one cuts
   * the connection, which is the only way left to tell the client that what it has is not the whole.
   */
  async stream(open: () => AsyncIterable<Uint8Array>, init: ResponseInit): Promise<Response> {
    if (this.request.method === "HEAD") return new Response(null, init);
    const chunks = open()[Symbol.asyncIterator]();
    let first: IteratorResult<Uint8Array> | undefined = await chunks.next();
    let cancelled = false;
    const pull = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
      try {
        const { done, value } = first ?? (await chunks.next());
        first = undefined;
        if (cancelled) return;
        if (done) controller.close();
        else controller.enqueue(value);
      } catch (error) {
        if (cancelled) return;
        this.#context.log.error({ error }, "download cut");
        if (!this.#node.outgoing) throw error;
        this.#node.outgoing.destroy();
      }
    };
    const cancel = async (): Promise<void> => {
      cancelled = true;
      await chunks.return?.();
    };
    return new Response(new ReadableStream({ pull, cancel }, { highWaterMark: 0 }), init);
  }
}
