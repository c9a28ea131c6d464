import { z } from "zod";
import type { AdapterContext, SandboxAdapter } from "../adapter.js";

export const absolutePath = z.string().startsWith("/", "must be an absolute path");

/** Every provider's schema ends with these. Approvals bind the order of a schema's keys, so it never changes. */
export const commonSettings = {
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
export const nodeBinary = absolutePath.optional();

export interface Provider<Schema extends z.ZodType> {
  /** An environment's settings. `adapter` is a literal: the provider's name in `providers.ts`. */
  schema: Schema;
  /** Imports the adapter only now, because a provider's SDK can take a second to load. */
  open(environment: z.output<Schema>, context: AdapterContext): Promise<SandboxAdapter>;
}
