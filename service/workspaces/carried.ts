import { type Digest, sha256 } from "../../exporters/format/digest.js";
import type { Db } from "../ledger/database.js";
import type { Tx } from "../ledger/ledger.js";
import type { CarriedRow } from "../ledger/tables.js";
import type { TaskOf } from "../ledger/task-order.js";

// Each task has at most one copy of its carried paths. Whoever changes one must have locked its workspace.

export function findCopy(db: Db, { workspaceId, task }: TaskOf): Promise<CarriedRow | undefined> {
  return db
    .selectFrom("carried")
    .selectAll()
    .where((row) => row.and({ workspaceId, task }))
    .executeTakeFirst();
}

export function copiesOf(db: Db, workspaceId: string): Promise<CarriedRow[]> {
  return db.selectFrom("carried").selectAll().where("workspaceId", "=", workspaceId).orderBy("task").execute();
}

/** Like a tree's, it covers content and not times. */
export function digestOfCopy({ tree, homeTree }: Pick<CarriedRow, "tree" | "homeTree">): Digest {
  return sha256(`${tree.digest} ${homeTree.digest}`);
}

/** Changes the ledger alone, as a replay must. */
export async function writeCopy(db: Db, { workspaceId, task }: TaskOf, copy: CarriedRow | null): Promise<void> {
  await db
    .deleteFrom("carried")
    .where((row) => row.and({ workspaceId, task }))
    .execute();
  if (copy) await db.insertInto("carried").values(copy).execute();
}

/** Null discards the task's copy. */
export async function recordCopy(tx: Tx, { workspaceId, task }: TaskOf, carried: CarriedRow | null): Promise<void> {
  await writeCopy(tx.db, { workspaceId, task }, carried);
  tx.record(workspaceId, { type: "carried", workspaceId, task, carried });
}

/** Does nothing if another copy has taken its place. */
export async function discardIfCurrent(tx: Tx, copy: CarriedRow): Promise<boolean> {
  const isCurrent = (await findCopy(tx.db, copy))?.id === copy.id;
  if (isCurrent) await recordCopy(tx, copy, null);
  return isCurrent;
}

export async function discardCopies(tx: Tx, workspaceId: string): Promise<void> {
  for (const copy of await copiesOf(tx.db, workspaceId)) await recordCopy(tx, copy, null);
}

/** Each task of a fork starts from the copy of the source's task of that name. */
export async function inheritCopies(tx: Tx, sourceId: string, workspaceId: string): Promise<void> {
  for (const copy of await copiesOf(tx.db, sourceId)) {
    const inherited = { ...copy, workspaceId };
    await recordCopy(tx, inherited, inherited);
  }
}
