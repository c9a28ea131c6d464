import { once, setMaxListeners } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, isIPv6 } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { HandoffError, messageOf } from "../../common/errors.js";
import type { Service } from "../app/service.js";
import { createFirstKey } from "../keys/keys.js";
import { sharedSecret } from "../keys/shared-secret.js";
import { type App, createApp } from "./app.js";
import { assertSafeToExpose } from "./exposure.js";
import { healthRoutes } from "./routes/health.js";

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

/** Serves the API and the console. `firstKey` is an administrator's key, made and shown by a ledger's first `serve`. */
export async function serve(service: Service, address: Address): Promise<Listening & { firstKey?: string }> {
  await assertSafeToExpose(service.context, address.host);
  const { context } = service;
  const { createConsole } = await import("../console/app.js");
  const listening = await listen(address, (closing) => {
    const app = createApp(service, { closing });
    const pages = createConsole({
      api: app.fetch,
      secret: () => sharedSecret(context, "session"),
      now: () => context.now(),
      publicUrl: context.config.publicUrl,
      closing,
      onFault: (error) => context.log.error({ error }, "console failed"),
    });
    return app.route("/", pages);
  });
  try {
    // After listening, so that a port in use does not waste the only showing.
    return { ...listening, firstKey: await createFirstKey(service.context) };
  } catch (error) {
    await listening.close();
    throw error;
  }
}

/** Serves only /healthz, /readyz and /metrics, for a worker. */
export function serveHealth(service: Service, address: Address): Promise<Listening> {
  return listen(address, () => createApp(service, { routes: healthRoutes }));
}

async function listen({ host, port }: Address, appFor: (closing: AbortSignal) => App): Promise<Listening> {
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  // The globals belong to the program that embeds the service.
  const listener = getRequestListener(appFor(closing.signal).fetch, { overrideGlobalObjects: false });
  const server = createServer(SERVER_OPTIONS, listener);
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
