import { once, setMaxListeners } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, isIPv6 } from "node:net";
import { HandoffError, messageOf } from "../../common/errors.js";
import type { Service } from "../app/service.js";
import { previewAt } from "../previews/hosts.js";
import { type Handler, routePreviews } from "../previews/proxy.js";

export interface Address {
  host: string;
  /** 0 takes any free port. */
  port: number;
}

export interface Listening {
  url: string;
  /** Stops listening, ends waits and event streams, and lets other requests finish. The service stays open. */
  close(): Promise<void>;
}

/** Shorter cuts more transfers at a restart; longer runs into the kill that follows a supervisor's SIGTERM. */
const CLOSE_GRACE_MS = 8000;
const CLOSE_SWEEP_MS = 20;

const SERVER_OPTIONS = {
  // An upload or a scrub rightly takes hours. TCP keep-alive ends the ones whose client has vanished.
  requestTimeout: 0,
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
  headersTimeout: 60_000,
  // Longer than a load balancer's usual minute, so that it never reuses a connection that is just closing.
  keepAliveTimeout: 75_000,
  // The longest path, with every byte escaped, in both a query and its cursor.
  maxHeaderSize: 80 * 1024,
};

/** With `previews`, their host names are served too, and the handler never sees a request for one. */
export async function listen(
  { host, port }: Address,
  { context, previews }: Pick<Service, "context"> & Partial<Pick<Service, "previews">>,
  handlerFor: (closing: AbortSignal) => Handler,
): Promise<Listening> {
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  const handler = handlerFor(closing.signal);
  const server = createServer(SERVER_OPTIONS);
  if (previews) {
    routePreviews(server, {
      addressOf: (name) => previewAt(context.config, name),
      connect: previews.connect,
      otherwise: handler,
      closing: closing.signal,
      log: context.log,
    });
  } else server.on("request", handler);
  await once(server.listen(port, host), "listening").catch((error: unknown) => {
    const message = `cannot listen on ${host} port ${port} (${messageOf(error)}); choose another with --host or --port`;
    throw new HandoffError("listen_failed", message, { cause: error });
  });

  async function close(): Promise<void> {
    closing.abort();
    // Node closes only the connections that are idle now; the rest become so as their answers end.
    const sweep = setInterval(() => server.closeIdleConnections(), CLOSE_SWEEP_MS);
    const deadline = setTimeout(() => server.closeAllConnections(), CLOSE_GRACE_MS);
    await new Promise((resolve) => server.close(resolve));
    clearInterval(sweep);
    clearTimeout(deadline);
  }
  return { url: `http://${isIPv6(host) ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`, close };
}
