import { z } from "zod";
import { commonSettings, nodeBinary } from "../base/provider.js";

const httpUrl = z.url({ protocol: /^https?$/ });

export const schema = z.strictObject({
  adapter: z.literal("e2b"),
  /** A template's name or id. */
  template: z.string().regex(/^\S+$/, "must name a template").default("base"),
  resources: z.never("cannot be set on E2B, where a template fixes its own; build one with what you need").optional(),
  /** The variable that holds the API key. */
  apiKeyEnv: z.string().default("E2B_API_KEY"),
  /** For a self-hosted E2B. Both addresses follow from it, unless they are given. */
  domain: z.hostname().optional(),
  apiUrl: httpUrl.optional(),
  sandboxUrl: httpUrl.optional(),
  network: z.boolean().default(true),
  /**
   * Minutes without a call before E2B stops a sandbox and keeps its disk. Too short, and an outage of the service
   * kills running actions; too long, and idle sandboxes cost money.
   */
  autoStopMinutes: z.int().min(5).max(1440).default(30),
  nodeBinary,
  ...commonSettings,
});

export type E2bEnvironment = z.output<typeof schema>;
