import { sql } from "kysely";
import { eachAhead } from "../../common/concurrency.js";
import { HandoffError, hasCode } from "../../common/errors.js";
import type { Store } from "../../exporters/stores/store.js";
import { assertOwnStore } from "./installation.js";
import type { Ledger } from "./ledger.js";
import { decodeRecord, JOURNAL_PREFIX, NO_WORKSPACE, recordKey, seqOfKey, storeAhead } from "./records.js";

const RECORDS_AT_ONCE = 64;
const WORKSPACES_AT_ONCE = 8;

/** Carries records from the ledger to the store, and notices when the store knows more than the ledger. */
export class Journal {
  #ownsStore = false;

  constructor(
    private readonly ledger: Ledger,
    private readonly store: Store,
    private readonly installation: string,
  ) {}

  /** Resolves once every record of the workspace so far has been written, in order, and read back. */
  async flush(workspaceId: string): Promise<void> {
    for (let more = true; more; ) {
      const rows = await this.ledger.db
        .selectFrom("journal")
        .select(["seq", "body", "removals"])
        .where("workspaceId", "=", workspaceId)
        .where("body", "is not", null)
        .$narrowType<{ body: string }>()
        .orderBy("seq")
        .limit(RECORDS_AT_ONCE)
        .execute();
      if (rows.length === 0) return;
      // A number may be free in the store and its record still contradict the history there.
      if (await this.isFrozen()) throw storeAhead();
      if (!this.#ownsStore) await this.#assertOwnStore();
      for (const { seq, body } of rows) await this.#send(seq, body);
      const deleted = await this.ledger.write("journal.sent", async ({ db }) => {
        more = rows.length === RECORDS_AT_ONCE;
        for (const { seq, removals } of rows) {
          const update = db.updateTable("journal").set({ body: null }).where("seq", "=", seq);
          const { numUpdatedRows } = await update.where("removals", "=", removals).executeTakeFirstOrThrow();
          if (numUpdatedRows === 0n) more = true;
        }
        return db.selectFrom("tombstones").select("id").where("id", "=", workspaceId).executeTakeFirst();
      });
      if (deleted) {
        // The workspace was deleted while these were on their way, so the deletion may have missed them.
        await this.flush(NO_WORKSPACE);
        for (const { seq } of rows) await this.store.delete(recordKey(seq));
      }
    }
  }

  /** For changes that need not wait out a store's outage: upkeep sends what this could not. */
  async tryFlush(workspaceId: string): Promise<void> {
    await this.flush(workspaceId).catch(() => {});
  }

  async flushAll(): Promise<void> {
    const unsent = await this.ledger.db
      .selectFrom("journal")
      .select("workspaceId")
      .distinct()
      .where("body", "is not", null)
      .execute();
    await eachAhead(unsent, WORKSPACES_AT_ONCE, ({ workspaceId }) => this.flush(workspaceId));
  }

  async isFrozen(): Promise<boolean> {
    return (await this.#sequence()).frozen === 1;
  }

  /** Throws `store_ahead`, and freezes the ledger until `rebuild`, if the store has a record that it lacks. */
  async assertCurrent(): Promise<void> {
    const { journal, frozen } = await this.#sequence();
    if (frozen) throw storeAhead();
    // Asked every time, because a volume that is unmounted leaves a folder that takes writes.
    const [, newest] = await Promise.all([this.#assertOwnStore(), this.#newestAfter(journal)]);
    // Other workers write meanwhile, but the ledger always numbers a record before the store has it.
    if (newest > 0 && newest > (await this.#sequence()).journal) await this.#freeze();
  }

  async #newestAfter(seq: number): Promise<number> {
    let newest = 0;
    for await (const { key } of this.store.list(JOURNAL_PREFIX, recordKey(seq))) {
      newest = seqOfKey(key) ?? newest;
      if (newest > seq + RECORDS_AT_ONCE) break;
    }
    return newest;
  }

  async #assertOwnStore(): Promise<void> {
    await assertOwnStore(this.store, this.installation).catch((error: unknown) => {
      this.#ownsStore = false;
      throw error;
    });
    this.#ownsStore = true;
  }

  #sequence(): Promise<{ journal: number; frozen: number }> {
    return this.ledger.db.selectFrom("sequence").select(["journal", "frozen"]).executeTakeFirstOrThrow();
  }

  async #freeze(): Promise<never> {
    await this.ledger.write("journal.freeze", ({ db }) => sql`update sequence set frozen = 1`.execute(db));
    throw storeAhead();
  }

  async #send(seq: number, body: string): Promise<void> {
    const key = recordKey(seq);
    const bytes = Buffer.from(body);
    await this.store.create(key, bytes).catch((error: unknown) => {
      if (!hasCode(error, "store_conflict")) throw error;
    });
    const stored = await this.store.read(key);
    if (stored?.equals(bytes)) return;
    if (stored && decodeRecord(stored)) await this.#freeze();
    if (stored && (await this.store.read(key))?.equals(stored)) await this.#removeDamaged(seq, body);
    throw new HandoffError("store_corrupt", `the store ${stored ? "damaged" : "dropped"} the record ${key}`);
  }

  /**
   * Lets the next attempt write the record again. A store cannot delete only if the bytes are still the damaged ones,
   * so this may remove what another sender has just repaired and marked as sent. That is why it is owed once more.
   */
  async #removeDamaged(seq: number, body: string): Promise<void> {
    try {
      await this.store.delete(recordKey(seq));
    } finally {
      await this.ledger.write("journal.unsent", ({ db }) =>
        db
          .updateTable("journal")
          .set({ body, removals: sql`removals + 1` })
          .where("seq", "=", seq)
          .where("erasedAt", "is", null)
          .execute(),
      );
    }
  }
}
