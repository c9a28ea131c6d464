import { rm } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { stacks } from "../../support/servers.js";
import { operator, startService } from "../../support/service.js";
import { historyOf } from "./history.js";
import { embedded, loseLedger, noise, startWorld } from "./world.js";

const CLEAN = { damagedPacks: [], damagedRecords: [], objectsHealed: 0, affected: [] };
const RARE = noise("rare", 8192);
const MAKE_FILES = "mkdir -p out/deep; seq 1000 > out/deep/numbers; echo small > top";

describe.each(stacks)("scrub on the $name stack", (stack) => {
  test("names the versions and paths of damaged content, and a later import heals them", async () => {
    const world = await startWorld(stack);
    const first = await world.push("site", { "docs/rare": RARE, plain: "plain" });
    const second = await world.push("site", { moved: RARE });
    await world.push("site", { plain: "other" });
    expect(await world.scrub()).toMatchObject({ ...CLEAN, packsRead: 3 });
    expect((await world.scrub(0.5)).packsRead).toBe(2);

    const key = await world.rot(RARE);
    expect(await world.scrub()).toMatchObject({
      damagedPacks: [{ key, status: "corrupt" }],
      affected: [
        { tenant: "default", workspace: "site", version: 1, operation: first.id, paths: ["docs/rare"] },
        { tenant: "default", workspace: "site", version: 2, operation: second.id, paths: ["moved"] },
      ],
    });
    await expect(world.files("site", 1)).rejects.toMatchObject({ code: "content_corrupt" });
    expect((await world.gc()).problems).toHaveLength(1);
    expect(await world.keys()).toContain(key);

    await world.push("elsewhere", { again: RARE });
    expect(await world.files("site", 2)).toEqual({ moved: RARE });
    expect((await world.gc()).problems).toEqual([]);
    expect(await world.scrub()).toMatchObject(CLEAN);
  });

  test("writes again what damaged and missing records said, so that a rebuild is whole", async () => {
    const world = await startWorld(stack);
    await world.push("gone", { f: "x" });
    await world.service.maintenance.deleteWorkspace(operator, "gone");
    await world.retain("site", { keepVersions: 1 });
    await world.sh("site", "echo one > f; echo logged");
    const { id } = await world.push("site", { f: "two" });
    await world.service.operations.check(operator, id);
    await world.gc();
    const history = await historyOf(world.service);

    const records = await world.keys("journal/");
    const [tombstone, , started] = records as [string, string, string];
    const pruned = records.at(-2) as string;
    await world.flip(tombstone, 100);
    await world.flip(started, 100);
    await world.service.context.store.delete(pruned);
    expect(await world.scrub()).toMatchObject({ damagedRecords: [tombstone, started, pruned], recordsRepaired: 3 });
    expect(await world.scrub()).toMatchObject(CLEAN);

    const { service } = await loseLedger(world);
    expect((await service.maintenance.rebuild()).problems).toEqual([]);
    expect(await historyOf(service)).toEqual(history);
  });
});

describe("scrub", () => {
  test("heals files and folder records from an idle sandbox, wherever the bytes now are", async () => {
    const world = await startWorld(embedded);
    await world.sh("site", MAKE_FILES);
    const first = await world.files("site");
    const lost = await world.keys("packs/");
    await world.sh("site", "mv top renamed");
    const head = await world.files("site");
    for (const key of lost) await world.service.context.store.delete(key);

    const report = await world.scrub();
    expect(report.damagedPacks).toEqual(lost.map((key) => ({ key, status: "missing" })));
    expect(report.objectsHealed).toBeGreaterThanOrEqual(4);
    expect(await world.files("site")).toEqual(head);
    expect(head.renamed).toBe(first.top);
  });

  test("leaves a busy sandbox alone, and the export that follows heals", async () => {
    const world = await startWorld(embedded);
    await world.sh("site", MAKE_FILES);
    const files = await world.files("site");
    const [gate, counter] = [world.gate("turn"), world.counted("turn")];
    const running = world.sh("site", `${counter.tick}; ${gate.wait}; echo more > more`);
    await expect.poll(counter.runs, { timeout: 60_000 }).toBe(1);
    await world.rot("small\n");
    const { objectsHealed, affected } = await world.scrub();
    expect([objectsHealed, affected[0]?.paths]).toEqual([0, expect.arrayContaining(["top"])]);
    await gate.open();
    expect((await running).state).toBe("completed");
    expect(await world.files("site", 1)).toEqual(files);
  });

  test("clears a mark once the bytes are good again", async () => {
    const world = await startWorld(embedded);
    const { store } = world.service.context;
    await world.push("site", { f: RARE });
    const { key, digest } = await world.packOf(RARE);
    const bytes = (await store.read(key)) as Buffer;
    await store.delete(key);
    expect((await world.scrub()).affected).toMatchObject([{ version: 1, paths: ["."] }]);
    await store.create(key, bytes);
    expect(await world.scrub()).toMatchObject(CLEAN);
    expect(await world.service.content(operator).missing([digest])).toEqual([]);
  });

  test("moves objects out of a pack whose index is damaged, which a rebuild could not read", async () => {
    const world = await startWorld(embedded);
    await world.push("site", { f: RARE });
    const { key } = await world.packOf(RARE);
    await world.flip(key, 9);
    expect(await world.scrub()).toMatchObject({ damagedPacks: [{ key }], objectsHealed: 2, affected: [] });
    await world.gc();
    const rebuilt = await loseLedger(world);
    expect((await rebuilt.service.maintenance.rebuild()).problems).toEqual([]);
    expect(await rebuilt.files("site")).toEqual({ f: RARE });
  });

  test("puts the marker back in its own store, and in no other", async () => {
    const first = await startWorld(embedded);
    await first.push("site", { f: "x" });
    const marker = await first.service.context.store.read("handoff.json");
    for (const [code, harm] of Object.entries({
      store_mismatch: () => first.service.context.store.delete("handoff.json"),
      store_corrupt: () => first.flip("handoff.json", 0),
    })) {
      await harm();
      const { service } = await startService({ env: first.env, worker: false });
      await expect(service.maintenance.gc({ dryRun: true, graceSeconds: 0 })).rejects.toMatchObject({
        code,
        message: expect.stringContaining("handoff scrub"),
      });
      expect((await service.maintenance.scrub({ sample: 1 })).damagedRecords).toEqual(["handoff.json"]);
      expect(await service.context.store.read("handoff.json")).toEqual(marker);
    }
    for (const key of await first.keys()) await rm(join(first.home, "store", key));
    await expect(first.scrub()).rejects.toMatchObject({ code: "store_mismatch" });
    expect(await first.keys()).toEqual([]);
  });
});
