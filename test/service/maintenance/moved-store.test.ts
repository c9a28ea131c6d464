import { existsSync, mkdirSync, readdirSync, renameSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { diagnose } from "../../../service/app/doctor.js";
import { operator, startService } from "../../support/service.js";
import { embedded, noise, startWorld, upload, type World } from "./world.js";

const MISMATCH = { code: "store_mismatch" };
const CLEAN = { damagedPacks: [], damagedRecords: [], affected: [], objectsHealed: 0 };
const FILES = { old: noise("old", 5000) };

describe.each([
  { name: "moved away", leavesFolder: false },
  { name: "unmounted, which leaves an empty folder", leavesFolder: true },
])("a folder store that is $name", ({ leavesFolder }) => {
  /** Returns the way to put it back, which first checks that nothing was written in its place. */
  function takeAway({ home }: World) {
    const [store, away] = [join(home, "store"), join(home, "away")];
    renameSync(store, away);
    if (leavesFolder) mkdirSync(store);
    return () => {
      expect(existsSync(store) && readdirSync(store)).toEqual(leavesFolder && []);
      if (leavesFolder) rmdirSync(store);
      renameSync(away, store);
    };
  }

  test("in mid-export holds the operation, which completes once it is back", async () => {
    const world = await startWorld(embedded);
    await world.push("site", FILES);
    const paused = world.pause("before", "store.create packs");
    const { id } = await world.submit("site", { kind: "exec", command: ["sh", "-c", "echo made > new"] });
    await paused.reached;
    const putBack = takeAway(world);
    paused.resume();
    const { hold } = await world.settle(id);
    expect(hold).toMatchObject({ kind: "export_failed", cause: MISMATCH });

    putBack();
    await world.service.holds.recover(operator, id, {}, { seconds: 100 });
    expect((await world.settle(id)).state).toBe("completed");
    expect(await world.scrub()).toMatchObject(CLEAN);
    expect(await world.files("site")).toEqual({ ...FILES, new: "made\n" });
  });

  test("takes no upload or probe from any process, and a read marks nothing as damaged", async () => {
    const world = await startWorld(embedded);
    await world.push("site", FILES);
    const putBack = takeAway(world);
    const { service: later } = await startService({ env: world.env, worker: false });
    for (const service of [world.service, later]) {
      await expect(upload(service, { new: "bytes" })).rejects.toMatchObject(MISMATCH);
    }
    await expect(world.files("site")).rejects.toMatchObject(MISMATCH);
    expect((await diagnose(world.env)).checks).toContainEqual(expect.objectContaining({ name: "store", ok: false }));

    putBack();
    expect(await world.service.context.content("default").catalog.damaged()).toEqual(new Set());
    await world.push("site", { ...FILES, new: "bytes" });
    expect(await world.scrub()).toMatchObject(CLEAN);
  });

  test.for([
    { job: "scrub", effect: "read packs" },
    { job: "gc", effect: "store.delete packs" },
  ])("stops a $job that is under way", async ({ job, effect }) => {
    const world = await startWorld(embedded);
    await world.push("site", FILES);
    await upload(world.service, { never: "committed" });
    const paused = world.pause("before", effect);
    const working = world[job]();
    await paused.reached;
    const putBack = takeAway(world);
    paused.resume();
    await expect(working).rejects.toMatchObject(MISMATCH);
    putBack();
    expect(await world.scrub()).toMatchObject(CLEAN);
    expect(await world.files("site")).toEqual(FILES);
  });
});
