import { setTimeout as sleep } from "node:timers/promises";
import { HandoffError, hasCode, messageOf } from "../../common/errors.js";
import type { Page } from "../api/resources.js";
import { ApiError, refusalOf } from "./errors.js";
import {
  type Fetch,
  fetchTransport,
  type HttpReply,
  httpTransport,
  isStream,
  type RequestBody,
  type Transport,
} from "./transport.js";

export interface ClientOptions {
  /** Default: `HANDOFF_URL`. */
  url?: string;
  /** Default: `HANDOFF_API_KEY`. */
  apiKey?: string;
  /** Default: Node's `http` and `https`. */
  fetch?: Fetch;
  /** How long to keep resending a request that is safe to repeat while the service is away or busy. Default: 60. */
  resendSeconds?: number;
  /** Where `push` and `pull` remember folders. Default: `HANDOFF_HOME`, else the user's data folder. */
  home?: string;
}

export interface Abortable {
  signal?: AbortSignal;
}

export interface Paging {
  cursor?: string;
  limit?: number;
}

/** Await it for one page, or iterate it for every item of every page. */
export type Listing<T> = Promise<Page<T>> & AsyncIterable<T>;

export interface Call extends Abortable {
  query?: object;
  json?: unknown;
  body?: RequestBody;
  headers?: Record<string, string>;
  /** Whether arriving twice is harmless. Default: only for GET. */
  repeatable?: boolean;
}

export interface Reply {
  status: number;
  header(name: string): string | null;
  body: AsyncGenerator<Uint8Array>;
}

/** One long poll. Under the minute after which most proxies drop a quiet request. */
export const POLL_SECONDS = 30;
/** Silence for this long is a dead connection. Too short fails a slow store; too long hangs a script. */
const STALL_MS = 180_000;
/** A service that has never answered is more likely mistyped than restarting, so say so soon. */
const FIRST_CONTACT_MS = 1500;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 5000;

export class ApiConnection {
  /** Whether the address is this machine's. */
  readonly isLocal: boolean;
  readonly #url: string;
  readonly #headers: Record<string, string>;
  readonly #transport: Transport;
  readonly #resendMs: number;
  #hasAnswered = false;

  constructor({ url = process.env.HANDOFF_URL, apiKey = process.env.HANDOFF_API_KEY, ...options }: ClientOptions) {
    if (!url || !/^https?:\/\//.test(url) || !URL.canParse(url)) {
      throw new HandoffError("invalid_config", "HANDOFF_URL (or `url`) must be an address like http://127.0.0.1:8080");
    }
    const key = apiKey?.trim();
    if (key && /[^!-~]/.test(key)) {
      throw new HandoffError("invalid_config", "HANDOFF_API_KEY (or `apiKey`) holds characters that no key has");
    }
    const { origin, hostname, pathname } = new URL(url);
    this.isLocal = ["localhost", "127.0.0.1", "[::1]"].includes(hostname);
    this.#url = origin + pathname.replace(/\/$/, "");
    this.#headers = key ? { authorization: `Bearer ${key}` } : {};
    this.#transport = options.fetch ? fetchTransport(options.fetch) : httpTransport;
    this.#resendMs = (options.resendSeconds ?? 60) * 1000;
  }

  get hasAnswered(): boolean {
    return this.#hasAnswered;
  }

  get<T>(path: string, query?: object, signal?: AbortSignal): Promise<T> {
    return this.json("GET", path, { query, signal });
  }

  post<T>(path: string, json: unknown, call: Call = {}): Promise<T> {
    return this.json("POST", path, { json, ...call });
  }

  list<T>(path: string, query: object = {}): Listing<T> {
    const next = (cursor: string): Promise<Page<T>> => this.get(path, { ...query, cursor });
    const first = this.get<Page<T>>(path, query);
    return Object.assign(first, {
      async *[Symbol.asyncIterator]() {
        for (let page = await first; ; page = await next(page.nextCursor)) {
          yield* page.items;
          if (page.nextCursor === null) return;
        }
      },
    });
  }

