import { request as httpRequest, type IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import { HandoffError, hasCode, messageOf } from "../../common/errors.js";
import type { Logger } from "../app/log.js";
import { problemOf, problemResponse } from "../http/problems.js";
import { headOf, type Origins, pairsOf, requestHeaders, responseHeaders } from "./headers.js";
import type { PreviewAddress } from "./hosts.js";

export interface Upstream extends Origins {
  connection: Duplex;
}

export type Handler = (request: IncomingMessage, response: ServerResponse) => unknown;

export interface Routing {
  /** Undefined unless this `Host` is a preview's. Nothing of Handoff's own is ever served under such a name. */
  addressOf(host: string | undefined): PreviewAddress | undefined;
  connect(address: PreviewAddress): Promise<Upstream>;
  otherwise: Handler;
  /** Ends WebSockets and event streams when aborted. */
  closing: AbortSignal;
  log: Logger;
}

/** One visitor's request. */
interface Visit {
  request: IncomingMessage;
  response: ServerResponse;
  webSocket?: Socket;
}

/** A visitor may be anyone, and other messages can name a provider, a query or a path on the server. */
const FOR_VISITORS = [
  "port_not_listening",
  "preview_expired",
  "preview_failed",
  "preview_limit",
  "preview_not_found",
  "process_ended",
  "tunnel_closed",
] as const;
const MAX_HEADER_BYTES = 80 * 1024;

/** Makes a server pass requests for previews on, WebSockets among them, and give all others to `otherwise`. */
export function routePreviews(server: Server, routing: Routing): void {
  server.on("request", (request, response) => {
    const address = routing.addressOf(request.headers.host);
    if (address) void pass(routing, address, { request, response });
    else routing.otherwise(request, response);
  });

  server.on("upgrade", (request: IncomingMessage, socket: Socket, early: Buffer) => {
    const address = routing.addressOf(request.headers.host);
    socket.unshift(early);
    if (!address || request.headers.upgrade?.toLowerCase() !== "websocket") {
      // Some clients offer HTTP/2 with every request, and expect an ordinary answer. So it is read again as one.
      const headers = pairsOf(request).filter(([name]) => name.toLowerCase() !== "upgrade");
      socket.unshift(headOf(`${request.method} ${request.url} HTTP/${request.httpVersion}`, headers));
      server.emit("connection", socket);
      return;
    }
    socket.on("error", () => socket.destroy());
    cutOnClosing(socket, routing.closing);
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    try {
      response.assignSocket(socket);
    } catch {
      // It was sent behind a request that is still being answered.
      socket.destroy();
      return;
    }
    response.once("finish", () => socket.destroySoon());
    void pass(routing, address, { request, response, webSocket: socket });
  });
}

/** For what would never end by itself. */
function cutOnClosing(visitor: Socket | ServerResponse, closing: AbortSignal): void {
  const cut = (): void => void visitor.destroy();
  if (closing.aborted) cut();
  closing.addEventListener("abort", cut);
  visitor.once("close", () => closing.removeEventListener("abort", cut));
}

async function pass({ connect, closing, log }: Routing, address: PreviewAddress, visit: Visit): Promise<void> {
  try {
    await exchange(await connect(address), visit, closing);
  } catch (error) {
    const isForeseen = hasCode(error, ...FOR_VISITORS);
    if (!isForeseen) log.warn({ error }, "preview failed");
    const unreachable = new HandoffError("preview_failed", "the process cannot be reached; the service's log has why");
    if (visit.response.headersSent) visit.response.destroy();
    else await refuse(isForeseen ? error : unreachable, visit);
  }
}

/** Settles once the server has begun to answer. */
function exchange(upstream: Upstream, { request, response, webSocket }: Visit, closing: AbortSignal): Promise<void> {
  const { connection } = upstream;
  return new Promise((resolve, reject) => {
    const visitor = webSocket ?? response;
    if (request.socket.destroyed) return resolve(void connection.destroy());
    const drop = (): void => void connection.destroy();
    visitor.once("close", drop);
    // A response that waits behind another on its connection is never told that the connection has closed.
    request.socket.once("close", drop);
    connection.once("close", () => request.socket.off("close", drop));
    // The connection is never used again. But a server that is told so, and refuses an upload, hangs up on the rest of
    // it, and that can lose its answer.
    const hop = webSocket ? ["Connection", "Upgrade", "Upgrade", "websocket"] : ["Connection", "keep-alive"];
    const sent = httpRequest({
      createConnection: () => connection,
      method: request.method,
      path: request.url,
      headers: [...requestHeaders(request, upstream).flat(), ...hop],
      maxHeaderSize: MAX_HEADER_BYTES,
    });
    const fail = (error: unknown): void => {
      const message = `the server on port ${upstream.port} gave no HTTP answer: ${messageOf(error)}`;
      reject(error instanceof HandoffError ? error : new HandoffError("preview_failed", message));
    };
    sent.on("error", fail).once("close", () => fail("it closed the connection"));
    sent.once("response", (answer) => {
      try {
        response.writeHead(answer.statusCode as number, responseHeaders(answer, upstream).flat());
      } catch (error) {
        return fail(error);
      }
      if (answer.headers["content-type"]?.startsWith("text/event-stream")) cutOnClosing(response, closing);
      // A stream may have nothing to say yet.
      if (!answer.headers["content-length"]) response.flushHeaders();
      pipeline(answer, response, () => request.unpipe().resume());
      resolve();
    });
    if (!webSocket) return void request.pipe(sent);
    sent.once("upgrade", (answer, _connection, early) => {
      const headers = responseHeaders(answer, upstream);
      headers.push(["Connection", "Upgrade"], ["Upgrade", "websocket"]);
      webSocket.write(Buffer.concat([headOf("HTTP/1.1 101 Switching Protocols", headers), early]));
      connection.once("close", () => (connection.readableEnded ? webSocket.destroySoon() : webSocket.destroy()));
      webSocket.pipe(connection).pipe(webSocket);
      resolve();
    });
    sent.end();
  });
}

async function refuse(error: unknown, { request, response }: Visit): Promise<void> {
  const problem = problemOf(error);
  const json = problemResponse(problem);
  const isPage = request.headers.accept?.includes("text/html");
  const body = isPage ? `Handoff preview: ${problem.detail} [${problem.code}]\n` : await json.text();
  response.writeHead(problem.status, {
    ...Object.fromEntries(json.headers),
    ...(isPage && { "content-type": "text/plain; charset=utf-8" }),
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
  });
  response.end(body);
  request.unpipe().resume();
}
