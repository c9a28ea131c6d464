import { sql } from "kysely";
import { ownTurn } from "../../common/concurrency.js";
import { hasCode } from "../../common/errors.js";
import { packKey } from "../../exporters/catalog.js";
import type { Content } from "../../exporters/content.js";
import type { Digest } from "../../exporters/format/digest.js";
import { MIB } from "../../exporters/format/limits.js";
import { type Block, PackBuilder, type PlacedBlock, parsePack } from "../../exporters/format/pack.js";
import { intactObjects } from "../../exporters/pack-reading.js";
import type { Store } from "../../exporters/stores/store.js";
import { ROWS_AT_ONCE } from "../ledger/catalog.js";
import type { Ledger, Tx } from "../ledger/ledger.js";
import { NO_WORKSPACE } from "../ledger/records.js";
import type { ObjectRow, PackRow } from "../ledger/tables.js";

/** An object takes about 80 bytes of its pack's index, so this bounds the rows of one query too. */
const LISTED_BYTES_AT_ONCE = MIB / 2;
const PACK_KEY = /^packs\/([^/]+)\/[0-9a-f]{2}\/(pk_[0-9a-f]{25})$/;

export type Listed = Pick<ObjectRow, "digest" | "size" | "damaged">;
export type StoredPack = Pick<PackRow, "id" | "tenant" | "size"> & { key: string };

/** Oldest first. */
export function packsOf({ db }: Ledger, tenant: string): Promise<PackRow[]> {
  return db.selectFrom("packs").selectAll().where("tenant", "=", tenant).orderBy("id").execute();
}

/** Each pack with its objects, in the order given, a bounded number at a time. */
export async function* withObjects<Pack extends Pick<PackRow, "id" | "size">>(
  { db, dialect }: Ledger,
  packs: readonly Pack[],
): AsyncGenerator<[Pack, Listed[]]> {
  for (let next = 0; next < packs.length; ) {
    const group = new Map<string, [Pack, Listed[]]>();
    for (let bytes = 0; bytes < LISTED_BYTES_AT_ONCE && next < packs.length; next++) {
      const pack = packs[next] as Pack;
      group.set(pack.id, [pack, []]);
      bytes += pack.size;
    }
    const rows = await db
      .selectFrom("objects")
      .select(["packId", "digest", "size", "damaged"])
      .where("packId", "in", dialect.among([...group.keys()]))
      .orderBy("position")
      .orderBy("offset")
      .execute();
    for (const row of rows) group.get(row.packId)?.[1].push(row);
    await ownTurn();
    yield* group.values();
    await ownTurn();
  }
}

/** The packs that the store has, whatever the ledger knows. Keys that Handoff did not make are left out. */
export async function* storedPacks(store: Store): AsyncGenerator<StoredPack> {
  for await (const { key, size } of store.list("packs/")) {
    const [, tenant, id] = PACK_KEY.exec(key) ?? [];
    if (tenant && id && key === packKey(tenant, id)) yield { id, tenant, size, key };
  }
}

export async function forgetPacks({ db, dialect }: Tx, ids: string[]): Promise<void> {
  await db.deleteFrom("packs").where("id", "in", dialect.among(ids)).execute();
  const objects = db.selectFrom("objects").select(["digest", "packId"]).where("packId", "in", dialect.among(ids));
  const some = db.deleteFrom("objects").where(sql`(digest, "packId")`, "in", objects.limit(ROWS_AT_ONCE));
  while ((await some.executeTakeFirstOrThrow()).numDeletedRows > 0n) await ownTurn();
}

/** Undefined if the pack's index is damaged. */
export function blocksOf(pack: Buffer): PlacedBlock[] | undefined {
  try {
    return parsePack(pack);
  } catch (error) {
    if (hasCode(error, "content_corrupt")) return undefined;
    throw error;
  }
}

export async function intactDigests(blocks: Block[]): Promise<Set<Digest>> {
  const intact = new Set<Digest>();
  for (const block of blocks) {
    await ownTurn();
    for (const [digest] of await intactObjects(block)) intact.add(digest);
  }
  return intact;
}

/** Writes objects to new packs. Each is read back and hashed before the ledger knows it. */
export class Repacker {
  readonly written: string[] = [];
  bytesWritten = 0;
  #builder = new PackBuilder();
  #inNodes = false;

  constructor(private readonly content: Content) {}

  async add(digest: Digest, bytes: Buffer, isNode: boolean): Promise<void> {
    if (isNode !== this.#inNodes) this.#builder.endBlock();
    this.#inNodes = isNode;
    this.#builder.add(digest, bytes);
    if (this.#builder.full) await this.flush();
  }

  async flush(): Promise<void> {
    if (this.#builder.empty) return;
    await ownTurn();
    const pack = await this.#builder.finish();
    this.#builder = new PackBuilder();
    this.written.push((await this.content.acceptPack(pack)).packId);
    this.bytesWritten += pack.length;
  }

  /** Counts the new packs as committed, and makes every older backup of the ledger ask for a rebuild. */
  async commit(tx: Tx): Promise<void> {
    await tx.db
      .updateTable("packs")
      .set({ usedAt: tx.now })
      .where("id", "in", tx.dialect.among(this.written))
      .execute();
    tx.record(NO_WORKSPACE, { type: "repacked" });
  }
}
