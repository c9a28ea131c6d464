import { z } from "zod";

const absolutePath = z.string().startsWith("/", "must be an absolute path");

const common = {
  /** Runs once in each fresh sandbox, after the workspace is restored. */
  setup: z.array(z.string()).min(1).optional(),
  setupTimeoutSeconds: z.int().positive().max(86_400).default(600),
  /** Variables for every action. */
  env: z.record(z.string(), z.string()).default({}),
  /** Names of the service's variables that every action and `setup` get. Only the names are stored. */
  inheritEnv: z.array(z.string().regex(/^[A-Za-z_]\w*$/, "must be the name of a variable")).optional(),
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

const daytona = z
  .strictObject({
    adapter: z.literal("daytona"),
    snapshot: z.string().min(1).optional(),
    /** A container image, instead of a snapshot. */
    image: z.string().regex(/^\S+$/, "must be an image reference").optional(),
    /** Cores, and GiB of memory and disk. */
    resources: z
      .strictObject({ cpu: z.int().positive(), memory: z.int().positive(), disk: z.int().positive() })
      .partial()
      .optional(),
    apiUrl: z.url({ protocol: /^https?$/ }).optional(),
    /** The variable that holds the API key. */
    apiKeyEnv: z.string().default("DAYTONA_API_KEY"),
    target: z.string().optional(),
    network: z.boolean().default(true),
    /**
     * Minutes without a call before Daytona stops a sandbox; 0 is never. Too short, and an outage of the service
     * kills running actions; too long, and idle sandboxes cost money. The default outlasts the default timeout.
     */
    autoStopMinutes: z.int().nonnegative().default(75),
    /** Minutes before a stopped sandbox is archived, which keeps its files and frees its disk quota. */
    autoArchiveMinutes: z.int().positive().optional(),
    nodeBinary,
    ...common,
  })
  .refine(({ snapshot, image }) => !(snapshot && image), { path: ["image"], message: "cannot be set with snapshot" })
  .refine(({ image, resources }) => image || !resources, {
    path: ["resources"],
    message: "needs image, because a snapshot fixes its own",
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
