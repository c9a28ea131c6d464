import { hasCode } from "../../../common/errors.js";
import type { RebuildReport } from "../../api/resources.js";
import type { Context } from "../../app/context.js";
import { assertOwnStore } from "../../ledger/installation.js";
import type { Tx } from "../../ledger/ledger.js";
import { NO_WORKSPACE, recordKey } from "../../ledger/records.js";
import { emptyWriteAheadLog, eraseRecords } from "../deletion/erase.js";
import { listTenants } from "../gc/roots.js";
import { addPendingWork, finishPendingWork, listPendingWork } from "../pending-work.js";
import { rejournal } from "../rejournal.js";
import { findLosses } from "../scrub/losses.js";
import type { Complaints } from "./facts.js";
import { reindexPacks } from "./reindex.js";
import { replay } from "./replay.js";
import { distrustSandboxes, resumeWork, settleWorkspaces } from "./resume.js";

const NUMBERS_SHOWN = 10;

/** Brings a ledger, however old or empty, up to its store. Nothing starts until the last step, so it can stop anywhere. */
export async function rebuild(context: Context): Promise<RebuildReport> {
  const { ledger, journal } = context;
  const { db } = ledger;
  // A frozen ledger does not get as far as asking this, and would take another's history for its own.
  await assertOwnStore(context.store, context.installation);
  await journal.assertCurrent().catch((error: unknown) => {
    if (!hasCode(error, "store_ahead")) throw error;
  });
  const { journal: numbered } = await db.selectFrom("sequence").select("journal").executeTakeFirstOrThrow();
  const complaints: Complaints = new Map();
  const { records, newest, damaged, missing } = await replay(context, complaints);
  const behind = await journal.isFrozen();
  const problems = await reindexPacks(context, behind);
  if (behind) {
    await distrustSandboxes(context);
    await ledger.write("rebuild.finish", (tx) => unfreeze(tx, newest, complaints));
  }
  await journal.flushAll();
  await eraseRecords(context, 0);
  await emptyWriteAheadLog(ledger);

  const living = new Set((await db.selectFrom("workspaces").select("id").execute()).map(({ id }) => id));
  for (const { workspaceId, text } of complaints.values()) if (living.has(workspaceId)) problems.push(text);
  for (const seq of damaged) problems.push(`${recordKey(seq)} is damaged, and was passed over`);
  const lacking = behind ? missing.filter((seq) => seq > numbered) : [];
  if (lacking.length > 0) {
    const shown = `${lacking.slice(0, NUMBERS_SHOWN).join(", ")}${lacking.length > NUMBERS_SHOWN ? ", …" : ""}`;
    problems.push(
      `the store lacks ${lacking.length} records (${shown}): they were lost, or the old ledger never sent them`,
    );
  }
  for (const tenant of await listTenants(ledger)) {
    if (await findLosses(context, tenant))
      problems.push(`tenant ${tenant} has lost content; \`handoff scrub\` names it`);
  }
  return {
    records,
    workspaces: living.size,
    versions: await countOf(context, "versions"),
    operations: await countOf(context, "operations"),
    holds: await countOf(context, "holds"),
    packs: await countOf(context, "packs"),
    problems,
  };
}

async function countOf({ ledger }: Context, table: "versions" | "operations" | "holds" | "packs"): Promise<number> {
  const query = ledger.db.selectFrom(table).select(({ fn }) => fn.countAll<number>().as("count"));
  return (await query.executeTakeFirstOrThrow()).count;
}

async function unfreeze(tx: Tx, newest: number, complaints: Complaints): Promise<void> {
  const { db, now } = tx;
  await tx.dialect.exclusive(db, "rebuild");
  const sequence = await db.selectFrom("sequence").selectAll().executeTakeFirstOrThrow();
  if (!sequence.frozen) return;
  await settleWorkspaces(tx, complaints);
  await resumeWork(tx);

  for (const [workspaceId, token] of await listPendingWork(db, "rejournal")) {
    // Its unsent records go too, or they would arrive without the earlier one that lost its number.
    const unsent = db.deleteFrom("journal").where("workspaceId", "=", workspaceId).where("body", "is not", null);
    const records = (await unsent.returning("seq").execute()).map(({ seq }) => seq).filter((seq) => seq > 0);
    if (records.length > 0) tx.record(NO_WORKSPACE, { type: "void", records });
    await rejournal(tx, workspaceId);
    await finishPendingWork(db, token);
  }
  await db.deleteFrom("journal").where("seq", "<", 0).execute();

  // A tombstone does not say whose packs held the workspace.
  if (await db.selectFrom("tombstones").select("id").limit(1).executeTakeFirst()) {
    const tenants = await db.selectFrom("packs").select("tenant").distinct().execute();
    for (const { tenant } of tenants) await addPendingWork(db, "purge", tenant);
  }
  // A collection that began on the old state must condemn nothing.
  await db.updateTable("packs").set({ suspect: null }).where("suspect", "is not", null).execute();
  // The lost ledger's last event is unknown. Going on from the time passes it, at up to a thousand events a second.
  const event = Math.max(sequence.event, now - (await tx.dialect.feed.lead(db)));
  await db
    .updateTable("sequence")
    .set({ frozen: 0, journal: Math.max(sequence.journal, newest), event })
    .execute();
}
