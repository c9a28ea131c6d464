import { describe, expect, test } from "vitest";
import { packKey } from "../../../exporters/catalog.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { MIB } from "../../../exporters/format/limits.js";
import { parsePack } from "../../../exporters/format/pack.js";
import { newId } from "../../../service/ledger/ids.js";
import { stacks } from "../../support/servers.js";
import { operator } from "../../support/service.js";
import { embedded, HOUR_MS, noise, reviewer, startWorld, upload } from "./world.js";

const NOTHING = { versionsPruned: 0, packsCondemned: 0, packsCompacted: 0, packsDeleted: 0, bytesFreed: 0 };

describe.each(stacks)("retention on the $name stack", (stack) => {
  test("keeps everything by default, and then the newest versions, accepted results and forks", async () => {
    const world = await startWorld(stack);
    const { service } = world;
    const pushed = [];
    for (const n of [1, 2, 3, 4, 5]) pushed.push(await world.push("site", { f: `text of version ${n}` }));
    const [first, second] = pushed.map(({ id }) => id) as [string, string];
    await service.operations.review(reviewer, first, { verdict: "accept" });
    await service.workspaces.fork(operator, "site", { name: "copy", version: 3 });
    expect(await world.gc()).toMatchObject({ versionsPruned: 0, problems: [] });
    expect(await world.versions("site")).toEqual([1, 2, 3, 4, 5]);

    await world.retain("site", { keepVersions: 1 });
    const before = [await world.backUp(), await world.keys()];
    const dry = await world.gc(0, true);
    expect([await world.backUp(), await world.keys()]).toEqual(before);
    expect(await world.gc()).toEqual({ ...dry, dryRun: false, bytesFreed: expect.any(Number) });
    expect(dry.versionsPruned).toBe(3);
    expect(await world.versions("site")).toEqual([1, 5]);
    expect(await world.files("site", 1)).toEqual({ f: "text of version 1" });
    expect(await world.files("copy")).toEqual({ f: "text of version 3" });
    expect(await world.storeText()).not.toMatch(/text of version [24]/);
    expect(await service.operations.get(operator, second)).toEqual(pushed[1]);
    await expect(service.operations.trees(operator, second)).rejects.toMatchObject({ code: "content_pruned" });
    expect(await world.gc()).toMatchObject(NOTHING);
    expect(await world.scrub()).toMatchObject({ damagedPacks: [], affected: [] });
  });

  test("keeps a version that either rule keeps, and salvage until neither does", async () => {
    const world = await startWorld(stack);
    await world.push("site", { f: "one" });
    const failed = await world.sh("site", "printf 'half %s' done > draft; exit 1");
    await world.sh("site", "printf two > f");
    await world.push("site", { f: "three" });
    await world.retain("site", { keepVersions: 2, keepDays: 1 });
    expect((await world.gc()).versionsPruned).toBe(0);
    const { result } = await world.service.operations.trees(operator, failed.id);
    expect(result && (await world.filesOf(result))).toEqual({ f: "one", draft: "half done" });

    world.clock.aheadMs = 25 * HOUR_MS;
    await world.gc();
    expect(await world.versions("site")).toEqual([2, 3]);
    expect(await world.storeText()).not.toContain("half done");
    await world.retain("site", { keepDays: 1 });
    await world.gc();
    expect(await world.versions("site")).toEqual([3]);
  });

  test("keeps both sides of a conflict, and what a waiting revert returns to", async () => {
    const world = await startWorld(stack);
    const { service } = world;
    await world.push("site", { f: "ancient" });
    await world.push("site", { f: "forgotten" });
    await world.push("site", { f: "base" });
    await world.push("site", { f: "theirs" });
    const tree = await upload(service, { f: "ours" });
    const held = await world.run("site", { kind: "import", tree, baseVersion: 3, task: "side" });
    const revert = await world.run("site", { kind: "revert", version: 1, task: "undo", requireApproval: true });
    await world.retain("site", { keepVersions: 1 });
    await world.gc();
    expect(await world.versions("site")).toEqual([3, 4]);

    await service.operations.approve(reviewer, revert.id, { digest: revert.operationDigest as string });
    await world.settle(revert.id);
    expect(await world.files("site")).toEqual({ f: "ancient" });
    await service.holds.merge(operator, held.id, {
      hold: held.hold?.digest as string,
      choices: { f: "operation" },
      head: 5,
    });
    expect(await world.files("site")).toEqual({ f: "ours" });
  });
});

