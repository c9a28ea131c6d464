import { pathToFileURL } from "node:url";
import { z } from "zod";
import type { AdapterContext, SandboxAdapter } from "../adapter.js";
import { absolutePath, commonSettings, type Provider } from "../base/provider.js";

const schema = z.strictObject({
  adapter: z.literal("custom"),
  /** A module whose default export is an `AdapterFactory`. */
  module: absolutePath,
  options: z.record(z.string(), z.unknown()).default({}),
  ...commonSettings,
});

/** The default export of a custom adapter's module. */
export type AdapterFactory = (
  options: Record<string, unknown>,
  context: AdapterContext,
) => SandboxAdapter | Promise<SandboxAdapter>;

export const custom: Provider<typeof schema> = {
  schema,
  async open(environment, context) {
    const module: { default: AdapterFactory } = await import(pathToFileURL(environment.module).href);
    return module.default(environment.options, context);
  },
};
