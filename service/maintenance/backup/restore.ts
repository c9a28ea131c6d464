import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import { HandoffError } from "../../../common/errors.js";
import { FolderStore } from "../../../exporters/stores/folder.js";
import type { Context } from "../../app/context.js";
import { ledgerFile, storeFolder } from "../../app/disk.js";
import { assertLive, unfinished } from "../../app/read-only.js";
import { BACKUP_LABEL } from "../../app/settings.js";
import type { Db } from "../../ledger/database.js";
import { encodeMarker, MARKER_KEY, newInstallationId } from "../../ledger/installation.js";
import { Journal } from "../../ledger/journal.js";
import { Ledger } from "../../ledger/ledger.js";
import { migrate } from "../../ledger/migrations.js";
import { openSqlite } from "../../ledger/sqlite.js";
import { lastRecord } from "./backup.js";
import { loadLedger } from "./copy-ledger.js";
import { deleteKeys, keysBeyond, keysOf, put, StoreCopy } from "./copy-store.js";
import { labelOf, sync, withFolderLock } from "./folder.js";
import { type TakenOver, takeOver } from "./take-over.js";

export interface RestoreReport extends TakenOver {
  takenAt: string | null;
  problems: string[];
}

/** Makes a backup a live home where it is. Its label goes last, so one that stops midway is still read-only. */
export async function activate(given: string): Promise<RestoreReport> {
  const home = resolve(given);
  await labelOf(home);
  return withFolderLock(home, async () => {
    const { takenAt } = await labelOf(home);
    if (!existsSync(ledgerFile({ home }))) throw unfinished(home);
    const store = new FolderStore(storeFolder({ home }));
    const database = await openSqlite(ledgerFile({ home }));
    const ledger = new Ledger(database, Date.now);
    try {
      await migrate(database);
      const check = new StoreCopy({ ledger, store }, store);
      await check.fill(ledger);
      // A later backup that did not finish has left records whose numbers this ledger is about to use.
      const strays = keysBeyond(store, await keysOf(ledger));
      await deleteKeys(store, check.problems.length === 0 ? strays : onlyRecords(strays));
      const installation = newInstallationId();
      const taken = await ledger.write("backup.activate", (tx) => takeOver(tx, installation));
      await put(store, MARKER_KEY, encodeMarker(installation));
      await new Journal(ledger, store, installation).flushAll();
      await rm(join(home, BACKUP_LABEL));
      await sync(home);
      return { takenAt, ...taken, problems: check.problems };
    } finally {
      await ledger.close();
    }
  });
}

/** Where content is lost, `rebuild` may find it in a pack that the ledger does not know. */
async function* onlyRecords(keys: AsyncIterable<string>): AsyncGenerator<string> {
  for await (const key of keys) if (!key.startsWith("packs/")) yield key;
}

/** Copies an opened backup into an empty installation of either kind. The ledger arrives last, in one transaction. */
export async function restore(backup: Context, target: Context): Promise<RestoreReport> {
  const { takenAt, installation } = await labelOf(backup.settings.home);
  assertLive(target.settings);
  if (installation === target.installation) {
    const fix = "name an empty one, or run `handoff rebuild` if only the ledger is lost";
    throw new HandoffError("backup_refused", `${target.store.location} is the store that was backed up; ${fix}`);
  }
  await assertUnused(target.ledger.db);
  // What an earlier attempt copied may be there.
  for await (const _ of keysBeyond(target.store, await keysOf(backup.ledger))) throw notEmpty(target.store.location);

  const copy = new StoreCopy(backup, target.store);
  await copy.fill(backup.ledger);
  const taken = await target.ledger.write("backup.restore", async (tx) => {
    await tx.dialect.exclusive(tx.db, "restore");
    await assertUnused(tx.db);
    await loadLedger(backup.ledger.db, tx.db);
    return takeOver(tx, target.installation);
  });
  await target.journal.flushAll();
  return { takenAt, ...taken, problems: copy.problems };
}

async function assertUnused(db: Db): Promise<void> {
  const key = await db.selectFrom("apiKeys").select("id").limit(1).executeTakeFirst();
  if (key || (await lastRecord(db)) > 0) throw notEmpty("the ledger");
}

function notEmpty(what: string): HandoffError {
  const fix = "point HANDOFF_HOME, or HANDOFF_DATABASE_URL and HANDOFF_STORE_URL, at empty ones";
  return new HandoffError("backup_refused", `${what} is in use, and a restore overwrites nothing; ${fix}`);
}
