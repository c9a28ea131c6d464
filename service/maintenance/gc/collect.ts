import { eachAhead, inGroups } from "../../../common/concurrency.js";
import { hasCode } from "../../../common/errors.js";
import { packKey } from "../../../exporters/catalog.js";
import { Content } from "../../../exporters/content.js";
import type { GcReport } from "../../api/resources.js";
import type { Context } from "../../app/context.js";
import { roomForPacks } from "../../app/disk.js";
import { LedgerCatalog } from "../../ledger/catalog.js";
import { newId } from "../../ledger/ids.js";
import type { Tx } from "../../ledger/ledger.js";
import { NO_WORKSPACE } from "../../ledger/records.js";
import type { PackRow } from "../../ledger/tables.js";
import { DELETES_AT_ONCE } from "../bounds.js";
import { forgetPacks, packsOf } from "../packs.js";
import { addPendingWork } from "../pending-work.js";
import { Compaction } from "./compact.js";
import { fitting, surveyPacks, type Usage, worthRewriting } from "./pack-plan.js";
import { type Reach, reach } from "./reach.js";
import type { Pruning } from "./retention.js";
import { readRoots } from "./roots.js";

/** A full pack has thousands of rows, and deleting them holds up other writers. */
const FORGOTTEN_OBJECTS_AT_ONCE = 2048;
const FORGOTTEN_PACKS_AT_ONCE = 256;

export interface Run {
  graceMs: number;
  /** The only room on a disk is its reserve. */
  isFull: boolean;
  /** What a dry run would have pruned. */
  pretended: Pruning[];
  report: GcReport;
}

export interface Collected {
  /** The ledger knows an undamaged copy of everything that is needed. */
  whole: boolean;
  /** Every live pack holds only what is needed. */
  purged: boolean;
}

interface Rewritten {
  /** The packs that were condemned. */
  replaced: Usage[];
  /** How many were kept because something in them could not be read. */
  unread: number;
}

class UnchangingCatalog extends LedgerCatalog {
  override async markDamaged(): Promise<void> {}
}

/**
 * One collection of one tenant's packs. It marks them all as suspect, and only then looks at what is needed. A commit
 * clears the mark of each pack that it relies on and a later collection replaces every mark, so a pack that still has
 * ours is needed by nothing that we did not see.
 */
export class Collection {
  readonly #id = newId("gc");
  readonly #content: Content;
  readonly #dryRun: boolean;

  constructor(
    private readonly context: Context,
    private readonly tenant: string,
    private readonly run: Run,
  ) {
    this.#dryRun = run.report.dryRun;
    const Catalog = this.#dryRun ? UnchangingCatalog : LedgerCatalog;
    this.#content = new Content(context.store, new Catalog(context.ledger, tenant));
  }

