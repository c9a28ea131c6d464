import { eachAhead } from "../../../common/concurrency.js";
import { HandoffError } from "../../../common/errors.js";
import { packKey } from "../../../exporters/catalog.js";
import { Content } from "../../../exporters/content.js";
import { type Digest, sha256 } from "../../../exporters/format/digest.js";
import type { Store } from "../../../exporters/stores/store.js";
import type { Context } from "../../app/context.js";
import { LedgerCatalog } from "../../ledger/catalog.js";
import type { Ledger } from "../../ledger/ledger.js";
import { JOURNAL_PREFIX, recordKey, seqOfKey } from "../../ledger/records.js";
import type { JournalRow, PackRow } from "../../ledger/tables.js";
import { DELETES_AT_ONCE, PACKS_AT_ONCE, RECORD_READS_AT_ONCE } from "../bounds.js";
import { listTenants } from "../gc/roots.js";
import { blocksOf, intactDigests, storedPacks } from "../packs.js";
import { findLosses } from "../scrub/losses.js";

const RECORDS_AT_ONCE = 256;

/** Makes a store hold exactly these bytes under a key, and reads them back. */
export async function put(store: Store, key: string, bytes: Buffer): Promise<void> {
  if ((await store.size(key)) !== undefined) {
    if ((await store.read(key))?.equals(bytes)) return;
    await store.delete(key);
  }
  await store.create(key, bytes);
  if (!(await store.read(key))?.equals(bytes)) {
    throw new HandoffError("store_corrupt", `${store.location} did not give ${key} back as it was written`);
  }
}

/** Gives a store all that a snapshot of the ledger names. What it has already is checked, and not fetched again. */
export class StoreCopy {
  packsCopied = 0;
  bytesCopied = 0;
  /** What the source itself has lost, as of the last `fill`. */
  problems: string[] = [];
  readonly #verified = new Set<string>();
  #overtaken = false;

  constructor(
    private readonly source: Pick<Context, "ledger" | "store">,
    private readonly to: Store,
  ) {}

  /** False if `gc` or a deletion removed something since the snapshot, so that a newer one is needed. */
  async fill(snapshot: Ledger): Promise<boolean> {
    this.#overtaken = false;
    this.problems = [];
    const packs = await snapshot.db.selectFrom("packs").selectAll().where("state", "!=", "pending").execute();
    await eachAhead(packs, PACKS_AT_ONCE, (pack) => this.#copyPack(snapshot, pack));
    await eachAhead(recordsOf(snapshot), RECORD_READS_AT_ONCE, (record) => this.#copyRecord(record));
    if (this.#overtaken) return false;

    const content = (tenant: string): Content => new Content(this.to, new LedgerCatalog(snapshot, tenant));
    for (const tenant of await listTenants(snapshot)) {
      const losses = await findLosses({ ledger: snapshot, content }, tenant);
      if (losses) this.problems.push(`tenant ${tenant} has lost content; \`handoff scrub\` names it`);
    }
    return true;
  }

  async #copyPack({ db, dialect }: Ledger, { id, tenant, state }: PackRow): Promise<void> {
    const key = packKey(tenant, id);
    if (this.#verified.has(key)) return;
    const rows = await db.selectFrom("objects").select(["digest", "damaged"]).where("packId", "=", id).execute();
    const lostIn = async (bytes: Buffer | undefined): Promise<Digest[]> => {
      const blocks = bytes && blocksOf(bytes);
      const intact = await intactDigests(blocks ?? []);
      return rows.map(({ digest }) => digest).filter((digest) => !intact.has(digest));
    };
    let lost = await lostIn(await this.to.read(key));
    if (lost.length > 0) {
      const bytes = await this.source.store.read(key);
      const lostThere = await lostIn(bytes);
      // A pack that has rotted in the source must not replace a better copy.
      if (bytes && lostThere.length < lost.length) {
        await put(this.to, key, bytes);
        lost = lostThere;
        this.packsCopied++;
        this.bytesCopied += bytes.length;
      }
      // A collection removes the row before the bytes.
      const known = this.source.ledger.db.selectFrom("packs").select("id").where("id", "=", id);
      if (!bytes && state === "live" && !(await known.executeTakeFirst())) this.#overtaken = true;
    }
    if (lost.length === 0 && rows.every(({ damaged }) => !damaged)) return void this.#verified.add(key);
    const objects = db.updateTable("objects").where("packId", "=", id);
    await objects.set({ damaged: 0 }).execute();
    await objects.set({ damaged: 1 }).where("digest", "in", dialect.among(lost)).execute();
  }

  async #copyRecord({ seq, digest, body }: JournalRow): Promise<void> {
    const key = recordKey(seq);
    const isIntact = (bytes: Buffer | undefined): bytes is Buffer => bytes !== undefined && sha256(bytes) === digest;
    if (this.#verified.has(key)) return;
    if (!isIntact(await this.to.read(key))) {
      const bytes = body === null ? await this.source.store.read(key) : Buffer.from(body);
      if (!isIntact(bytes)) return this.#noteLostRecord(seq);
      await put(this.to, key, bytes);
      this.bytesCopied += bytes.length;
    }
    this.#verified.add(key);
  }

  async #noteLostRecord(seq: number): Promise<void> {
    const query = this.source.ledger.db.selectFrom("journal").select(["erasedAt", "body"]).where("seq", "=", seq);
    const now = await query.executeTakeFirst();
    if (!now || now.erasedAt !== null || now.body !== null) this.#overtaken = true;
    else this.problems.push(`${recordKey(seq)} is damaged or missing; run \`handoff scrub\``);
  }
}

async function* recordsOf({ db }: Ledger): AsyncGenerator<JournalRow> {
  const kept = db.selectFrom("journal").selectAll().where("erasedAt", "is", null).orderBy("seq");
  for (let after: number | undefined = 0; after !== undefined; ) {
    const rows: JournalRow[] = await kept.where("seq", ">", after).limit(RECORDS_AT_ONCE).execute();
    yield* rows;
    after = rows.at(-1)?.seq;
  }
}

/** The keys of the records and packs that a ledger has a use for. */
export async function keysOf(ledger: Ledger): Promise<Set<string>> {
  const packs = await ledger.db.selectFrom("packs").select(["id", "tenant"]).execute();
  const keys = new Set(packs.map(({ id, tenant }) => packKey(tenant, id)));
  for await (const { seq } of recordsOf(ledger)) keys.add(recordKey(seq));
  return keys;
}

/** The records and packs of a store that are not among `keys`. */
export async function* keysBeyond(store: Store, keys: Set<string>): AsyncGenerator<string> {
  for await (const { key } of store.list(JOURNAL_PREFIX)) if (seqOfKey(key) !== undefined && !keys.has(key)) yield key;
  for await (const { key } of storedPacks(store)) if (!keys.has(key)) yield key;
}

export async function deleteKeys(store: Store, keys: AsyncIterable<string>): Promise<void> {
  await eachAhead(keys, DELETES_AT_ONCE, (key) => store.delete(key));
}