  json<T>(method: string, path: string, call: Call = {}): Promise<T> {
    return this.send(method, path, call, async ({ status, body }) => {
      const text = (await collect(body)).toString();
      try {
        // Any other answer that is empty was cut short on its way.
        return status === 204 ? undefined : JSON.parse(text);
      } catch {
        throw refusalOf(200, "", this.#url);
      }
    });
  }

  /** Sends, and passes a successful reply to `consume`. Both are repeated after a fault, where that is safe. */
  async send<T>(method: string, path: string, call: Call, consume: (reply: Reply) => Promise<T>): Promise<T> {
    let firstFaultAt: number | undefined;
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS)) {
      let askedMs = 0;
      try {
        const reply = await this.#exchange(method, path, call);
        const { status } = reply;
        if (status >= 200 && status < 300) return await consume(reply);
        askedMs = Number(reply.header("retry-after")) * 1000 || 0;
        throw refusalOf(status, (await collect(reply.body)).toString(), this.#url);
      } catch (error) {
        call.signal?.throwIfAborted();
        firstFaultAt ??= Date.now();
        const waitMs = Math.max(askedMs, pauseMs * (0.5 + Math.random() / 2));
        const patienceMs = this.#hasAnswered ? this.#resendMs : Math.min(this.#resendMs, FIRST_CONTACT_MS);
        if (!mayResend(error, method, call) || Date.now() + waitMs > firstFaultAt + patienceMs) throw error;
        await sleep(waitMs, undefined, { signal: call.signal });
      }
    }
  }

  async #exchange(method: string, path: string, call: Call): Promise<Reply> {
    const ended = new AbortController();
    const signal = call.signal ? AbortSignal.any([call.signal, ended.signal]) : ended.signal;
    const headers = { ...this.#headers, ...call.headers };
    if (call.json !== undefined) headers["content-type"] = "application/json";
    const body = call.json === undefined ? call.body : JSON.stringify(call.json);
    const guard = async <T>(step: Promise<T>, bounded: boolean): Promise<T> => {
      const timer = bounded ? setTimeout(() => ended.abort(new Error("it stopped answering")), STALL_MS) : undefined;
      try {
        return await step;
      } catch (error) {
        call.signal?.throwIfAborted();
        throw this.#unreachable(ended.signal.reason ?? error);
      } finally {
        clearTimeout(timer);
      }
    };
    const url = `${this.#url}/v1${path}${queryString(call.query)}`;
    // Uploads, checks and maintenance rightly take as long as their data is large.
    const answer = await guard(this.#transport(url, { method, headers, body, signal }), method === "GET");
    this.#hasAnswered = true;
    return { status: answer.status, header: (name) => answer.headers.get(name), body: guarded(answer, guard) };
  }

  #unreachable(error: unknown): HandoffError {
    if (error instanceof HandoffError) return error;
    const cause = error instanceof TypeError && error.cause ? error.cause : error;
    const message = `the connection to ${this.#url} failed (${messageOf(cause)}); check that \`handoff serve\` runs there`;
    return new HandoffError("service_unreachable", message, { cause });
  }
}

async function* guarded(
  { body }: HttpReply,
  guard: <T>(step: Promise<T>, bounded: boolean) => Promise<T>,
): AsyncGenerator<Uint8Array> {
  if (!body) return;
  const chunks = body[Symbol.asyncIterator]();
  try {
    for (let next = await guard(chunks.next(), true); !next.done; next = await guard(chunks.next(), true)) {
      yield next.value;
    }
  } finally {
    await chunks.return?.().catch(() => {});
  }
}

function mayResend(error: unknown, method: string, { body, repeatable = method === "GET" }: Call): boolean {
  if (isStream(body)) return false;
  if (error instanceof ApiError) return error.status === 429 || (repeatable && isPassing(error));
  if (!hasCode(error, "service_unreachable")) return false;
  return repeatable || hasCode((error as Error).cause, "ECONNREFUSED");
}

/** A gateway's 502 or 504 passes; the service's own names damage that a resend will not mend. */
function isPassing({ status, code }: ApiError): boolean {
  return status === 503 || (code === "unexpected_answer" && (status === 502 || status === 504));
}

function queryString(query: object = {}): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return given.length > 0 ? `?${new URLSearchParams(given)}` : "";
}

/** A template tag for URL paths, which keeps each value inside its own segment. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  const segments = values.map((value) => {
    if (!/^\.{0,2}$|\p{Cs}/u.test(String(value))) return encodeURIComponent(value);
    throw new HandoffError("invalid_request", `${JSON.stringify(value)} is not a name or an id`);
  });
  return String.raw(parts, ...segments);
}

export async function collect(chunks: AsyncIterable<Uint8Array>): Promise<Buffer> {
  const parts: Uint8Array[] = [];
  for await (const chunk of chunks) parts.push(chunk);
  return Buffer.concat(parts);
}
