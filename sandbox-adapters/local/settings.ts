import { z } from "zod";
import { absolutePath, commonSettings } from "../base/provider.js";

export const schema = z.strictObject({
  adapter: z.literal("local"),
  isolation: z.enum(["auto", "bubblewrap", "none"]).default("auto"),
  network: z.boolean().default(true),
  /** More host folders to show read-only inside bubblewrap. */
  mounts: z.array(absolutePath).default([]),
  ...commonSettings,
});

export type LocalEnvironment = z.output<typeof schema>;
