import { parentOf } from "../../../exporters/directory/parents.js";
import type { ProcessRecord, Records } from "../state/records.js";
import { filesBeingWritten } from "../system/open-files.js";
import { MAX_WRITES } from "./protocol.js";
import { type ProcessTable, processKey } from "./table.js";

function bounded(paths: string[]): string[] {
  let unique = [...new Set(paths)];
  while (unique.length > MAX_WRITES) unique = [...new Set(unique.map(parentOf))];
  return unique;
}

/** The paths that a process has open for writing, or has been seen to write. */
export function writesOf(records: Records, table: ProcessTable, record: ProcessRecord): string[] {
  const pids = table.membersOf(record).map(({ pid }) => pid);
  const open = [...filesBeingWritten(pids, table.rootOf(record)).values()].flat();
  return bounded([...(records.read(`${processKey(record.id)}.writes`) ?? []), ...open]);
}

/** Notes files that changed while no action ran. One that no process is known to write may be any one's. Needs the lock. */
export function noteWrites(records: Records, table: ProcessTable, changed: string[]): void {
  if (changed.length === 0) return;
  const writers = table.live().map((record) => ({ record, writes: writesOf(records, table, record) }));
  const known = new Set(writers.flatMap(({ writes }) => writes));
  const anyones = changed.filter((path) => !known.has(path));
  for (const { record, writes } of writers) {
    records.write(`${processKey(record.id)}.writes`, bounded([...writes, ...anyones]));
  }
}
