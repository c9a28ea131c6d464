import { z } from "zod";

const absolutePath = z.string().startsWith("/", "must be an absolute path");

const common = {
  /** Runs once in each fresh sandbox, after the workspace is restored. */
  setup: z.array(z.string()).min(1).optional(),
  setupTimeoutSeconds: z.int().positive().max(86_400).default(600),
  /** Variables for every action. */
  env: z.record(z.string(), z.string()).default({}),
  /** The tenants that may use it. Default: all. */
  tenants: z.array(z.string()).optional(),
  maxSandboxes: z.int().positive().optional(),
  /** What each tenant may attach. Default: nothing. */
  attach: z
    .record(
      z.string(),
      z.strictObject({ roots: z.array(absolutePath).min(1), labels: z.record(z.string(), z.string()).default({}) }),
    )
    .default({}),
};

/** A Node binary on the service's machine, uploaded to sandboxes whose image has none. */
const nodeBinary = absolutePath.optional();

const local = z.strictObject({
  adapter: z.literal("local"),
  isolation: z.enum(["auto", "bubblewrap", "none"]).default("auto"),
  network: z.boolean().default(true),
  /** More host folders to show read-only inside bubblewrap. */
  mounts: z.array(absolutePath).default([]),
  ...common,
});

const ssh = z.strictObject({
  adapter: z.literal("ssh"),
  host: z.string().regex(/^[^-\s]\S*$/, "must be a host name or an alias from your ssh config"),
  root: absolutePath,
  /** Used instead of the user's own ssh config. */
  configFile: absolutePath.optional(),
  isolation: z.enum(["bubblewrap", "none"]).default("none"),
  network: z.boolean().default(true),
  nodeBinary,
  ...common,
});

const daytona = z.strictObject({
  adapter: z.literal("daytona"),
  snapshot: z.string().optional(),
  apiUrl: z.url().optional(),
  /** The variable that holds the API key. */
  apiKeyEnv: z.string().default("DAYTONA_API_KEY"),
  target: z.string().optional(),
  network: z.boolean().default(true),
  nodeBinary,
  ...common,
});

const custom = z.strictObject({
  adapter: z.literal("custom"),
  /** A module whose default export is an `AdapterFactory`. */
  module: absolutePath,
  options: z.record(z.string(), z.unknown()).default({}),
  ...common,
});

export const environmentSchema = z.discriminatedUnion("adapter", [local, ssh, daytona, custom]);

export type Environment = z.output<typeof environmentSchema>;
export type LocalEnvironment = z.output<typeof local>;
export type SshEnvironment = z.output<typeof ssh>;
export type DaytonaEnvironment = z.output<typeof daytona>;
