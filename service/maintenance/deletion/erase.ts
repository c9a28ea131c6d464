import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "kysely";
import { eachAhead } from "../../../common/concurrency.js";
import type { Context } from "../../app/context.js";
import type { Ledger, Tx } from "../../ledger/ledger.js";
import { type Fact, NO_WORKSPACE, recordKey } from "../../ledger/records.js";
import type { SandboxRow } from "../../ledger/tables.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { eraseWebhooks } from "../../webhooks/webhooks.js";
import { DELETES_AT_ONCE } from "../bounds.js";

const RECORDS_AT_ONCE = 1000;
const CHECKPOINT_ATTEMPTS = 10;
const CHECKPOINT_PAUSE_MS = 50;
const OWNED_TABLES = [
  "operations",
  "processes",
  "previews",
  "checks",
  "holds",
  "resolutions",
  "events",
  "versions",
  "mergeBases",
  "carried",
  "tags",
  "linkedVersions",
] as const;

export type Tombstone = Extract<Fact, { type: "tombstone" }>;

export interface Erased {
  /** Those that were open. Handoff's own are now due to be destroyed; the attached ones have lost their rows. */
  sandboxes: SandboxRow[];
  /** The numbers of the records that have to leave the store. */
  records: number[];
}

/** Takes from the ledger all that a tombstone names. The workspaces must be locked. */
export async function eraseWorkspaces(tx: Tx, { workspaces, keyIds, webhookIds = [] }: Tombstone): Promise<Erased> {
  const { db, dialect, now } = tx;
  const ids = dialect.among(workspaces.map(({ id }) => id));
  for (const tombstone of workspaces) {
    const insert = db.insertInto("tombstones").values(tombstone);
    await insert.onConflict((conflict) => conflict.doNothing()).execute();
    tx.topics.add(tombstone.id);
  }
  const operations = db.selectFrom("operations").select("id").where("workspaceId", "in", ids);
  for (const { id } of await operations.where("open", "=", 1).execute()) tx.topics.add(id);
  await db.deleteFrom("logs").where("operationId", "in", operations).execute();
  for (const table of OWNED_TABLES) await db.deleteFrom(table).where("workspaceId", "in", ids).execute();
  await db.deleteFrom("workspaces").where("id", "in", ids).execute();
  const tenants = db.selectFrom("tenants").select("tenant").where("id", "in", ids);
  await db.deleteFrom("usage").where("tenant", "in", tenants).execute();
  await db.deleteFrom("tenants").where("id", "in", ids).execute();
  await db.deleteFrom("apiKeys").where("id", "in", dialect.among(keyIds)).execute();
  await eraseWebhooks(tx, webhookIds);

  const sandboxes = await dialect
    .locked(db.selectFrom("sandboxes").selectAll().where("workspaceId", "in", ids).where("open", "=", 1))
    .execute();
  await db
    .deleteFrom("sandboxes")
    .where("workspaceId", "in", ids)
    .where((row) => row.or([row("open", "=", 0), row("attached", "=", 1)]))
    .execute();
  for (const sandbox of sandboxes.filter(({ attached }) => !attached)) {
    await sandboxTransitions.destroyIfWorkspaceDeleted(tx, { ...sandbox });
  }

  const records = await db
    .updateTable("journal")
    .set({ body: null, digest: "", erasedAt: now })
    .where("workspaceId", "in", ids)
    .returning("seq")
    .execute();
  return { sandboxes, records: records.map(({ seq }) => seq).sort((a, b) => a - b) };
}

/**
 * Deletes the records of deleted workspaces from the store. A writer that was already sending one may yet put it back
 * and die, so each is remembered, and deleted again, until it was erased before `settledBefore`.
 */
export async function eraseRecords({ ledger, journal, store }: Context, settledBefore: number): Promise<void> {
  for (let after = 0; ; ) {
    const rows = await ledger.db
      .selectFrom("journal")
      .select(["seq", "erasedAt"])
      .where("erasedAt", "is not", null)
      .where("seq", ">", after)
      .orderBy("seq")
      .limit(RECORDS_AT_ONCE)
      .execute();
    if (rows.length === 0) return;
    // Without its tombstone, what is left of a workspace could be rebuilt.
    await journal.flush(NO_WORKSPACE);
    await eachAhead(rows, DELETES_AT_ONCE, ({ seq }) => store.delete(recordKey(seq)));
    const settled = rows.filter(({ erasedAt }) => (erasedAt ?? 0) <= settledBefore).map(({ seq }) => seq);
    if (settled.length > 0) {
      await ledger.write("journal.erased", ({ db }) => db.deleteFrom("journal").where("seq", "in", settled).execute());
    }
    after = Math.max(...rows.map(({ seq }) => seq));
  }
}

/** SQLite's log keeps old copies of deleted rows. If other processes keep it busy, the next collection tries again. */
export async function emptyWriteAheadLog({ db, dialect }: Ledger): Promise<void> {
  if (dialect.name !== "sqlite") return;
  for (let attempt = 0; attempt < CHECKPOINT_ATTEMPTS; attempt++) {
    const { rows } = await sql<{ busy: number }>`pragma wal_checkpoint(truncate)`.execute(db);
    if (!rows[0]?.busy) return;
    await sleep(CHECKPOINT_PAUSE_MS);
  }
}