  async collect(purge: boolean): Promise<Collected> {
    const { ledger, journal } = this.context;
    const { tenant } = this;
    const { graceMs, pretended, report } = this.run;
    // Taken first, so that however long this runs, nothing that arrives meanwhile looks old.
    const cutoff = this.context.now() - graceMs;
    await this.#write("gc.mark", async ({ db }) => {
      const live = db.updateTable("packs").where("tenant", "=", tenant).where("state", "=", "live");
      await live.set({ suspect: this.#id }).execute();
    });
    const rows = await packsOf(ledger, tenant);
    const roots = await readRoots(ledger, tenant, pretended);
    // Whatever let a tree go must be in the store before its bytes leave it.
    if (!this.#dryRun) await journal.flushAll();
    const found = await reach(this.#content, roots);
    if (found.unreadable.size > 0) {
      const what = `${found.unreadable.size} of its folder records cannot be read`;
      report.problems.push(`nothing of tenant ${tenant} was collected, because ${what}; run \`handoff scrub\``);
      return { whole: false, purged: false };
    }

    // A tenant whose workspaces are all deleted has no download worth waiting for.
    const waitMs = purge && roots.whole.size === 0 ? 0 : graceMs;
    const { packs, lost } = await surveyPacks(ledger, rows, found);
    const isArriving = (pack: PackRow): boolean => pack.usedAt === null && pack.createdAt > cutoff;
    const isOurs = (pack: PackRow): boolean => this.#dryRun || pack.suspect === this.#id;
    const live = packs.filter((pack) => pack.state === "live" && isOurs(pack) && !isArriving(pack));
    const condemned = packs.filter(({ state }) => state === "condemned");
    const isNeeded = ({ keptObjects, lastHope }: Usage): boolean => keptObjects > 0 || lastHope;
    await this.#reprieve(condemned.filter(isNeeded));
    const waiting = condemned.filter((pack) => !isNeeded(pack));

    // Space is freed before compaction asks for any.
    const unneeded = live.filter(({ neededObjects }) => neededObjects === 0);
    const dead = await this.#condemn(unneeded);
    const stale = packs.filter((pack) => pack.state === "pending" && !isArriving(pack));
    await this.#delete([...waiting, ...dead, ...stale], waitMs);
    const useful = live.filter(({ neededObjects }) => neededObjects > 0);
    const { replaced, unread } = await this.#rewrite(worthRewriting(useful, purge), found, waitMs);

    if (lost + unread > 0) {
      report.problems.push(`tenant ${tenant} has damaged content, so some packs were kept; run \`handoff scrub\``);
    }
    const gone = new Set([...dead, ...replaced, ...waiting].map(({ id }) => id));
    const purged = packs.every(({ id, objects, neededObjects }) => gone.has(id) || neededObjects === objects);
    return { whole: lost + unread === 0, purged };
  }

  /** A dry run skips it. Collections of one tenant take turns, which makes a new mark replace the old one at once. */
  async #write<T>(name: string, work: (tx: Tx) => Promise<T>): Promise<T | undefined> {
    if (this.#dryRun) return undefined;
    return this.context.ledger.write(name, async (tx) => {
      await tx.dialect.exclusive(tx.db, `collect ${this.tenant}`);
      return work(tx);
    });
  }

  /** For packs that have become the best copy of something since they were condemned. */
  async #reprieve(packs: Usage[]): Promise<void> {
    if (packs.length === 0) return;
    await this.#write("gc.reprieve", ({ db, dialect }) =>
      db
        .updateTable("packs")
        .set({ state: "live", condemnedAt: null, suspect: null })
        .where("id", "in", dialect.among(packs.map(({ id }) => id)))
        .where("state", "=", "condemned")
        .execute(),
    );
  }

  /** Returns those that no commit and no other collection has claimed since the mark. */
  async #condemn(packs: Usage[], alongside?: (tx: Tx) => Promise<void>): Promise<Usage[]> {
    if (packs.length === 0 && !alongside) return [];
    const condemnedAt = this.context.now();
    const changed = await this.#write("gc.condemn", async (tx) => {
      await alongside?.(tx);
      return tx.db
        .updateTable("packs")
        .set({ state: "condemned", condemnedAt, suspect: null })
        .where("id", "in", tx.dialect.among(packs.map(({ id }) => id)))
        .where((row) => row.and({ state: "live", suspect: this.#id }))
        .returning("id")
        .execute();
    });
    const ids = new Set((changed ?? packs).map(({ id }) => id));
    this.run.report.packsCondemned += ids.size;
    return packs.filter(({ id }) => ids.has(id)).map((pack) => ({ ...pack, state: "condemned", condemnedAt }));
  }

