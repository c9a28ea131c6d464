import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "kysely";
import type { Feed } from "./database.js";

/** Tells these locks from any others. The rest of a lock's two keys is a number of up to 55 bits. */
const TAG = 0x48;
/** A writer holds its lock only while it commits, so a reader seldom waits for more than one sync. */
const PATIENCE_MS = 1000;
const LOOK_AGAIN_MS = 2;

/**
 * Writers draw numbers from a sequence and wait for nobody, so they may commit out of order. Each first takes a shared
 * lock that is named after a number below its own, and readers stop at the lowest such lock. The column
 * `sequence.event` is the base that the drawn numbers are added to.
 */
export const postgresFeed: Feed = {
  numbering: () => ({
    first: sql`
      select pg_advisory_xact_lock_shared((${sql.lit(TAG << 24)} + (below >> 31))::int, (below & 2147483647)::int)
      from (select event + last_value - (not is_called)::int as below from sequence, event_numbers) drawn`,
    numberOf: () => sql`(select event from sequence) + nextval('event_numbers')`,
  }),

  async lead(db) {
    const drawn = sql<{ lead: number }>`select last_value - (not is_called)::int as lead from event_numbers`;
    return (await drawn.execute(db)).rows[0]?.lead ?? 0;
  },

  async end(db) {
    // The snapshot is older than the look at the locks, so a writer that is in neither draws above `newest`.
    const look = sql<{ newest: number; unsettled: number | null }>`
      select greatest((select max(seq) from events), (select event from sequence)) as newest, (
        select min(((classid::bigint & 16777215) << 31) + objid::bigint) from pg_locks
        where locktype = 'advisory' and objsubid = 2 and classid::bigint >> 24 = ${sql.lit(TAG)}
          and database = (select oid from pg_database where datname = current_database())) as unsettled`;
    let wanted: number | undefined;
    // It waits for earlier writers, so that a caller finds the events of what it has already seen happen.
    for (const deadline = performance.now() + PATIENCE_MS; ; await sleep(LOOK_AGAIN_MS)) {
      const { newest = 0, unsettled } = (await look.execute(db)).rows[0] ?? {};
      const end = Math.min(newest, unsettled ?? newest);
      wanted ??= newest;
      if (end >= wanted || performance.now() > deadline) return end;
    }
  },
};
