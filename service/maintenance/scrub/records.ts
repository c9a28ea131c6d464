import { eachAhead } from "../../../common/concurrency.js";
import { hasCode } from "../../../common/errors.js";
import { sha256 } from "../../../exporters/format/digest.js";
import type { ScrubReport } from "../../api/resources.js";
import type { Context } from "../../app/context.js";
import { assertOwnStore, encodeMarker, MARKER_KEY } from "../../ledger/installation.js";
import { decodeRecord, JOURNAL_PREFIX, NO_WORKSPACE, recordKey, seqOfKey } from "../../ledger/records.js";
import type { JournalRow } from "../../ledger/tables.js";
import { RECORD_READS_AT_ONCE } from "../bounds.js";
import { rejournal } from "../rejournal.js";

const ROWS_AT_ONCE = 1000;
/** How many of the newest records may be damaged before a store is no longer recognised as ours. */
const RECORDS_TRIED = 64;

type Sent = Pick<JournalRow, "seq" | "workspaceId" | "digest">;

function sentRecords({ ledger }: Context) {
  const rows = ledger.db.selectFrom("journal").select(["seq", "workspaceId", "digest"]);
  return rows.where("body", "is", null).where("erasedAt", "is", null);
}

async function isIntact({ store }: Context, { seq, digest }: Sent): Promise<boolean> {
  const bytes = await store.read(recordKey(seq));
  return bytes !== undefined && sha256(bytes) === digest;
}

/** Puts the marker back, but only in a store that shows by its records that it is ours and not a mistyped address. */
export async function scrubMarker(context: Context, report: ScrubReport): Promise<void> {
  const { store, installation } = context;
  try {
    return await assertOwnStore(store, installation);
  } catch (error) {
    if (!hasCode(error, "store_mismatch", "store_corrupt")) throw error;
    if (!(await hasOurRecords(context))) throw error;
  }
  await store.delete(MARKER_KEY);
  await store.create(MARKER_KEY, encodeMarker(installation));
  await assertOwnStore(store, installation);
  report.damagedRecords.push(MARKER_KEY);
  report.recordsRepaired++;
}

async function hasOurRecords(context: Context): Promise<boolean> {
  // Without its marker, a folder store refuses to call a key absent.
  const absent = (error: unknown): false => {
    if (hasCode(error, "store_mismatch", "store_corrupt")) return false;
    throw error;
  };
  const newest = await sentRecords(context).orderBy("seq", "desc").limit(RECORDS_TRIED).execute();
  for (const row of newest) if (await isIntact(context, row).catch(absent)) return true;
  if (newest.length > 0) return false;
  // A ledger that has written nothing can take a store that holds nothing.
  if (await hasAnyRecord(context).catch(absent)) return false;
  return (await context.store.size(MARKER_KEY)) === undefined;
}

async function hasAnyRecord({ store }: Context): Promise<boolean> {
  for await (const _ of store.list(JOURNAL_PREFIX)) return true;
  return false;
}

/** Checks a share of the records against the ledger's digests, and replaces those that fail. */
export async function scrubRecords(context: Context, share: number, report: ScrubReport): Promise<void> {
  const known = new Set<number>();
  const damaged = new Map<string, number[]>();
  for (let after = 0; ; ) {
    const rows = await sentRecords(context).where("seq", ">", after).orderBy("seq").limit(ROWS_AT_ONCE).execute();
    if (rows.length === 0) break;
    await eachAhead(rows, RECORD_READS_AT_ONCE, async (row) => {
      known.add(row.seq);
      if (Math.random() >= share || (await isIntact(context, row))) return;
      // Its workspace may have been deleted since.
      if (!(await sentRecords(context).where("seq", "=", row.seq).executeTakeFirst())) return;
      const numbers = damaged.get(row.workspaceId) ?? [];
      numbers.push(row.seq);
      damaged.set(row.workspaceId, numbers);
    });
    after = Math.max(...rows.map(({ seq }) => seq));
  }
  for (const [workspaceId, numbers] of damaged) {
    await replace(context, workspaceId, numbers);
    for (const seq of numbers) report.damagedRecords.push(recordKey(seq));
    report.recordsRepaired += numbers.length;
  }
  await scrubUnknown(context, known, report);
  report.damagedRecords.sort();
}

/** A record is never rewritten. Its workspace is told again under new numbers, and only then does the old one go. */
async function replace({ ledger, journal, store }: Context, workspaceId: string, records: number[]): Promise<void> {
  await ledger.write("scrub.rejournal", (tx) => rejournal(tx, workspaceId));
  await journal.flush(workspaceId);
  await ledger.write("scrub.void", async (tx) => tx.record(NO_WORKSPACE, { type: "void", records }));
  await journal.flush(NO_WORKSPACE);
  for (const seq of records) {
    await store.delete(recordKey(seq));
    await ledger.write("scrub.replaced", ({ db }) => db.deleteFrom("journal").where("seq", "=", seq).execute());
  }
}

/** Keys that the ledger has no digest for: new ones, ones that a rebuild could not read, and a deletion's leftovers. */
async function scrubUnknown(
  { ledger, store, journal }: Context,
  known: Set<number>,
  report: ScrubReport,
): Promise<void> {
  for await (const { key } of store.list(JOURNAL_PREFIX)) {
    const seq = seqOfKey(key);
    const bytes = seq === undefined || known.has(seq) ? undefined : await store.read(key);
    if (!bytes) continue;
    const record = decodeRecord(bytes);
    if (!record) report.damagedRecords.push(key);
    else if (
      await ledger.db.selectFrom("tombstones").select("id").where("id", "=", record.workspaceId).executeTakeFirst()
    ) {
      await journal.flush(NO_WORKSPACE);
      await store.delete(key);
    }
  }
}
