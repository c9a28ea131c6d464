import { sql } from "kysely";
import { describe, expect, onTestFinished, test } from "vitest";
import { hasServers, productionEnv } from "../../support/servers.js";
import { operator, startService } from "../../support/service.js";
import { gate } from "../operations/rig.js";

const eventAbout = (workspace: string) =>
  ({
    tenant: "default",
    workspaceId: null,
    workspace,
    operationId: null,
    type: "workspace.updated",
    data: {},
  }) as const;

describe.runIf(hasServers())("the feed on PostgreSQL", () => {
  test("a writer does not wait for an earlier one, and no reader passes the earlier one's event", async () => {
    const { service } = await startService({ env: await productionEnv(), worker: false });
    const { ledger } = service.context;
    const emit = (name: string) => ledger.write("test", async (tx) => tx.emit(eventAbout(name)));
    const read = async (cursor?: string) => {
      const { items, nextCursor } = await service.events(operator, { cursor });
      return [items.map(({ workspace }) => workspace), nextCursor] as const;
    };
    await emit("first");
    const point = gate();
    onTestFinished(point.open);
    const slow = ledger.write("test", async ({ db, dialect, now }) => {
      // The same statements as for `emit`, but with a pause before the commit.
      const { first, numberOf } = dialect.feed.numbering(1);
      await first.execute(db);
      await db
        .insertInto("events")
        .values({ ...eventAbout("slow"), seq: numberOf(0), at: now })
        .execute();
      await point.pass();
    });
    await point.reached;
    await emit("quick");
    const [[early, cursor], [, now]] = await Promise.all([read(), read("now")]);
    expect(early).toEqual(["first"]);
    point.open();
    await slow;
    expect([(await read(cursor))[0], (await read(now))[0]]).toEqual([
      ["slow", "quick"],
      ["slow", "quick"],
    ]);
  });

  test("after a rebuild, numbers go on from the clock and not ahead of it, so a later rebuild passes them", async () => {
    const { service } = await startService({ env: await productionEnv(), worker: false });
    const { ledger, now } = service.context;
    await sql`select setval('event_numbers', 10000000)`.execute(ledger.db);
    await ledger.db.updateTable("sequence").set({ frozen: 1 }).execute();
    const before = now();
    await service.maintenance.rebuild();
    await ledger.write("test", async (tx) => tx.emit(eventAbout("next")));
    const cursor = Number((await service.events(operator, { cursor: "now" })).nextCursor);
    expect([cursor > before, cursor <= now() + 1]).toEqual([true, true]);
  });

  test("a follower misses and repeats nothing among many writers, some of which fail at their commit", async () => {
    const { service } = await startService({ env: await productionEnv(), worker: false });
    const { ledger } = service.context;
    await sql`alter table events add check (workspace <> 'refused')`.execute(ledger.db);
    const committed: string[] = [];
    const writers = Array.from({ length: 6 }, async (_, writer) => {
      for (let turn = 0; turn < 40; turn++) {
        const names = [`${writer} ${turn}`, ...(turn % 7 === 3 ? ["refused"] : [])];
        const write = ledger.write("test", async (tx) => names.map((name) => tx.emit(eventAbout(name))));
        if (names.length > 1) await expect(write).rejects.toThrow("check constraint");
        else await write.then(() => committed.push(names[0]));
      }
    });
    const ended = Promise.all(writers).then(() => ledger.write("test", async (tx) => tx.emit(eventAbout("last"))));
    const seen: string[] = [];
    for (let cursor = "0"; seen.at(-1) !== "last"; ) {
      const page = await service.events(operator, { cursor });
      seen.push(...page.items.map(({ workspace }) => workspace));
      cursor = page.nextCursor;
    }
    await ended;
    expect(seen.toSorted()).toEqual([...committed, "last"].sort());
  });
});
