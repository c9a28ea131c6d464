import { chmod, mkdir, open, readdir, readFile, rename, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import Sqlite from "better-sqlite3";
import { HandoffError, hasCode } from "../../../common/errors.js";
import { BACKUP_LABEL } from "../../app/settings.js";

const LOCK = "backup.lock";
const NEXT_LABEL = `${BACKUP_LABEL}.next`;
/** What a folder may hold and still count as empty. A disk's root has the last. */
const LEFTOVERS = [LOCK, NEXT_LABEL, "lost+found"];

/** While a home has this, it is a backup. */
export interface Label {
  installation: string;
  /** The number of its last record. */
  journal: number;
  /** Null until the first backup has finished. */
  takenAt: string | null;
}

export async function readLabel(folder: string): Promise<Label | undefined> {
  const file = join(folder, BACKUP_LABEL);
  try {
    return JSON.parse(await readFile(file, "utf8"));
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENOTDIR")) return undefined;
    throw error instanceof SyntaxError ? new HandoffError("not_a_backup", `${file} is not JSON`) : error;
  }
}

export async function labelOf(folder: string): Promise<Label> {
  const label = await readLabel(folder);
  if (label) return label;
  throw new HandoffError("not_a_backup", `${folder} has no ${BACKUP_LABEL}: it is no backup, or is live already`);
}

export async function writeLabel(folder: string, label: Label): Promise<void> {
  await writeFile(join(folder, NEXT_LABEL), `${JSON.stringify(label)}\n`);
  await replace(join(folder, NEXT_LABEL), join(folder, BACKUP_LABEL));
}

/** After a power cut, `to` is the old file or the whole new one. */
export async function replace(from: string, to: string): Promise<void> {
  await sync(from);
  await rename(from, to);
  await sync(dirname(to));
}

export async function sync(path: string): Promise<void> {
  const file = await open(path, "r");
  await file.sync().finally(() => file.close());
}

/** Makes sure that writing a backup here can overwrite nothing else. */
export async function prepareFolder(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  if (await readLabel(folder)) return;
  if ((await readdir(folder)).some((name) => !LEFTOVERS.includes(name))) {
    throw new HandoffError("not_a_backup", `${folder} is neither empty nor a backup; name a new folder`);
  }
  // It will hold every tenant's files, and the keys that sign.
  await chmod(folder, 0o700);
}

/** SQLite's lock is the kernel's, so a process that dies leaves none behind. */
export async function withFolderLock<T>(folder: string, work: () => Promise<T>): Promise<T> {
  const lock = new Sqlite(join(folder, LOCK), { timeout: 0 });
  try {
    try {
      lock.exec("pragma journal_mode = memory; begin exclusive");
    } catch (error) {
      if (!hasCode(error, "SQLITE_BUSY")) throw error;
      throw new HandoffError("backup_refused", `another \`handoff backup\` is at work in ${folder}`);
    }
    return await work();
  } finally {
    lock.close();
  }
}
