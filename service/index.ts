import { inProcessClient } from "./app/in-process.js";
import { openService } from "./app/open.js";
import type { HandoffClient } from "./client/index.js";
import { serve } from "./http/serve.js";

export * from "./client/index.js";

export interface EmbeddedOptions {
  /** The `HANDOFF_*` settings and credentials. Default: this process's variables. */
  env?: Record<string, string | undefined>;
}

/** The service, with a worker, inside this process. */
export interface EmbeddedHandoff {
  /** A client that needs no key. It acts as an operator of the default tenant under this name. */
  client(name: string): HandoffClient;
  /** Also serves the API over HTTP. `firstKey` is the operator key made the first time. */
  listen(address: { host: string; port: number }): Promise<{ url: string; firstKey?: string }>;
  /** Running actions go on, and the next start attaches to them. */
  close(): Promise<void>;
}

export async function openHandoff({ env = process.env }: EmbeddedOptions = {}): Promise<EmbeddedHandoff> {
  const service = await openService({ env: { HANDOFF_LOG_LEVEL: "silent", ...env }, daemon: true });
  await service.startWorker();
  const listeners: { close(): Promise<void> }[] = [];
  return {
    client: (name) => inProcessClient(service, { name, role: "operator", local: true }),
    async listen(address) {
      const listener = await serve(service, address);
      listeners.push(listener);
      return { url: listener.url, firstKey: listener.firstKey };
    },
    async close() {
      await Promise.all(listeners.splice(0).map((listener) => listener.close()));
      await service.close();
    },
  };
}
