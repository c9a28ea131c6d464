import { describe, expect, test } from "vitest";
import { stacks } from "../../support/servers.js";
import { operator } from "../../support/service.js";
import { historyOf } from "./history.js";
import { embedded, loseLedger, reviewer, startWorld, upload } from "./world.js";

const exec = (script: string, more = {}) => ({ kind: "exec" as const, command: ["sh", "-c", script], ...more });

describe.each(stacks)("an old backup on the $name stack", (stack) => {
  test("reruns nothing, asks for a rebuild, and then goes on", async () => {
    const old = await startWorld(stack);
    const [ran, waited] = [old.counted("ran"), old.counted("waited")];
    await old.push("site", { f: "first" });
    const unstarted = await old.run(
      "site",
      exec(`${waited.tick}; echo > late`, { task: "side", requireApproval: true }),
    );
    const starting = old.pause("before", "operation.start");
    const { id } = await old.submit("site", exec(`${ran.tick}; echo second > f`));
    await starting.reached;
    const backup = await old.backUp();
    for (const row of backup.operations ?? []) if (row.dueAt) row.dueAt = 0;
    starting.resume();
    await old.settle(id);
    await old.push("other", { g: "made since" });
    const history = await historyOf(old.service);

    const world = await loseLedger(old, backup);
    const { operations, maintenance } = world.service;
    const waitingCode = async () => (await operations.get(operator, id)).waiting?.code;
    await expect.poll(waitingCode, { timeout: 60_000 }).toBe("store_ahead");
    for (const refused of [
      () => world.gc(),
      () => world.scrub(),
      () => maintenance.deleteWorkspace(operator, "site"),
    ]) {
      await expect(refused()).rejects.toMatchObject({
        code: "store_ahead",
        message: expect.stringContaining("handoff rebuild"),
      });
    }
    expect((await maintenance.rebuild()).problems).toEqual([]);
    expect(await historyOf(world.service)).toEqual(history);

    // The head has moved since it was put up for approval.
    const approving = operations.approve(reviewer, unstarted.id, { digest: unstarted.operationDigest as string });
    await expect(approving).rejects.toMatchObject({ code: "approval_stale" });
    expect((await world.settle(unstarted.id)).state).toBe("stale");
    expect((await world.sh("site", `${waited.tick}; cat f > copy`)).state).toBe("completed");
    expect([await ran.runs(), await waited.runs()]).toEqual([1, 1]);
  });

  test("gives way where the store has since used its numbers, and loses no files", async () => {
    const first = await startWorld(stack);
    await first.push("site", { f: "one" });
    // A commit and a new workspace are in the backup, but their records never reach the store.
    const committed = first.pause("after", "operation.commit");
    const tree = await upload(first.service, { f: "only in the backup" });
    first.service.context.journal.flush = async () => {
      throw new Error("the store is down");
    };
    const lost = await first.submit("site", { kind: "import", tree, overwrite: true }, "key-lost");
    await committed.reached;
    await first.service.workspaces.fork(operator, "site", { name: "copy", version: 1 });
    const twin = await first.submit("site", exec("echo twin > twin", { task: "side", requireApproval: true }), "key-2");
    const backup = await first.backUp();
    committed.resume();

    const second = await loseLedger(first);
    await second.service.maintenance.rebuild();
    await second.push("site", { f: "two" });
    await second.push("site", { f: "three" });
    const real = await second.run("site", exec("echo real > real"), "key-2");
    const records = await second.keys("journal/");
    const before = await Promise.all(records.map((key) => second.service.context.store.read(key)));

    const world = await loseLedger(second, backup);
    const { service } = world;
    expect((await service.maintenance.rebuild()).problems).toEqual([expect.stringContaining("different histories")]);
    expect(await Promise.all(records.map((key) => service.context.store.read(key)))).toEqual(before);
    expect(await world.files("site", 2)).toEqual({ f: "two" });
    expect(await world.files("site")).toEqual({ f: "three", real: "real\n" });
    expect(await world.files("copy")).toEqual({ f: "one" });
    expect(await world.settle(lost.id)).toMatchObject({
      state: "failed",
      handoff: null,
      error: { code: "store_ahead" },
    });
    const { result } = await service.operations.trees(operator, lost.id);
    expect(result && (await world.filesOf(result))).toEqual({ f: "only in the backup" });
    expect((await world.settle(twin.id)).state).toBe("cancelled");
    expect((await world.run("site", exec("echo real > real"), "key-2")).id).toBe(real.id);

    const history = await historyOf(service);
    const fresh = await loseLedger(world);
    expect((await fresh.service.maintenance.rebuild()).problems).toEqual([]);
    expect(await historyOf(fresh.service)).toEqual(history);
  });
});

describe("an old backup", () => {
  test("refuses another ledger's store, and runs once what its own has never heard of", async () => {
    const old = await startWorld(embedded, { worker: false });
    const { tick, runs } = old.counted("turn");
    const { id } = await old.submit("site", exec(`${tick}; echo made > f`));
    const backup = await old.backUp();
    await old.retain("site", { keepDays: 1 });

    const world = await loseLedger(old, backup);
    expect(await world.service.context.journal.isFrozen()).toBe(true);
    await world.flip("handoff.json", 30);
    await expect(world.service.maintenance.rebuild()).rejects.toMatchObject({ code: "store_mismatch" });
    await world.flip("handoff.json", 30);
    expect((await world.service.maintenance.rebuild()).problems).toEqual([]);
    expect((await world.settle(id)).state).toBe("completed");
    expect([await world.files("site"), await runs()]).toEqual([{ f: "made\n" }, 1]);
  });

  test("is not what a working ledger is taken for", async () => {
    const world = await startWorld(embedded);
    const committing = world.pause("before", "operation.commit");
    const running = world.sh("site", "echo made > f");
    await committing.reached;
    const leases = async () => (await world.backUp()).operations?.map(({ leaseToken }) => leaseToken);
    const before = await leases();
    expect((await world.service.maintenance.rebuild()).problems).toEqual([]);
    expect(await leases()).toEqual(before);
    committing.resume();
    expect((await running).state).toBe("completed");
  });
});
