import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import envPaths from "env-paths";
import { HandoffError } from "../../common/errors.js";

export type Variables = Record<string, string | undefined>;

/** A home that has this file is a backup. */
export const BACKUP_LABEL = "backup.json";

/** What the `HANDOFF_*` variables say. An empty variable counts as unset. */
export interface Settings {
  home: string;
  /** It is opened read-only, and with its own ledger and store, whatever other variables name. */
  isBackup: boolean;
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
  const home = homeOf(env);
  const isBackup = existsSync(join(home, BACKUP_LABEL));
  const servers = isBackup ? {} : env;
  return {
    home,
    isBackup,
    databaseUrl: servers.HANDOFF_DATABASE_URL || undefined,
    redisUrl: servers.HANDOFF_REDIS_URL || undefined,
    storeUrl: servers.HANDOFF_STORE_URL || undefined,
    configFile: env.HANDOFF_CONFIG || undefined,
    leaseMs: Math.ceil(leaseSeconds * 1000),
    logLevel: env.HANDOFF_LOG_LEVEL || "info",
  };
}