describe.each(stacks)("collection on the $name stack", (stack) => {
  test("waits out the grace period for uploads, downloads and strays", async () => {
    const world = await startWorld(stack);
    const { store } = world.service.context;
    await world.push("site", { f: noise("old", 3 * MIB) });
    const { tree } = await world.service.workspaces.version(operator, "site", 1);
    await world.push("site", { f: "new" });
    await world.retain("site", { keepVersions: 1 });
    await upload(world.service, { f: "never submitted" });
    await store.create(packKey("default", newId("pk")), Buffer.from("a stray"));
    await store.create("packs/notes.txt", Buffer.from("somebody else's"));
    const pending = packKey("default", await world.service.content(operator).catalog.reserve(4));
    await store.create(pending, Buffer.from("half"));

    const keys = await world.keys("packs/");
    const first = await world.gc(3600);
    expect(first).toMatchObject({ packsCondemned: 1, packsDeleted: 0, bytesFreed: 0 });
    expect(first.bytesAwaitingGrace).toBeGreaterThan(3 * MIB);
    expect(await world.keys("packs/")).toEqual(keys);
    expect((await world.filesOf(tree)).f).toHaveLength(3 * MIB);

    world.clock.aheadMs = HOUR_MS + 1000;
    expect(await world.gc(3600)).toMatchObject({ packsCondemned: 1, packsDeleted: 3 });
    world.clock.aheadMs *= 2;
    expect(await world.gc(3600)).toMatchObject({ packsDeleted: 1, bytesAwaitingGrace: 0 });
    expect(await world.keys("packs/")).toEqual([(await world.packOf("new")).key, "packs/notes.txt"]);
  });

  test("compacts small and mostly dead packs in restore order, once", async () => {
    const world = await startWorld(stack);
    const large = noise("large", 3 * MIB);
    await world.push("other", { large });
    const untouched = (await world.packOf(large)).key;
    const files: Record<string, string> = { "z/kept": "z" };
    await world.push("site", { ...files, dropped: noise("dropped", 3 * MIB) });
    for (const name of ["c", "b/2", "b/1", "a"]) await world.push("site", Object.assign(files, { [name]: name }));
    await world.retain("site", { keepVersions: 1 });

    const report = await world.gc();
    expect(report.packsCompacted).toBeGreaterThanOrEqual(5);
    expect(report.bytesFreed).toBeGreaterThan(3 * MIB);
    const { key } = await world.packOf("a");
    expect((await world.keys("packs/")).sort()).toEqual([key, untouched].sort());
    const [content, nodes] = parsePack((await world.service.context.store.read(key)) as Buffer);
    expect(content?.objects.map(([digest]) => digest)).toEqual(
      ["a", "b/1", "b/2", "c", "z"].map((text) => sha256(text)),
    );
    expect(nodes?.objects).toHaveLength(3);
    expect(await world.files("site")).toEqual(files);
    expect(await world.gc()).toMatchObject(NOTHING);
  });
});

describe("collection of damaged content", () => {
  test("keeps the older copy when the newer turns out to be rotten", async () => {
    const world = await startWorld(embedded);
    const content = world.service.content(operator);
    const text = noise("twice", 3 * MIB);
    await world.push("site", { f: text });
    const older = await world.packOf(text);
    const { packId } = await content.acceptPack((await content.store.read(older.key)) as Buffer);
    expect(await world.rot(text)).toBe(packKey("default", packId));
    await world.gc();
    await world.gc();
    expect((await world.files("site")).f === text).toBe(true);
    expect(await world.scrub()).toMatchObject({ damagedPacks: [], affected: [] });
  });

  test("takes a condemned pack back when its replacement is lost", async () => {
    const world = await startWorld(embedded);
    await world.push("site", { a: "first" });
    await world.push("site", { a: "first", b: "second" });
    expect((await world.gc(3600)).packsCompacted).toBe(2);
    await world.service.context.store.delete((await world.packOf("first")).key);
    await world.gc();
    expect(await world.files("site")).toEqual({ a: "first", b: "second" });
    expect((await world.scrub()).affected).toEqual([]);
  });

  test("collects nothing of a tenant whose folder record is unreadable, but is not stopped by half an upload", async () => {
    const world = await startWorld(embedded);
    const { service } = world;
    await world.push("site", { "src/f": "needed" });
    await world.push("site", { "src/f": "needed", g: "more" });
    const { tree } = await service.workspaces.version(operator, "site", 1);
    const { key, position } = await world.copyOf(tree.node);
    await world.flip(key, position);
    const keys = await world.keys();
    expect(await world.gc()).toMatchObject({ ...NOTHING, problems: [expect.stringContaining("scrub")] });
    expect(await world.keys()).toEqual(keys);
    await world.flip(key, position);
    await world.scrub();

    await upload(service, { "lost/f": "only here" });
    const half = await upload(service, { "lost/f": "only here", other: "x" });
    await service.context.store.delete((await world.packOf("only here")).key);
    await world.run("site", { kind: "import", tree: half });
    expect(await world.gc()).toMatchObject({ problems: [], packsCompacted: expect.any(Number) });
    expect(await world.files("site")).toEqual({ "src/f": "needed", g: "more" });
  });
});
