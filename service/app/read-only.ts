import { chmod, constants, copyFile, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { HandoffError, hasCode } from "../../common/errors.js";
import type { Store } from "../../exporters/stores/store.js";
import type { Database } from "../ledger/database.js";
import type { AroundWrite } from "../ledger/ledger.js";
import { ledgerFile } from "./disk.js";
import type { Settings } from "./settings.js";

// How a backup is opened. Nothing in its folder changes, so it may be on a read-only disk, or be updated meanwhile.

/** The writes that reading needs. They go to the private copy of the ledger, and end with it. */
const BOOKKEEPING = /^(session\.secret|pack\.damaged|key\.(first|use))$/;

export function readOnly(home: string): HandoffError {
  const message = `${home} is a backup, which runs and changes nothing; \`handoff backup --activate\` makes it live`;
  return new HandoffError("backup_read_only", message);
}

export function assertLive({ home, isBackup }: Settings): void {
  if (isBackup) throw readOnly(home);
}

export function unfinished(home: string): HandoffError {
  return new HandoffError("not_a_backup", `the first backup into ${home} did not finish; run \`handoff backup\` again`);
}

/** A later release can migrate the copy, too. */
export async function openLedgerCopy(home: string, closeParts: (() => Promise<void>)[]): Promise<Database> {
  const folder = await mkdtemp(join(tmpdir(), "handoff-backup-"));
  closeParts.push(() => rm(folder, { recursive: true, force: true }));
  const copy = ledgerFile({ home: folder });
  await copyFile(ledgerFile({ home }), copy, constants.COPYFILE_FICLONE).catch((error: unknown) => {
    throw hasCode(error, "ENOENT") ? unfinished(home) : error;
  });
  await chmod(copy, 0o600);
  return (await import("../ledger/sqlite.js")).openSqlite(copy);
}

export function refusingWrites(home: string): AroundWrite {
  return (name, write) => (BOOKKEEPING.test(name) ? write() : Promise.reject(readOnly(home)));
}

export function readOnlyStore(store: Store, home: string): Store {
  const refuse = (): Promise<never> => Promise.reject(readOnly(home));
  return {
    location: store.location,
    create: refuse,
    delete: refuse,
    read: (key, range) => store.read(key, range),
    size: (key) => store.size(key),
    list: (prefix, after) => store.list(prefix, after),
    close: () => store.close(),
  };
}
