import { mapAhead } from "../../../common/concurrency.js";
import { type Digest, sha256 } from "../../../exporters/format/digest.js";
import { MIB } from "../../../exporters/format/limits.js";
import type { Context } from "../../app/context.js";
import type { Tx } from "../../ledger/ledger.js";
import {
  decodeRecord,
  JOURNAL_PREFIX,
  type JournalRecord,
  NO_WORKSPACE,
  recordKey,
  seqOfKey,
} from "../../ledger/records.js";
import { RECORD_READS_AT_ONCE } from "../bounds.js";
import { addPendingWork } from "../pending-work.js";
import { applyFact, type Complaints } from "./facts.js";
import { rewind } from "./rewind.js";

const RECORDS_PER_WRITE = 64;
const BYTES_PER_WRITE = 8 * MIB;
/** Bounds the numbers remembered for one gap, since a stray key can claim any number. */
const LONGEST_GAP = 1_000_000;

interface Read {
  record: JournalRecord;
  digest: Digest;
}

/** What one reading of the store's journal found. */
export interface Replayed {
  records: number;
  /** The highest number in the store, readable or not. */
  newest: number;
  /** Numbers without a readable record, and without a later record that says why. */
  damaged: number[];
  missing: number[];
}

/**
 * Applies, in order, every record that the ledger lacks. A record's facts and its journal row are written together, so
 * a replay can stop anywhere. The ledger is frozen at the first such record: one that lacks none is not disturbed.
 */
export async function replay(context: Context, complaints: Complaints): Promise<Replayed> {
  for (;;) {
    const pass = new Pass(context, complaints);
    const replayed = await pass.run();
    if (pass.diverged.size === 0) return replayed;
    for (const [workspaceId, { record, digest }] of pass.diverged) {
      await context.ledger.write("rebuild.rewind", async (tx) => {
        await tx.dialect.exclusive(tx.db, "rebuild");
        const row = await tx.db.selectFrom("journal").select("digest").where("seq", "=", record.seq).executeTakeFirst();
        // Another rebuild has done it.
        if (row?.digest !== digest) await rewind(tx, workspaceId);
      });
      const text = `the ledger and the store had different histories of ${workspaceId}; the store's stands`;
      complaints.set(`${workspaceId} diverged`, { workspaceId, text });
    }
  }
}

class Pass {
  /** Workspaces whose records wait for a rewind, each with the first of them. */
  readonly diverged = new Map<string, Read>();

  constructor(
    private readonly context: Context,
    private readonly complaints: Complaints,
  ) {}

  async run(): Promise<Replayed> {
    const { store } = this.context;
    const unread = new Map<number, "damaged" | "missing">();
    let [records, newest, batchBytes] = [0, 0, 0];
    let batch: Read[] = [];
    const readings = mapAhead(store.list(JOURNAL_PREFIX), RECORD_READS_AT_ONCE, async ({ key }) => {
      const seq = seqOfKey(key) ?? 0;
      return { seq, bytes: seq > 0 && key === recordKey(seq) ? await store.read(key) : undefined };
    });
    for await (const { seq, bytes } of readings) {
      if (!bytes) continue;
      const record = decodeRecord(bytes);
      for (let skipped = Math.max(newest + 1, seq - LONGEST_GAP); skipped < seq; skipped++)
        unread.set(skipped, "missing");
      newest = seq;
      if (record?.seq !== seq) {
        unread.set(seq, "damaged");
        continue;
      }
      for (const fact of record.facts) if (fact.type === "void") for (const gone of fact.records) unread.delete(gone);
      records++;
      batch.push({ record, digest: sha256(bytes) });
      batchBytes += bytes.length;
      if (batch.length < RECORDS_PER_WRITE && batchBytes < BYTES_PER_WRITE) continue;
      await this.#write(batch);
      [batch, batchBytes] = [[], 0];
    }
    await this.#write(batch);
    const numbers = (kind: string): number[] => [...unread].flatMap(([seq, why]) => (why === kind ? seq : []));
    return { records, newest, damaged: numbers("damaged"), missing: numbers("missing") };
  }

  async #write(batch: Read[]): Promise<void> {
    if (batch.length === 0) return;
    await this.context.ledger.write("rebuild.replay", async (tx) => {
      await tx.dialect.exclusive(tx.db, "rebuild");
      for (const read of batch) await this.#apply(tx, read);
    });
    await new Promise(setImmediate);
  }

  async #apply(tx: Tx, read: Read): Promise<void> {
    const { db } = tx;
    const { digest } = read;
    const { seq, workspaceId, facts } = read.record;
    const known = await db.selectFrom("journal").selectAll().where("seq", "=", seq).executeTakeFirst();
    if (known?.digest === digest) {
      if (known.body !== null) await db.updateTable("journal").set({ body: null }).where("seq", "=", seq).execute();
      return;
    }
    if (known?.erasedAt && known.workspaceId === workspaceId) return;
    const deleted = await db.selectFrom("tombstones").select("id").where("id", "=", workspaceId).executeTakeFirst();
    if (known || !deleted) await db.updateTable("sequence").set({ frozen: 1 }).where("frozen", "=", 0).execute();
    if (known) {
      // The store used this number for something else. Ours steps aside, to be told again under a new one.
      await db.deleteFrom("journal").where("seq", "=", -seq).execute();
      await db.updateTable("journal").set({ seq: -seq }).where("seq", "=", seq).execute();
      await addPendingWork(db, "rejournal", known.workspaceId);
    }
    if (!deleted && (await this.#hasDiverged(tx, read))) return;
    if (!deleted) for (const fact of facts) await applyFact(tx, fact, this.complaints);
    const erasure = deleted && { digest: "", erasedAt: tx.now };
    await db
      .insertInto("journal")
      .values({ seq, workspaceId, digest, ...erasure })
      .execute();
  }

  /** A workspace's records reach the store in order. So if ours are not all before this one, they are another history. */
  async #hasDiverged({ db }: Tx, read: Read): Promise<boolean> {
    const { workspaceId, seq } = read.record;
    if (workspaceId === NO_WORKSPACE) return false;
    if (this.diverged.has(workspaceId)) return true;
    const ours = db.selectFrom("journal").select("seq").where("workspaceId", "=", workspaceId).limit(1);
    const other =
      (await ours.where("body", "is not", null).executeTakeFirst()) ??
      (await ours.where("seq", ">", seq).executeTakeFirst());
    if (other) this.diverged.set(workspaceId, read);
    return other !== undefined;
  }
}
