import { sql } from "kysely";
import { inGroups, ownTurn } from "../../common/concurrency.js";
import { HandoffError } from "../../common/errors.js";
import type { Catalog, Location } from "../../exporters/catalog.js";
import type { Digest } from "../../exporters/format/digest.js";
import type { PlacedBlock } from "../../exporters/format/pack.js";
import { newId } from "./ids.js";
import type { Ledger, Tx } from "./ledger.js";

/** Bounds how long one lookup keeps SQLite, and so the event loop, busy. */
const LOOKUP_BATCH = 2048;
/** The same for one statement that adds or deletes rows. */
export const ROWS_AT_ONCE = 1024;

/** One tenant's packs and objects in the ledger. */
export class LedgerCatalog implements Catalog {
  constructor(
    private readonly ledger: Ledger,
    readonly tenant: string,
    /** Throws to refuse a new pack. */
    private readonly admit?: (tx: Tx, tenant: string, bytes: number) => Promise<void>,
  ) {}

  async locate(digests: readonly Digest[]): Promise<Location[]> {
    const found: Location[][] = [];
    for (const group of inGroups(digests, LOOKUP_BATCH)) {
      // A cross join pins the order, which keeps SQLite from scanning a tenant's objects.
      const { rows } = await sql<Location>`
        select o.digest, o."packId", o.position, o.length, o.codec, o."rawLength", o."offset", o.size, o.damaged,
          p.state as "packState", p.size as "packSize", p."usedAt" as "packUsedAt"
        from ${this.ledger.dialect.strings(group)} wanted cross join objects o cross join packs p
        where o.digest = wanted.value and p.id = o."packId" and p.tenant = ${this.tenant}`.execute(this.ledger.db);
      found.push(rows);
      if (digests.length > LOOKUP_BATCH) await ownTurn();
    }
    return found.flat();
  }

  reserve(size: number): Promise<string> {
    return this.ledger.write("pack.reserve", async (tx) => {
      const { db, now } = tx;
      await this.admit?.(tx, this.tenant, size);
      const id = newId("pk");
      await db
        .insertInto("packs")
        .values({ id, tenant: this.tenant, state: "pending", size, createdAt: now })
        .execute();
      return id;
    });
  }

  publish(packId: string, blocks: readonly PlacedBlock[]): Promise<void> {
    return this.ledger.write("pack.publish", async (tx) => {
      const { numUpdatedRows } = await tx.db
        .updateTable("packs")
        .set({ state: "live" })
        .where("id", "=", packId)
        .where("state", "=", "pending")
        .executeTakeFirstOrThrow();
      if (numUpdatedRows === 0n) throw collected();
      await insertObjects(tx, this.tenant, packId, blocks);
    });
  }

  markDamaged(packId: string, digests?: readonly Digest[]): Promise<void> {
    return this.ledger.write("pack.damaged", async ({ db, dialect }) => {
      let update = db.updateTable("objects").set({ damaged: 1 }).where("packId", "=", packId);
      if (digests) update = update.where("digest", "in", dialect.among(digests));
      await update.execute();
    });
  }

  async damaged(): Promise<Set<Digest>> {
    const { rows } = await sql<{ digest: Digest }>`
      select digest from objects bad where tenant = ${this.tenant} and damaged = 1 and not exists (
        select 1 from objects good join packs p on p.id = good."packId"
        where good.digest = bad.digest and good.damaged = 0 and p.tenant = bad.tenant and p.state = 'live'
      )`.execute(this.ledger.db);
    return new Set(rows.map((row) => row.digest));
  }
}

export async function insertObjects(
  tx: Tx,
  tenant: string,
  packId: string,
  blocks: readonly PlacedBlock[],
): Promise<void> {
  const rows = blocks.flatMap(({ objects, position, bytes, codec, rawLength }) =>
    objects.map(([digest, offset, size]) => [digest, position, bytes.length, codec, rawLength, offset, size]),
  );
  // In the table's own order, each of its pages is visited once.
  rows.sort((a, b) => ((a[0] as Digest) < (b[0] as Digest) ? -1 : 1));
  for (const group of inGroups(rows, ROWS_AT_ONCE)) {
    await sql`
      insert into objects (tenant, "packId", digest, position, length, codec, "rawLength", "offset", size, damaged)
      select ${tenant}, ${packId}, value ->> 0, cast(value ->> 1 as integer), cast(value ->> 2 as integer), value ->> 3,
        cast(value ->> 4 as integer), cast(value ->> 5 as integer), cast(value ->> 6 as integer), 0
      from ${tx.dialect.tuples(group)} where true on conflict do nothing`.execute(tx.db);
    if (rows.length > ROWS_AT_ONCE) await ownTurn();
  }
}

/**
 * Claims packs for a commit, which takes them out of any collection in progress. Throws `pack_collected` if one is
 * condemned already. Returns the size of those that no commit had claimed before.
 */
export async function stampPacks(tx: Tx, packIds: ReadonlySet<string>): Promise<number> {
  if (packIds.size === 0) return 0;
  const wanted = tx.dialect.among([...packIds]);
  const packs = await tx.dialect
    .locked(tx.db.selectFrom("packs").select(["state", "size", "usedAt"]).where("id", "in", wanted).orderBy("id"))
    .execute();
  if (packs.filter((pack) => pack.state === "live").length < packIds.size) throw collected();
  await tx.db.updateTable("packs").set({ usedAt: tx.now, suspect: null }).where("id", "in", wanted).execute();
  return packs.reduce((sum, pack) => sum + (pack.usedAt === null ? pack.size : 0), 0);
}

function collected(): HandoffError {
  return new HandoffError("pack_collected", "a collection removed content before it was committed");
}
