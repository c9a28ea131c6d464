import { describe, expect, test } from "vitest";
import { MIB } from "../../../exporters/format/limits.js";
import { stacks } from "../../support/servers.js";
import { historyOf } from "./history.js";
import { embedded, loseLedger, noise, startWorld, upload, type World } from "./world.js";

const OLD = noise("reused", 4096);

/** Leaves `OLD` in a pack that retention has let go of. */
async function withDeadPack(world: World) {
  await world.push("site", { f: OLD });
  await world.push("site", { f: "newer" });
  await world.retain("site", { keepVersions: 1 });
  return (await world.packOf(OLD)).key;
}

describe.each(stacks)("collection beside other work, on the $name stack", (stack) => {
  test("a commit that reuses a marked pack saves it", async () => {
    const world = await startWorld(stack);
    const key = await withDeadPack(world);
    const condemning = world.pause("before", "gc.condemn");
    const collecting = world.gc();
    await condemning.reached;
    await world.push("other", { g: OLD });
    condemning.resume();
    await collecting;
    expect((await world.packOf(OLD)).key).toBe(key);
    expect(await world.files("other")).toEqual({ g: OLD });
  });

  test("a commit whose packs were collected exports again, and the command runs once", async () => {
    const world = await startWorld(stack);
    const key = await withDeadPack(world);
    const { tick, runs } = world.counted("turn");
    await world.push("source", { f: "newer" });
    const committing = world.pause("before", "operation.commit");
    const script = `${tick}; printf %s '${Buffer.from(OLD, "latin1").toString("base64")}' | base64 -d > g`;
    const running = world.sh("source", script);
    await committing.reached;
    await world.gc();
    expect(await world.keys("packs/")).not.toContain(key);
    committing.resume();
    expect((await running).state).toBe("completed");
    expect(await world.files("source")).toEqual({ f: "newer", g: OLD });
    expect(await runs()).toBe(1);
  });

  test("of two collections, the earlier gives way", async () => {
    const world = await startWorld(stack);
    const key = await withDeadPack(world);
    const first = world.pause("before", "gc.condemn");
    const earlier = world.gc();
    await first.reached;
    // The commit clears the first mark, and the second collection marks the pack again.
    await world.push("other", { g: OLD });
    const second = world.pause("after", "gc.mark");
    const later = world.gc();
    await second.reached;
    first.resume();
    expect((await earlier).packsCondemned).toBe(0);
    expect(await world.keys("packs/")).toContain(key);
    second.resume();
    await later;
    expect(await world.files("other")).toEqual({ g: OLD });
    expect(await world.files("site")).toEqual({ f: "newer" });
  });

  test("a backup from before a compaction asks for a rebuild instead of deleting the new pack", async () => {
    const old = await startWorld(stack);
    await old.push("site", { a: "first" });
    await old.push("site", { a: "first", b: "second" });
    const backup = await old.backUp();
    await old.gc();
    const world = await loseLedger(old, backup);
    await expect(world.gc()).rejects.toMatchObject({ code: "store_ahead" });
    expect(await world.service.maintenance.rebuild()).toMatchObject({ packs: 1, problems: [] });
    await world.gc();
    expect(await world.files("site")).toEqual({ a: "first", b: "second" });
  });
});

describe("collection beside other work", () => {
  test("an import completes although what its upload relied on was condemned meanwhile", async () => {
    const world = await startWorld(embedded);
    await withDeadPack(world);
    const tree = await upload(world.service, { g: OLD });
    expect((await world.gc(3600)).packsCondemned).toBe(1);
    expect((await world.run("other", { kind: "import", tree })).state).toBe("completed");
    await world.gc();
    expect(await world.files("other")).toEqual({ g: OLD });
  });

  test("a download follows its bytes to the pack that replaces theirs", async () => {
    const world = await startWorld(embedded);
    const files = { a: noise("a", MIB), b: noise("b", MIB) };
    await world.push("site", { a: files.a });
    await world.push("site", files);
    const reading = world.pause("before", "read packs");
    const download = world.files("site");
    await reading.reached;
    expect((await world.gc()).packsDeleted).toBe(2);
    reading.resume();
    expect(JSON.stringify(await download) === JSON.stringify(files)).toBe(true);
  });

  test("what a sealed operation has uploaded stays, whatever the grace period", async () => {
    const world = await startWorld(embedded);
    const committing = world.pause("before", "operation.commit");
    const running = world.sh("site", "printf 'only %s' copy > f");
    await committing.reached;
    await world.gc();
    expect(await world.storeText()).toContain("only copy");
    committing.resume();
    expect((await running).state).toBe("completed");
  });

  test("a collection that stops around any effect loses nothing, and the next one finishes", async () => {
    const world = await startWorld(embedded);
    await world.retain("site", { keepVersions: 1 });
    let point = 0;
    for (let crashed = true; crashed; point++) {
      const files = { kept: "kept", [`new-${point}`]: `new in round ${point}` };
      await world.push("site", { kept: "kept", dead: `dead in round ${point}` });
      await world.push("site", files);
      crashed = await world.crashing(point, () => world.gc());
      expect(await world.files("site")).toEqual(files);
      await world.gc();
      expect(await world.keys("packs/")).toHaveLength(1);
      expect(await world.storeText()).not.toContain("dead in round");
    }
    expect(point).toBeGreaterThan(20);
    const history = await historyOf(world.service);
    const { service } = await loseLedger(world);
    expect((await service.maintenance.rebuild()).problems).toEqual([]);
    expect(await historyOf(service)).toEqual(history);
  });
});
