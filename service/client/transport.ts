import type { ClientRequest } from "node:http";

export type RequestBody = string | Uint8Array | AsyncIterable<Uint8Array>;

export interface HttpReply {
  status: number;
  headers: { get(name: string): string | null };
  body: AsyncIterable<Uint8Array> | null;
}

export interface Sending {
  method: string;
  headers: Record<string, string>;
  body?: RequestBody;
  signal: AbortSignal;
}

export type Transport = (url: string, sending: Sending) => Promise<HttpReply>;
export type Fetch = (url: string, init: RequestInit) => Response | Promise<Response>;

/** Notices a peer that vanished during a call that has no deadline. */
const KEEP_ALIVE_PROBE_MS = 30_000;

/**
 * The default. Loading Node's `fetch` adds half again to a short command's start-up, and it gives up on an answer
 * after five minutes, which a scrub can outlast.
 */
export const httpTransport: Transport = (url, { body, ...options }) =>
  new Promise((resolve, reject) => {
    // An `import` would evaluate every lazy export, and on Node 22 and later that loads `fetch` after all.
    const http = url.startsWith("https:") ? process.getBuiltinModule("https") : process.getBuiltinModule("http");
    const request = http.request(url, options, (response) => {
      // A body that was answered early stops being sent, because its caller may free it.
      response.once("end", () => request.writableFinished || request.destroy());
      const get = (name: string): string | null => response.headers[name]?.toString() ?? null;
      resolve({ status: response.statusCode ?? 0, headers: { get }, body: response });
    });
    request.on("error", reject);
    request.setSocketKeepAlive(true, KEEP_ALIVE_PROBE_MS);
    if (isStream(body)) streamInto(request, body).catch(reject);
    else request.end(body);
  });

export function fetchTransport(fetch: Fetch): Transport {
  return async (url, sending) => {
    // A service in this process answers an aborted wait at once, so a loop that polls it would never yield.
    sending.signal.throwIfAborted();
    const body = isStream(sending.body) ? withoutEmptyChunks(sending.body) : sending.body;
    return fetch(url, { ...sending, body, duplex: "half" } as RequestInit);
  };
}

/** Node 20's `fetch` waits for ever after an empty chunk. */
async function* withoutEmptyChunks(body: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  for await (const chunk of body) if (chunk.length > 0) yield chunk;
}

export function isStream(body: RequestBody | undefined): body is AsyncIterable<Uint8Array> {
  return typeof body === "object" && Symbol.asyncIterator in body;
}

async function streamInto(request: ClientRequest, body: AsyncIterable<Uint8Array>): Promise<void> {
  const { pipeline } = await import("node:stream/promises");
  await pipeline(body, request);
}
