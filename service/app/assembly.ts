import { mkdir } from "node:fs/promises";
import { hasCode } from "../../common/errors.js";
import { Content, nodeBytesCache } from "../../exporters/content.js";
import { openStore } from "../../exporters/stores/open.js";
import { probeStore } from "../../exporters/stores/probe.js";
import type { Store } from "../../exporters/stores/store.js";
import type { SandboxAdapter } from "../../sandbox-adapters/adapter.js";
import type { Environment } from "../../sandbox-adapters/environments.js";
import { openAdapter } from "../../sandbox-adapters/open.js";
import { LedgerCatalog } from "../ledger/catalog.js";
import type { Database } from "../ledger/database.js";
import { openInstallation, tieStore } from "../ledger/installation.js";
import { Journal } from "../ledger/journal.js";
import { type AroundWrite, Ledger } from "../ledger/ledger.js";
import { migrate } from "../ledger/migrations.js";
import { openQueue } from "../queue/open.js";
import type { Queue } from "../queue/queue.js";
import { Environments } from "../sandboxes/environments.js";
import { assertUploadFits } from "../tenants/quotas.js";
import { loadConfig } from "./config.js";
import type { Context } from "./context.js";
import { keepReserve, ledgerFile, openingOnFullDisk, storeFolder } from "./disk.js";
import { type Logger, openLog, silentLog } from "./log.js";
import { meteredStore, observeEvents, sampleMetrics } from "./metering.js";
import { noMetrics, openMetrics } from "./metrics.js";
import { openLedgerCopy, readOnly, readOnlyStore, refusingWrites } from "./read-only.js";
import { readSettings, type Settings, type Variables } from "./settings.js";

/** Replacements and wrappers for the parts that touch the world. Tests inject faults, pauses and clocks here. */
export interface Seams {
  store?(store: Store): Store;
  queue?(queue: Queue): Queue;
  adapter?(open: () => Promise<SandboxAdapter>, definition: Environment): Promise<SandboxAdapter>;
  aroundWrite?: AroundWrite;
  now?(): number;
  log?: Logger;
}

export async function openDatabase(settings: Settings, log: Logger): Promise<Database> {
  if (settings.databaseUrl) {
    return (await import("../ledger/postgres.js")).openPostgres(settings.databaseUrl, settings.leaseMs, log);
  }
  await mkdir(settings.home, { recursive: true, mode: 0o700 });
  const { openSqlite } = await import("../ledger/sqlite.js");
  return openingOnFullDisk(settings, () => openSqlite(ledgerFile(settings)));
}

/** Opens and connects every part. `closeParts` gets what has to be closed, in the order it was opened. */
export async function openContext(
  env: Variables,
  daemon: boolean,
  seams: Seams,
  closeParts: (() => Promise<void>)[],
): Promise<Context> {
  const settings = readSettings(env);
  const config = await loadConfig(settings.configFile);
  const log = seams.log ?? (daemon || env.HANDOFF_LOG_LEVEL ? await openLog(settings.logLevel) : silentLog);
  const now = seams.now ?? Date.now;

  const { home, isBackup } = settings;
  const database = await (isBackup ? openLedgerCopy(home, closeParts) : openDatabase(settings, log));
  const ledger = new Ledger(database, now, isBackup ? refusingWrites(home) : seams.aroundWrite);
  closeParts.push(() => ledger.close());
  await migrate(database);

  const metrics = daemon ? await openMetrics(() => sampleMetrics(context)) : noMetrics;
  const plainStore = await openStore({ url: settings.storeUrl, folder: storeFolder(settings), env });
  closeParts.push(() => plainStore.close());
  // A folder on this machine honours create-only writes; anything else has to show that it does.
  if (settings.storeUrl) await probeStore(plainStore).catch((error: unknown) => tolerate(error, daemon));
  const guarded = isBackup ? readOnlyStore(plainStore, home) : plainStore;
  const store = meteredStore(seams.store?.(guarded) ?? guarded, metrics);
  const installation = await openInstallation(ledger, store);
  await tieStore(ledger, plainStore);
  if (!isBackup) keepReserve(settings);

  const plainQueue = await openQueue({ url: settings.redisUrl, namespace: installation, log });
  closeParts.push(() => plainQueue.close());
  const queue = seams.queue?.(plainQueue) ?? plainQueue;
  // Upkeep announces again whatever the queue did not take.
  ledger.announce = (wakeup) => void queue.announce(wakeup).catch(() => {});
  ledger.observe = (events) => observeEvents(events, metrics, log);

  const environments = new Environments(config, (definition) => {
    if (isBackup) return Promise.reject(readOnly(home));
    const open = (): Promise<SandboxAdapter> => openAdapter(definition, { home: settings.home, env });
    return seams.adapter?.(open, definition) ?? open();
  });
  closeParts.push(() => environments.close());

  const nodes = nodeBytesCache();
  const journal = new Journal(ledger, store, installation);
  const content = (tenant: string): Content => new Content(store, new LedgerCatalog(ledger, tenant), nodes);
  const uploads = (tenant: string): Content =>
    new Content(store, new LedgerCatalog(ledger, tenant, assertUploadFits), nodes);
  const context: Context = {
    config,
    settings,
    env,
    installation,
    log,
    metrics,
    now,
    ledger,
    journal,
    store,
    queue,
    environments,
    content,
    uploads,
  };
  await journal.assertCurrent().catch((error: unknown) => {
    if (daemon && hasCode(error, "store_mismatch", "format_too_new")) throw error;
    // Holds and receipts must be readable while the store is down, and `rebuild` while it is ahead.
    log.warn({ error }, "no work can start");
  });
  return context;
}

/** A command may go on without its store, to show what is held. A service that cannot probe it does not start. */
function tolerate(error: unknown, daemon: boolean): void {
  if (daemon || hasCode(error, "store_unsafe")) throw error;
}
