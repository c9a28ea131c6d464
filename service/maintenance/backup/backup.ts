import { mkdir, rm } from "node:fs/promises";
import { join, resolve, sep } from "node:path";
import { HandoffError } from "../../../common/errors.js";
import { isoTime } from "../../../common/time.js";
import { FolderStore } from "../../../exporters/stores/folder.js";
import type { Context } from "../../app/context.js";
import { ledgerFile, storeFolder } from "../../app/disk.js";
import { assertLive } from "../../app/read-only.js";
import type { Db } from "../../ledger/database.js";
import { encodeMarker, MARKER_KEY } from "../../ledger/installation.js";
import { Ledger } from "../../ledger/ledger.js";
import { snapshotLedger } from "./copy-ledger.js";
import { deleteKeys, keysBeyond, keysOf, put, StoreCopy } from "./copy-store.js";
import { type Label, prepareFolder, readLabel, replace, withFolderLock, writeLabel } from "./folder.js";

/** Each copies only what is new since the last, so one soon ends before a collection can overtake it. */
const ROUNDS = 20;

export interface BackupReport {
  folder: string;
  takenAt: string;
  workspaces: number;
  versions: number;
  openOperations: number;
  packsCopied: number;
  bytesCopied: number;
  problems: string[];
}

/**
 * Makes `given` a home that holds the installation as of one instant. It only reads the source. The new ledger takes the
 * old one's place once all that it names is verified, so stopping anywhere leaves the last backup whole.
 */
export async function backUp(context: Context, given: string): Promise<BackupReport> {
  const { settings, installation } = context;
  const folder = resolve(given);
  assertLive(settings);
  if ((folder + sep).startsWith(context.store.location + sep)) {
    throw new HandoffError("backup_refused", `${folder} is inside the store; name a folder on another disk`);
  }
  await context.journal.assertCurrent();
  await prepareFolder(folder);
  return withFolderLock(folder, async () => {
    // It may have been activated just before the lock was taken.
    await prepareFolder(folder);
    const label = await readLabel(folder);
    if (label) await assertFollows(context, folder, label);
    else await writeLabel(folder, { installation, journal: 0, takenAt: null });
    const work = join(folder, "+next");
    try {
      return await update(context, folder, work);
    } finally {
      await rm(work, { recursive: true, force: true });
    }
  });
}

async function assertFollows({ installation, ledger }: Context, folder: string, label: Label): Promise<void> {
  const refusal = (why: string) => new HandoffError("backup_refused", `${folder} ${why}; name a new folder`);
  if (label.installation !== installation) throw refusal("is the backup of another installation");
  if (label.journal > (await lastRecord(ledger.db))) throw refusal("has history that this installation lacks");
}

async function update(context: Context, folder: string, work: string): Promise<BackupReport> {
  const { installation } = context;
  const store = new FolderStore(storeFolder({ home: folder }));
  const next = ledgerFile({ home: work });
  const copy = new StoreCopy(context, store);
  await put(store, MARKER_KEY, encodeMarker(installation));
  for (let round = 0; round < ROUNDS; round++) {
    await rm(work, { recursive: true, force: true });
    await mkdir(work);
    const takenAt = isoTime(context.now());
    const snapshot = new Ledger(await snapshotLedger(context.ledger, next), context.now);
    const filled = await fill(copy, snapshot).finally(() => snapshot.close());
    if (!filled) continue;

    // An activation that was cut short leaves a log, which belongs to the old ledger.
    const file = ledgerFile({ home: folder });
    for (const suffix of ["-wal", "-shm"]) await rm(file + suffix, { force: true });
    await replace(next, file);
    await writeLabel(folder, { installation, journal: filled.journal, takenAt });
    const { packsCopied, bytesCopied, problems } = copy;
    // What the source has lost may be in a pack that only an earlier backup needed.
    if (problems.length === 0) await deleteKeys(store, keysBeyond(store, filled.keys));
    return { folder, takenAt, ...filled.counts, packsCopied, bytesCopied, problems };
  }
  const message = `content was collected before it could be copied, ${ROUNDS} times; give \`handoff gc\` a longer --grace`;
  throw new HandoffError("backup_refused", message);
}

async function fill(copy: StoreCopy, snapshot: Ledger) {
  if (!(await copy.fill(snapshot))) return undefined;
  const { db } = snapshot;
  return { keys: await keysOf(snapshot), journal: await lastRecord(db), counts: await countsOf(db) };
}

export async function lastRecord(db: Db): Promise<number> {
  return (await db.selectFrom("sequence").select("journal").executeTakeFirstOrThrow()).journal;
}

function countsOf(db: Db): Promise<Pick<BackupReport, "workspaces" | "versions" | "openOperations">> {
  const count = db.fn.countAll<number>().as("count");
  return db
    .selectNoFrom([
      db.selectFrom("workspaces").select(count).as("workspaces"),
      db.selectFrom("versions").select(count).as("versions"),
      db.selectFrom("operations").select(count).where("open", "=", 1).as("openOperations"),
    ])
    .$narrowType<{ workspaces: number; versions: number; openOperations: number }>()
    .executeTakeFirstOrThrow();
}
