import { eachAhead } from "../../../common/concurrency.js";
import type { GcReport } from "../../api/resources.js";
import type { Context } from "../../app/context.js";
import type { Service } from "../../app/service.js";
import { timeOfId } from "../../ledger/ids.js";
import { DELETES_AT_ONCE } from "../bounds.js";
import { emptyWriteAheadLog, eraseRecords } from "../deletion/erase.js";
import { type StoredPack, storedPacks } from "../packs.js";
import { finishPendingWork, listPendingWork } from "../pending-work.js";
import { discardUnusedCopies } from "./carried.js";
import { Collection, type Run } from "./collect.js";
import { applyRetention } from "./retention.js";
import { listTenants } from "./roots.js";

/** Applies retention, finishes deletions, and frees what nothing needs. It can stop anywhere, and run beside anything. */
export async function collectGarbage(
  context: Context,
  { dryRun, graceSeconds }: Parameters<Service["maintenance"]["gc"]>[0],
  isFull: boolean,
): Promise<GcReport> {
  const { ledger, journal } = context;
  await journal.assertCurrent();
  const graceMs = graceSeconds * 1000;
  const prunings = await applyRetention(context, dryRun);
  if (!dryRun) await discardUnusedCopies(context);
  const report: GcReport = {
    dryRun,
    versionsPruned: prunings.reduce((sum, { versions }) => sum + versions.length, 0),
    packsCondemned: 0,
    packsCompacted: 0,
    packsDeleted: 0,
    bytesFreed: 0,
    bytesAwaitingGrace: 0,
    problems: [],
  };
  const run: Run = { graceMs, isFull, pretended: dryRun ? prunings : [], report };
  if (!dryRun) await eraseRecords(context, context.now() - graceMs);

  // Read before any root is, so that a deletion during this run is still owed after it.
  const purges = await listPendingWork(ledger.db, "purge");
  const damaged = new Set<string>();
  for (const tenant of new Set([...(await listTenants(ledger)), ...purges.keys()])) {
    const purge = purges.get(tenant);
    const { whole, purged } = await new Collection(context, tenant, run).collect(purge !== undefined);
    if (!whole) damaged.add(tenant);
    if (purge && purged && !dryRun) await ledger.write("gc.purged", ({ db }) => finishPendingWork(db, purge));
  }
  await deleteStrays(context, run, damaged);
  if (!dryRun) await emptyWriteAheadLog(ledger);
  if (isFull && report.bytesAwaitingGrace > 0) {
    report.problems.push("the disk is nearly full; `handoff gc --grace 0` frees what is waiting for the grace period");
  }
  return { ...report, bytesFreed: Math.max(report.bytesFreed, 0) };
}

/** Deletes packs that no row knows. A tenant that lacks content keeps its own, since `rebuild` may find it in them. */
async function deleteStrays(context: Context, { graceMs, report }: Run, damaged: Set<string>): Promise<void> {
  const { ledger, store } = context;
  const cutoff = context.now() - graceMs;
  const known = new Set((await ledger.db.selectFrom("packs").select("id").execute()).map(({ id }) => id));
  const strays: StoredPack[] = [];
  for await (const pack of storedPacks(store)) {
    if (!known.has(pack.id) && !damaged.has(pack.tenant) && timeOfId(pack.id) <= cutoff) strays.push(pack);
  }
  if (strays.length > 0) await context.journal.assertCurrent();
  await eachAhead(strays, DELETES_AT_ONCE, async ({ id, key, size }) => {
    // A row is made before its bytes, so one that is absent after the listing will never come.
    if (await ledger.db.selectFrom("packs").select("id").where("id", "=", id).executeTakeFirst()) return;
    if (!report.dryRun) await store.delete(key);
    report.packsDeleted++;
    report.bytesFreed += size;
  });
}
