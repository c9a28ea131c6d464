import { resolve } from "node:path";
import envPaths from "env-paths";
import { HandoffError } from "../../common/errors.js";

export type Variables = Record<string, string | undefined>;

/** What the `HANDOFF_*` variables say. An empty variable counts as unset. */
export interface Settings {
  home: string;
  databaseUrl?: string;
  redisUrl?: string;
  storeUrl?: string;
  configFile?: string;
  /** Shorter hands a dead worker's operations over sooner; longer forgives a worker that is merely slow. */
  leaseMs: number;
  logLevel: string;
}

export function homeOf(env: Variables): string {
  return resolve(env.HANDOFF_HOME || envPaths("handoff", { suffix: "" }).data);
}

export function readSettings(env: Variables): Settings {
  const leaseSeconds = Number(env.HANDOFF_LEASE_SECONDS || 30);
  if (!(leaseSeconds > 0 && leaseSeconds <= 86_400)) {
    throw new HandoffError("invalid_config", "HANDOFF_LEASE_SECONDS must be a number above 0 and at most 86400");
  }
  return {
    home: homeOf(env),
    databaseUrl: env.HANDOFF_DATABASE_URL || undefined,
    redisUrl: env.HANDOFF_REDIS_URL || undefined,
    storeUrl: env.HANDOFF_STORE_URL || undefined,
    configFile: env.HANDOFF_CONFIG || undefined,
    leaseMs: Math.ceil(leaseSeconds * 1000),
    logLevel: env.HANDOFF_LOG_LEVEL || "info",
  };
}