  /** Compacts as many packs at a time as there is room to copy, so that each round makes room for the next. */
  async #rewrite(packs: Usage[], found: Reach, waitMs: number): Promise<Rewritten> {
    const { isFull, report } = this.run;
    const all: Rewritten = { replaced: [], unread: 0 };
    // Copies must not take up the reserve for as long as the old packs wait.
    const room = (): number => (isFull && waitMs > 0 ? 0 : roomForPacks(this.context.settings));
    let left = packs;
    while (left.length > 0) {
      const round = new Set(fitting(left, room()));
      if (round.size === 0 || (waitMs > 0 && round.size < left.length)) break;
      const done = await this.#compact([...round], found).catch((error: unknown) => {
        if (!hasCode(error, "disk_full")) throw error;
      });
      if (!done) break;
      await this.#delete(done.replaced, waitMs);
      all.replaced = all.replaced.concat(done.replaced);
      all.unread += done.unread;
      left = left.filter((pack) => !round.has(pack));
    }
    if (left.length > 0) {
      const way = waitMs > 0 ? "`handoff gc --grace 0` needs less" : "free some space, and run `handoff gc` again";
      report.problems.push(`there was no room to compact ${left.length} packs of tenant ${this.tenant}; ${way}`);
    }
    return all;
  }

  async #compact(packs: Usage[], found: Reach): Promise<Rewritten> {
    const { report } = this.run;
    const compaction = new Compaction(this.context.ledger, this.#content, found, packs);
    if (!this.#dryRun) await compaction.run();
    const emptied = packs.filter(({ id }) => compaction.emptied.has(id));
    const replaced = await this.#condemn(emptied, async (tx) => {
      await compaction.repacker.commit(tx);
      const old = tx.db.selectFrom("packs").where("id", "in", tx.dialect.among(packs.map(({ id }) => id)));
      const untouched = old.where((row) => row.or([row("suspect", "=", this.#id), row("suspect", "is", null)]));
      const ours = await untouched.select("id").where("state", "=", "live").execute();
      // A collection that overtook this one may have purged content that the new packs bring back.
      if (ours.length < packs.length) await addPendingWork(tx.db, "purge", this.tenant);
    });
    report.packsCompacted += replaced.length;

    const estimate = Math.round(packs.reduce((sum, pack) => sum + (pack.size * pack.keptBytes) / pack.bytes, 0));
    const written = this.#dryRun ? estimate : compaction.repacker.bytesWritten;
    if (this.run.graceMs === 0) report.bytesFreed -= written;
    return { replaced, unread: packs.length - emptied.length };
  }

  /** Rows go first: bytes without a row are found by the next collection, and can mislead nothing meanwhile. */
  async #delete(packs: Usage[], graceMs: number): Promise<void> {
    const { report } = this.run;
    const cutoff = this.context.now() - graceMs;
    const due = packs.filter(({ condemnedAt }) => (condemnedAt ?? 0) <= cutoff);
    report.bytesAwaitingGrace += sizeOf(packs) - sizeOf(due);
    // An older backup of the ledger has to learn that content has moved before its old place is gone.
    if (!this.#dryRun) await this.context.journal.flush(NO_WORKSPACE);
    for (const group of inBoundedGroups(due)) {
      const forgotten = await this.#write("gc.forget", async (tx) => {
        const query = tx.db
          .selectFrom("packs")
          .select(["id", "size"])
          .where("id", "in", tx.dialect.among(group.map(({ id }) => id)))
          .where((row) => row.or([row("state", "=", "pending"), row("condemnedAt", "<=", Math.floor(cutoff))]));
        const rows = await tx.dialect.locked(query).execute();
        await forgetPacks(
          tx,
          rows.map(({ id }) => id),
        );
        return rows;
      });
      const { store } = this.context;
      await eachAhead(forgotten ?? [], DELETES_AT_ONCE, ({ id }) => store.delete(packKey(this.tenant, id)));
      report.packsDeleted += (forgotten ?? group).length;
      report.bytesFreed += sizeOf(forgotten ?? group);
    }
  }
}

function sizeOf(packs: { size: number }[]): number {
  return packs.reduce((sum, { size }) => sum + size, 0);
}

function* inBoundedGroups(packs: Usage[]): Generator<Usage[]> {
  for (const group of inGroups(packs, FORGOTTEN_PACKS_AT_ONCE)) {
    const most = Math.max(...group.map(({ objects }) => objects), 1);
    yield* inGroups(group, Math.ceil(FORGOTTEN_OBJECTS_AT_ONCE / most));
  }
}
