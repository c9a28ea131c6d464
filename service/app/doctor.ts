import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, HandoffError, messageOf } from "../../common/errors.js";
import { openStore } from "../../exporters/stores/open.js";
import { probeStore } from "../../exporters/stores/probe.js";
import type { Store } from "../../exporters/stores/store.js";
import type { Environment } from "../../sandbox-adapters/environments.js";
import { openAdapter } from "../../sandbox-adapters/open.js";
import type { DoctorReport } from "../api/resources.js";
import { openInstallation, tieStore } from "../ledger/installation.js";
import { Journal } from "../ledger/journal.js";
import { Ledger } from "../ledger/ledger.js";
import { migrate } from "../ledger/migrations.js";
import { openQueue } from "../queue/open.js";
import type { Queue } from "../queue/queue.js";
import { openDatabase } from "./assembly.js";
import { type Config, loadConfig } from "./config.js";
import type { Context } from "./context.js";
import { assertRoom } from "./disk.js";
import { silentLog } from "./log.js";
import { assertLive } from "./read-only.js";
import { readSettings, type Settings, type Variables } from "./settings.js";

type Check = DoctorReport["checks"][number];

/** Longer than a store keeps resending, so that the part's own message is the one shown. */
const CHECK_DEADLINE_MS = 60_000;

const PROXY_VARIABLES = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"].flatMap((name) => [
  name,
  name.toLowerCase(),
]);

const NO_ISOLATION =
  "There is no isolation: an action can read and change whatever its user can, and forge its own receipt. " +
  'For code that you do not trust, use "isolation": "bubblewrap" or a hosted sandbox.';

/** By error code. The numbers are PostgreSQL's. */
const FIXES: Record<string, string> = {
  invalid_config: "Correct that setting",
  backup_read_only: "Set HANDOFF_HOME to a live home",
  format_too_new: "Upgrade Handoff",
  store_ahead: "Run `handoff rebuild`",
  store_mismatch: "Use the store and the ledger of one installation; to adopt a store, rebuild into an empty ledger",
  "42501": "Make the user in HANDOFF_DATABASE_URL the owner of its database",
  "25006": "Point HANDOFF_DATABASE_URL at the primary, not at a replica",
};

/** Never throws. `work` describes the part when it is well, and adds to `warnings` what may surprise. */
async function check(name: string, usualFix: string, work: (warnings: string[]) => Promise<string>): Promise<Check> {
  const warnings: string[] = [];
  const late = sleep(CHECK_DEADLINE_MS, undefined, { ref: false }).then(() => {
    throw new Error(`no answer in ${CHECK_DEADLINE_MS / 1000} s`);
  });
  try {
    const detail = await Promise.race([work(warnings), late]);
    return { name, status: warnings.length > 0 ? "warning" : "ok", ok: true, detail, fix: null, warnings };
  } catch (error) {
    const own = error instanceof HandoffError ? error.details.fix : undefined;
    const fix = typeof own === "string" ? own : (FIXES[codeOf(error) ?? ""] ?? usualFix);
    return { name, status: "failed", ok: false, detail: messageOf(error).replace(`. ${fix}.`, ""), fix, warnings };
  }
}

/** Each may fail to open, and so fail its own check while hiding no other. */
interface Parts {
  ledger: Promise<Ledger>;
  store: Promise<Store>;
  queue: Promise<Queue>;
}

async function checkParts(settings: Settings, parts: Parts): Promise<Check[]> {
  const ledgerFix = settings.databaseUrl
    ? "Check HANDOFF_DATABASE_URL"
    : `Check that this user may write to ${settings.home}, or set HANDOFF_HOME`;
  const checks = await Promise.all([
    check("ledger", ledgerFix, async () => {
      const ledger = await parts.ledger;
      // A write that changes nothing, which a replica or a read-only file still refuses.
      await ledger.write("doctor", ({ db }) => db.deleteFrom("meta").where("key", "=", "").execute());
      assertRoom(settings, "ledger");
      return settings.databaseUrl ? "PostgreSQL takes writes" : `SQLite in ${settings.home} takes writes`;
    }),
    check("queue", "Check HANDOFF_REDIS_URL", async (warnings) => {
      const queue = await parts.queue;
      await queue.depth();
      warnings.push(...((await queue.check?.()) ?? []));
      return settings.redisUrl ? "Redis answers" : "in process";
    }),
    check("store", "Check HANDOFF_STORE_URL", async () => {
      const store = await parts.store;
      // The probe must not make a new folder where a store was moved away. The ledger's faults have their own check.
      await parts.ledger.then((ledger) => tieStore(ledger, store)).catch(() => {});
      await probeStore(store);
      assertRoom(settings, "store");
      return `${store.location} keeps what is written, and refuses to overwrite it`;
    }),
  ]);
  if (!checks[0].ok || !checks[2].ok) return checks;
  const history = await check("history", "Check that the store allows listing", async () => {
    const [ledger, store] = await Promise.all([parts.ledger, parts.store]);
    await new Journal(ledger, store, await openInstallation(ledger, store)).assertCurrent();
    return "the ledger belongs to this store, and is not behind it";
  });
  return [...checks, history];
}

