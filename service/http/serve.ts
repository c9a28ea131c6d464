import { getRequestListener } from "@hono/node-server";
import type { Service } from "../app/service.js";
import { createFirstKey } from "../keys/keys.js";
import { sharedSecret } from "../keys/shared-secret.js";
import type { Handler } from "../previews/proxy.js";
import { type App, createApp } from "./app.js";
import { assertSafeToExpose } from "./exposure.js";
import { type Address, type Listening, listen } from "./listen.js";
import { healthRoutes } from "./routes/health.js";

/** Serves the API and the console. `firstKey` is an administrator's key, made and shown by a ledger's first `serve`. */
export async function serve(service: Service, address: Address): Promise<Listening & { firstKey?: string }> {
  await assertSafeToExpose(service.context, address.host);
  const { context } = service;
  const { createConsole } = await import("../console/app.js");
  const listening = await listen(address, service, (closing) => {
    const app = createApp(service, { closing });
    const pages = createConsole({
      api: app.fetch,
      secret: () => sharedSecret(context, "session"),
      now: () => context.now(),
      publicUrl: context.config.publicUrl,
      closing,
      onFault: (error) => context.log.error({ error }, "console failed"),
    });
    return handlerOf(app.route("/", pages));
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
  return listen(address, { context: service.context }, () => handlerOf(createApp(service, { routes: healthRoutes })));
}

function handlerOf(app: App): Handler {
  // The globals belong to the program that embeds the service.
  return getRequestListener(app.fetch, { overrideGlobalObjects: false });
}
