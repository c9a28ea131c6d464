import { z } from "zod";
import { absolutePath, commonSettings, type Provider } from "../base/provider.js";

const schema = z.strictObject({
  adapter: z.literal("local"),
  isolation: z.enum(["auto", "bubblewrap", "none"]).default("auto"),
  network: z.boolean().default(true),
  /** More host folders to show read-only inside bubblewrap. */
  mounts: z.array(absolutePath).default([]),
  ...commonSettings,
});

export type LocalEnvironment = z.output<typeof schema>;

export const local: Provider<typeof schema> = {
  schema,
  open: async (environment, context) => (await import("./adapter.js")).openLocalAdapter(environment, context),
};