/** A proxy that the service needs is likely to be needed by its actions too. */
function proxyWarnings(name: string, environment: Environment, env: Variables): string[] {
  if ("network" in environment && !environment.network) return [];
  const set = PROXY_VARIABLES.filter((variable) => env[variable]);
  const missing = set.filter(
    (variable) => !environment.inheritEnv?.includes(variable) && !(variable in environment.env),
  );
  if (missing.every((variable) => variable.toUpperCase() === "NO_PROXY")) return [];
  return [
    `Actions do not get the service's ${missing.join(", ")}. If they need that proxy, add ` +
      `"inheritEnv": ${JSON.stringify([...(environment.inheritEnv ?? []), ...missing])} to environments.${name} ` +
      'in HANDOFF_CONFIG; if not, set each to "" in its "env".',
  ];
}

function checkEnvironments({ environments }: Config, { home }: Settings, env: Variables): Promise<Check[]> {
  return Promise.all(
    Object.entries(environments).map(([name, environment]) =>
      check(
        `environment ${name}`,
        `Do as that says, or change environments.${name} in HANDOFF_CONFIG`,
        async (warnings) => {
          const adapter = await openAdapter(environment, { home, env });
          try {
            const detail = await adapter.check();
            if (adapter.isolation === "none") warnings.push(NO_ISOLATION);
            warnings.push(...proxyWarnings(name, environment, env));
            // An environment that passed its check works, even if more cannot be learned about it.
            const own = await adapter
              .warnings?.()
              .catch((error) => [`It could not be checked fully: ${messageOf(error)}`]);
            warnings.push(...(own ?? []));
            return detail;
          } finally {
            await adapter.close();
          }
        },
      ),
    ),
  );
}

function reportOf(...groups: Check[][]): DoctorReport {
  const checks = groups.flat();
  return { ok: checks.every(({ ok }) => ok), checks };
}

/** Checks the parts of a running service. */
export async function doctor({ settings, config, env, ledger, store, queue }: Context): Promise<DoctorReport> {
  assertLive(settings);
  const parts = { ledger: Promise.resolve(ledger), store: Promise.resolve(store), queue: Promise.resolve(queue) };
  return reportOf(...(await Promise.all([checkParts(settings, parts), checkEnvironments(config, settings, env)])));
}

/** `doctor` for a service that may not be able to open. Never throws. */
export async function diagnose(env: Variables): Promise<DoctorReport> {
  const read: { settings?: Settings; config?: Config } = {};
  const configured = await check("settings", "Correct that setting", async () => {
    const settings = readSettings(env);
    // The checks write, and make sandboxes.
    assertLive(settings);
    read.settings = settings;
    read.config = await loadConfig(read.settings.configFile);
    return read.settings.configFile ?? "no config file";
  });
  const { settings, config } = read;
  if (!settings) return reportOf([configured]);

  const parts: Parts = {
    ledger: openLedger(settings),
    store: openStore({ url: settings.storeUrl, folder: join(settings.home, "store"), env }),
    queue: openQueue({ url: settings.redisUrl, namespace: "doctor", log: silentLog }),
  };
  const groups = await Promise.all([
    checkParts(settings, parts),
    config ? checkEnvironments(config, settings, env) : [],
  ]);
  await Promise.allSettled([parts.ledger, parts.store, parts.queue].map(async (part) => (await part).close()));
  return reportOf([configured], ...groups);
}

async function openLedger(settings: Settings): Promise<Ledger> {
  const database = await openDatabase(settings, silentLog);
  const ledger = new Ledger(database, Date.now);
  await migrate(database).catch(async (error: unknown) => {
    await ledger.close();
    throw error;
  });
  return ledger;
}
