import { describe, expect, test } from "vitest";
import { HandoffError } from "../../../common/errors.js";
import { stacks } from "../../support/servers.js";
import { operator } from "../../support/service.js";
import { embedded, HOUR_MS, loseLedger, startWorld } from "../maintenance/world.js";
import { startRig } from "../operations/rig.js";
import { carrying, INSTALL, NEVER_IDLE, SHOW } from "./helpers.js";

async function start(stack = embedded) {
  const world = await startWorld(stack, { config: NEVER_IDLE });
  const helpers = carrying(world.service);
  await helpers.set();
  return { ...world, ...helpers };
}

describe.each(stacks)("on the $name stack", (stack) => {
  test("copies survive gc and rebuild, and what no copy has any more is freed", async () => {
    const old = await start(stack);
    await old.replace(await old.turn(`${INSTALL}; printf 'super%s' seded > node_modules/old`));
    await old.replace(await old.turn("rm node_modules/old"));
    await old.service.workspaces.fork(operator, "w", { name: "fork" });
    await old.service.workspaces.fork(operator, "w", { name: "clean" });
    await old.service.carried.discard(operator, "clean", "main");
    await old.service.maintenance.deleteWorkspace(operator, "w");
    expect(await old.storeText()).toContain("superseded");
    expect((await old.gc()).problems).toEqual([]);
    expect(await old.storeText()).not.toContain("superseded");
    const before = await old.copies("fork");

    const world = await loseLedger(old, undefined, { config: NEVER_IDLE });
    expect((await world.service.maintenance.rebuild()).problems).toEqual([]);
    await world.gc();
    const { copies, turn } = carrying(world.service);
    expect([await copies("fork"), await copies("clean")]).toEqual([before, []]);
    expect((await turn(SHOW, {}, "fork")).stdout).toBe("package\nme\n");
    await world.service.maintenance.deleteWorkspace(operator, "fork");
    await world.gc();
    expect(await world.keys("packs/")).toEqual([]);
  });
});

test("a collection that runs while a copy is being stored takes nothing that it needs", async () => {
  const { turn, replace, pause, gc } = await start();
  const installed = await turn(INSTALL);
  const storing = pause("before", "carried.store");
  const replaced = replace(installed);
  await storing.reached;
  expect((await gc()).packsDeleted).toBeGreaterThan(0);
  storing.resume();
  await replaced;
  expect((await turn(SHOW)).stdout).toBe("package\nme\n");
});

test.each(["a flipped bit", "a lost pack"])(
  "%s costs a reinstall, and leaves no half of an installation",
  async (harm) => {
    const { turn, replace, rot, packOf, service, copies, gc } = await start();
    await replace(await turn(INSTALL));
    // The home folder's file is restored last.
    if (harm === "a flipped bit") await rot("me\n");
    else await service.context.store.delete((await packOf("me\n")).key);
    expect((await gc()).problems.join()).not.toContain("nothing of tenant");
    const next = await turn("ls -A . ~ | grep -v : | xargs");
    expect([next.stdout, next.carried.state, await copies()]).toEqual(["\n", "lost", []]);
    await replace(await turn(INSTALL));
    expect((await turn(SHOW)).stdout).toBe("package\nme\n");
  },
);

test("scrub discards a damaged copy, and a sandbox that still has the files stores them again", async () => {
  const { turn, replace, rot, scrub, copies } = await start();
  await replace(await turn(INSTALL));
  const live = await turn("true");
  expect((await scrub()).carriedDiscarded).toEqual([]);
  await rot("package\n");
  expect(await scrub()).toMatchObject({ affected: [], carriedDiscarded: [{ workspace: "w", task: "main" }] });
  expect(await copies()).toEqual([]);
  await replace(live);
  expect((await turn(SHOW)).stdout).toBe("package\nme\n");
});

test("a release puts back what the store has lost of an unchanged copy", async () => {
  const { turn, replace, packOf, service } = await start();
  await replace(await turn(INSTALL));
  const live = await turn("true");
  await service.context.store.delete((await packOf("package\n")).key);
  await replace(live);
  expect((await turn(SHOW)).stdout).toBe("package\nme\n");
});

test("keepDays lets go of the copy of a task that has had no sandbox for that long", async () => {
  const { turn, replace, set, clock, gc, copies } = await start();
  await set({ retention: { keepDays: 1 } });
  for (const task of ["main", "once"]) await replace(await turn(INSTALL, { task }));
  clock.aheadMs = 20 * HOUR_MS;
  await replace(await turn("true"));
  clock.aheadMs = 30 * HOUR_MS;
  await gc();
  expect(await copies()).toMatchObject([{ task: "main" }]);
});

describe("a fault at each effect", () => {
  const fault = () => new HandoffError("store_unavailable", "injected");
  const STORING = ["call:scanCarried", "call:nodes", "call:objects", "store:packs", "write:carried.store"];
  const RESTORING = ["call:settleCarried", "call:restore", "write:carried.given"];

  test.each(["before", "after"])("%s it, loses no copy and fails no turn", async (when) => {
    const { service, intercept } = await startRig({ config: NEVER_IDLE });
    const { set, turn, replace, salvage } = carrying(service);
    await set();
    let last = await turn(`${INSTALL}; mkdir -p app/node_modules`);
    for (const name of [...STORING, ...RESTORING]) {
      await turn(`echo ${name} > node_modules/a/i.js`);
      let reached = false;
      intercept(name, async ({ deliver }) => {
        reached = true;
        if (when === "after") await deliver();
        throw fault();
      });
      await replace(last);
      last = await turn(SHOW);
      expect([reached, last.stdout, last.carried.state]).toEqual([true, `${name}\nme\n`, "restored"]);
    }
    expect(await salvage()).toEqual([]);
  });

  test("that lasts, keeps neither a sandbox from its release nor a turn from running", async () => {
    const { service, intercept } = await startRig({ config: NEVER_IDLE });
    const { set, turn, replace } = carrying(service);
    await set();
    await replace(await turn(INSTALL));
    intercept("call:scanCarried", () => Promise.reject(fault()), Infinity);
    expect((await replace(await turn("true"))).state).toBe("released");
    intercept("call:restore", () => Promise.reject(fault()), Infinity);
    expect((await turn(SHOW)).carried).toMatchObject({ state: "lost", reason: expect.stringContaining("injected") });
  });
});
