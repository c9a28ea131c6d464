import { pathToFileURL } from "node:url";
import type { AdapterContext, SandboxAdapter } from "./adapter.js";
import type { Environment } from "./environments.js";

/** The default export of a custom adapter's module. */
export type AdapterFactory = (
  options: Record<string, unknown>,
  context: AdapterContext,
) => SandboxAdapter | Promise<SandboxAdapter>;

/** Loads only the adapter that an environment names; a provider's SDK can take a second to import. */
export async function openAdapter(environment: Environment, context: AdapterContext): Promise<SandboxAdapter> {
  switch (environment.adapter) {
    case "local":
      return (await import("./local/adapter.js")).openLocalAdapter(environment, context);
    case "ssh":
      return (await import("./ssh/adapter.js")).openSshAdapter(environment, context);
    case "daytona":
      return (await import("./daytona/adapter.js")).openDaytonaAdapter(environment, context);
    case "custom": {
      const module: { default: AdapterFactory } = await import(pathToFileURL(environment.module).href);
      return module.default(environment.options, context);
    }
  }
}
