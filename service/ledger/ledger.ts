import type { Compilable } from "kysely";
import { inGroups } from "../../common/concurrency.js";
import { sha256 } from "../../exporters/format/digest.js";
import type { EventContent } from "../api/events.js";
import type { Wakeup } from "../queue/queue.js";
import { Changes } from "./changes.js";
import type { Database, Db } from "./database.js";
import { encodeRecord, type Fact, STORE_FORMAT, storeAhead } from "./records.js";
import type { EventRow } from "./tables.js";
import { addingUsage, type Used } from "./usage.js";

/** Only a whole workspace that is journalled again has more, and its facts need not arrive together. */
const FACTS_PER_RECORD = 256;

/** Wraps every ledger write, by name. */
export type AroundWrite = <T>(name: string, write: () => Promise<T>) => Promise<T>;

/** One transaction. Lock in this order: workspace, operation, sandbox, packs. */
export class Tx {
  readonly events: Omit<EventRow, "seq" | "at">[] = [];
  readonly facts = new Map<string, Fact[]>();
  readonly wakeups: Wakeup[] = [];
  /** Added last, so that a tenant's transactions do not wait for each other's row any longer than they must. */
  readonly usage: Used[] = [];
  /** Ids whose waiters in this process should read the ledger again. */
  readonly topics = new Set<string>();

  constructor(
    readonly db: Db,
    readonly dialect: Database["dialect"],
    readonly now: number,
  ) {}

  /** Adds to the feed. */
  emit(event: Omit<EventRow, "seq" | "at" | "type" | "data"> & EventContent): void {
    this.events.push(event);
  }

  /** Adds to this transaction's journal record for a workspace. */
  record(workspaceId: string, fact: Fact): void {
    const facts = this.facts.get(workspaceId) ?? [];
    facts.push(fact);
    this.facts.set(workspaceId, facts);
  }

  /** Announced after the commit. */
  wake(wakeup: Wakeup): void {
    this.wakeups.push(wakeup);
  }
}

/** The one arbiter. State, its events and its journal records commit together or not at all. */
export class Ledger {
  /** For reading. Never use it inside `write`: SQLite has one connection. */
  readonly db: Db;
  readonly dialect: Database["dialect"];
  readonly changes: Changes;
  /** Set once there is a queue. It must not throw. */
  announce: (wakeup: Wakeup) => void = () => {};
  /** Sees the events that this process commits. It must not throw. */
  observe: (events: Tx["events"]) => void = () => {};
  readonly #database: Database;
  readonly #now: () => number;
  readonly #around: AroundWrite;

  constructor(database: Database, now: () => number, around: AroundWrite = (_name, write) => write()) {
    this.db = database.db;
    this.dialect = database.dialect;
    this.changes = new Changes(database);
    this.#database = database;
    this.#now = now;
    this.#around = around;
  }

  /** `work` may be run again after a deadlock, so it must touch nothing but `tx`. */
  write<T>(name: string, work: (tx: Tx) => Promise<T>): Promise<T> {
    return this.#around(name, async () => {
      const { tx, result } = await this.#database.transaction(async (db, atCommit) => {
        const tx = new Tx(db, this.dialect, this.#now());
        const result = await work(tx);
        atCommit(await addingRecords(tx));
        for (const used of tx.usage) atCommit(addingUsage(db, used));
        // Last, because readers of the feed wait from here until the commit.
        atCommit(addingEvents(tx));
        return { tx, result };
      });
      for (const wakeup of tx.wakeups) this.announce(wakeup);
      this.observe(tx.events);
      this.changes.notify(tx.events, tx.topics);
      return result;
    });
  }

  async close(): Promise<void> {
    this.changes.close();
    await this.db.destroy();
  }
}

async function addingRecords({ db, facts, now }: Tx): Promise<Compilable[]> {
  if (facts.size === 0) return [];
  const records = [...facts].flatMap(([workspaceId, all]) =>
    [...inGroups(all, FACTS_PER_RECORD)].map((told) => ({ workspaceId, told })),
  );
  const last = await db
    .updateTable("sequence")
    .set((row) => ({ journal: row("journal", "+", records.length) }))
    .returningAll()
    .executeTakeFirstOrThrow();
  // A ledger that is behind its store would give new records numbers that are taken.
  if (last.frozen) throw storeAhead();
  return records.map(({ workspaceId, told }, index) => {
    const seq = last.journal - records.length + index + 1;
    const body = encodeRecord({ format: STORE_FORMAT, seq, at: now, workspaceId, facts: told });
    return db.insertInto("journal").values({ seq, workspaceId, digest: sha256(body), body });
  });
}

function addingEvents({ db, dialect, events, now }: Tx): Compilable[] {
  if (events.length === 0) return [];
  const { first, numberOf } = dialect.feed.numbering(events.length);
  const inserts = events.map((event, at) => db.insertInto("events").values({ ...event, seq: numberOf(at), at: now }));
  return [{ compile: () => first.compile(db) }, ...inserts];
}
