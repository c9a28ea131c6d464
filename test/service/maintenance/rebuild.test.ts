import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { stacks } from "../../support/servers.js";
import { operator, PATIENTLY } from "../../support/service.js";
import { historyOf } from "./history.js";
import { embedded, loseLedger, reviewer, startWorld, upload } from "./world.js";

const exec = (script: string) => ({ kind: "exec" as const, command: ["sh", "-c", script] });

describe.each(stacks)("rebuild from nothing on the $name stack", (stack) => {
  test("gives the same history, receipts, holds and bytes, and a repeated key runs nothing", async () => {
    const old = await startWorld(stack);
    const { tick, runs } = old.counted("turn");
    const request = exec(`${tick}; echo made > f; echo logged`);
    await old.service.workspaces.put(operator, "site", { exclude: ["tmp/"] });
    await old.push("site", { f: "first", "a/b": "deep" });
    const made = await old.run("site", request, "key-1");
    await old.service.operations.review(reviewer, made.id, { verdict: "accept" });
    await old.sh("site", "echo draft > g; exit 3");
    await old.service.workspaces.fork(operator, "site", { name: "copy" });
    const conflicting = async (task: string) =>
      old.run("site", { kind: "import", tree: await upload(old.service, { f: task }), baseVersion: 1, task });
    await old.service.holds.abandon(operator, (await conflicting("given-up")).id, {});
    const held = await conflicting("undecided");
    const history = await historyOf(old.service);
    const { nextCursor: cursor } = await old.service.events(operator, { cursor: "now" });

    const world = await loseLedger(old);
    const { service } = world;
    await expect(world.run("site", request, "key-1")).rejects.toMatchObject({ code: "store_ahead" });
    const keys = await world.keys();
    const report = await service.maintenance.rebuild();
    expect(report).toMatchObject({ workspaces: 2, versions: 3, operations: 5, holds: 2, problems: [] });
    expect(await historyOf(service)).toEqual(history);
    expect(await service.maintenance.rebuild()).toEqual(report);
    expect(await world.keys()).toEqual(keys);

    expect((await world.run("site", request, "key-1")).id).toBe(made.id);
    expect(await runs()).toBe(1);
    await service.holds.merge(operator, held.id, { hold: held.hold?.digest as string, choices: { f: "operation" } });
    const next = await world.sh("site", "cat f > seen");
    expect(next.execution?.sandbox).toBe(made.execution?.sandbox);
    expect((await world.files("site")).seen).toBe("undecided");
    expect((await service.events(operator, { cursor: cursor as string })).items[0]?.type).toBe("hold.resolved");
  });

  test("attaches to a command that is still running", async () => {
    const old = await startWorld(stack);
    const [gate, { tick, runs }] = [old.gate("turn"), old.counted("turn")];
    const { id } = await old.submit("site", exec(`${tick}; echo early; ${gate.wait}; echo done > f`));
    await expect.poll(runs, { timeout: 60_000 }).toBe(1);

    const world = await loseLedger(old);
    await world.service.maintenance.rebuild();
    const behind = await world.submit("site", exec("cat f > g"));
    await gate.open();
    expect((await world.settle(behind.id)).state).toBe("completed");
    expect((await world.service.operations.logs(operator, id, { stdout: 0, stderr: 0 })).stdout).toBe("early\n");
    expect([await world.files("site"), await runs()]).toEqual([{ f: "done\n", g: "done\n" }, 1]);
  });
});

describe("rebuild from nothing", () => {
  test("can stop around any effect, and starts nothing until it has finished", async () => {
    let world = await startWorld(embedded);
    await world.push("site", { f: "one" });
    await world.push("site", { f: "two" });
    const history = await historyOf(world.service);
    let point = 0;
    for (let crashed = true; crashed; point++) {
      world = await loseLedger(world, undefined, { worker: false });
      const { maintenance, context } = world.service;
      crashed = await world.crashing(point, () => maintenance.rebuild());
      if (!(await context.journal.isFrozen())) expect(await historyOf(world.service)).toEqual(history);
      expect((await maintenance.rebuild()).problems).toEqual([]);
      expect(await historyOf(world.service)).toEqual(history);
    }
    expect(point).toBeGreaterThan(8);
  });

  test("keeps a sandbox's drift when the tree that its record names has been collected", async () => {
    const old = await startWorld(embedded);
    await old.sh("site", "echo kept > kept; echo other > other");
    const { id, path } = (await old.service.sandboxes.list(operator, {})).items[0] as { id: string; path: string };
    await writeFile(join(path, "drift"), "by hand");
    for (const key of await old.keys("packs/")) await old.service.context.store.delete(key);

    const world = await loseLedger(old);
    expect((await world.service.maintenance.rebuild()).problems).toEqual([expect.stringContaining("scrub")]);
    const { salvage } = await world.service.sandboxes.replace(operator, id, PATIENTLY);
    const { result } = await world.service.operations.trees(operator, salvage as string);
    expect(result && (await world.filesOf(result))).toEqual({ kept: "kept\n", other: "other\n", drift: "by hand" });
  });

  test("says what it could not read, and still runs nothing twice", async () => {
    const old = await startWorld(embedded);
    const { tick, runs } = old.counted("turn");
    const request = exec(`${tick}; echo made > f`);
    const { id } = await old.run("site", request, "key-1");
    const [created, started] = (await old.keys("journal/")) as [string, string];
    await old.service.context.store.delete(created);
    await old.flip(started, 200);

    const world = await loseLedger(old);
    expect((await world.service.maintenance.rebuild()).problems).toEqual([
      expect.stringContaining(`request of ${id} is lost`),
      expect.stringContaining("settings of workspace site"),
      `${started} is damaged, and was passed over`,
      expect.stringContaining("lacks 1 records (1)"),
    ]);
    expect((await world.run("site", request, "key-1")).id).toBe(id);
    expect([await world.files("site"), await runs()]).toEqual([{ f: "made\n" }, 1]);
    expect((await world.scrub()).damagedRecords).toEqual([started]);
  });

  test("keeps both workspaces of one name when the tombstone between them never arrived", async () => {
    const old = await startWorld(embedded);
    const { store } = old.service.context;
    await old.push("site", { f: "earlier" });
    const earlier = await Promise.all((await old.keys("journal/")).map(async (key) => [key, await store.read(key)]));
    await old.service.maintenance.deleteWorkspace(operator, "site");
    const [tombstone] = (await old.keys("journal/")) as [string];
    await old.push("site", { f: "later" });
    for (const [key, bytes] of earlier as [string, Buffer][]) await store.create(key, bytes);
    const buried = (await store.read(tombstone)) as Buffer;
    await store.delete(tombstone);

    const unsure = await loseLedger(old);
    expect((await unsure.service.maintenance.rebuild()).problems[0]).toContain("two workspaces");
    const names = (await unsure.service.workspaces.list(operator, {})).items.map(({ name }) => name);
    expect(await Promise.all(names.map((name) => unsure.files(name)))).toEqual([{ f: "later" }, { f: "earlier" }]);

    await unsure.service.context.store.create(tombstone, buried);
    const sure = await loseLedger(unsure);
    expect(await sure.service.maintenance.rebuild()).toMatchObject({ workspaces: 1, problems: [] });
    await sure.gc();
    expect(await sure.storeText()).not.toContain("earlier");
  });
});
