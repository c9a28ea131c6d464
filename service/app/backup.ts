import { resolve } from "node:path";
import { labelOf } from "../maintenance/backup/folder.js";
import { type RestoreReport, restore } from "../maintenance/backup/restore.js";
import { openService } from "./open.js";
import type { Service } from "./service.js";

// Backups name a folder on this machine, so they have no route: only the machine's own user takes and restores them.

export { type BackupReport, backUp } from "../maintenance/backup/backup.js";
export { activate, type RestoreReport } from "../maintenance/backup/restore.js";

export async function restoreFrom(folder: string, openTarget: () => Promise<Service>): Promise<RestoreReport> {
  // Opening any other folder would make a home of it.
  await labelOf(resolve(folder));
  const backup = await openService({ env: { HANDOFF_HOME: folder } });
  try {
    return await restore(backup.context, (await openTarget()).context);
  } finally {
    await backup.close();
  }
}
