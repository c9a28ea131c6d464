import { describe, expect, test } from "vitest";
import { Dice } from "../../../simulation/dice.js";
import { stacks } from "../../../support/servers.js";
import { operator } from "../../../support/service.js";
import { embedded, loseLedger, reviewer, startWorld } from "../../maintenance/world.js";
import { forking, text } from "./world.js";

async function start(stack = embedded, settings = {}) {
  const world = await startWorld(stack);
  const tools = forking(world);
  await world.service.workspaces.put(operator, "main", settings);
  await tools.change("main", { a: text(), b: "b" });
  await tools.fork("main", "fork");
  return { ...world, ...tools };
}

describe.each(stacks)("merging forks on $name", (stack) => {
  test("they merge either way, again and again, each time from the last merge", async () => {
    const { change, merge, merged, versions } = await start(stack, { merge: "lines" });
    await change("fork", { a: text({ 2: "fork" }), draft: "1" });
    await change("main", { a: text({ 9: "main" }), b: null });
    expect(await merge("main", "fork")).toMatchObject({
      mergedFrom: { workspace: "fork", version: 2 },
      handoff: { version: 3, merge: { head: 2, notes: [{ path: "a", rule: "lines", kept: "both" }] } },
    });
    // From the first base the draft would stay, and line 2 would be a conflict.
    await change("fork", { a: text({ 2: "again" }), draft: null });
    const both = { a: text({ 2: "again", 9: "main" }) };
    expect(await merged("main", "fork")).toEqual(both);
    expect(await merged("fork", "main")).toEqual(both);

    for (const [target, source] of [
      ["main", "fork"],
      ["fork", "main"],
      ["main", "fork@2"],
    ]) {
      expect(await merged(target, source)).toEqual(both);
    }
    expect([await versions("main"), await versions("fork")].map(({ length }) => length)).toEqual([4, 4]);
  });

  test("rebuild restores the merge bases, and retention keeps them and no others", async () => {
    const world = await start(stack, { retention: { keepVersions: 1 } });
    for (const round of [1, 2]) {
      await world.change("fork", { [`draft ${round}`]: `only in round ${round}`, [`draft ${round - 1}`]: null });
      await world.change("main", { b: `main ${round}` });
      await world.gc();
      await world.merged("main", "fork");
    }
    await world.change("fork", { "draft 2": null, c: "c" });
    await world.change("main", { "draft 2": null, b: "last" });
    for (const _ of ["condemns", "deletes"]) expect((await world.gc()).problems).toEqual([]);
    expect(await world.storeText()).toContain("only in round 2");
    expect(await world.storeText()).not.toContain("only in round 1");

    const rebuilt = await loseLedger(world);
    expect((await rebuilt.service.maintenance.rebuild()).problems).toEqual([]);
    expect((await rebuilt.gc()).problems).toEqual([]);
    const { before } = await rebuilt.service.workspaces.incoming(operator, "main", { workspace: "fork" });
    expect(await rebuilt.filesOf(before)).toEqual({ a: text(), b: "b", "draft 2": "only in round 2" });
    expect(await forking(rebuilt).merged("fork", "main")).toEqual({ a: text(), b: "last", c: "c" });
    await rebuilt.gc();
    expect(await rebuilt.versions("fork")).toEqual([5]);
  });

  test("relatives still merge once the fork between them is deleted, also after a rebuild", async () => {
    const world = await start(stack, { retention: { keepVersions: 1 } });
    await world.fork("fork", "inner");
    await world.change("inner", { draft: "1" });
    await world.merged("fork", "inner");
    await world.merged("main", "fork");
    const deleted = await world.service.maintenance.deleteWorkspace(operator, "fork");
    expect(deleted.survivingForks).toEqual(["inner", "main"]);
    await world.change("inner", { draft: null, done: "1" });
    await world.change("main", { b: "main" });
    await world.gc();

    const rebuilt = await loseLedger(world);
    expect((await rebuilt.service.maintenance.rebuild()).problems).toEqual([]);
    expect(await forking(rebuilt).merged("main", "inner")).toEqual({ a: text(), b: "main", done: "1" });
  });
});

test("merges around a circle keep only the last bases alive", async () => {
  const { service, fork, change, merged, gc } = await start(embedded, { retention: { keepVersions: 1 } });
  await fork("fork", "inner");
  const circle = ["main", "fork", "inner"];
  for (let step = 0; step < 12; step++) {
    await change(circle[step % 3], { b: `step ${step}` });
    expect((await merged(circle[(step + 1) % 3], circle[step % 3])).b).toBe(`step ${step}`);
  }
  await gc();
  const kept = service.context.ledger.db.selectFrom("mergeBases").selectAll().where("tree", "is not", null);
  expect((await kept.execute()).length).toBeLessThanOrEqual(4);
  for (const [at, name] of circle.entries()) {
    await change(name, { [name]: "last" });
    expect(await merged(circle[(at + 2) % 3], name)).toMatchObject({ b: "step 11", [name]: "last" });
  }
});

test("a conflict is a hold, and a change that was turned down is not offered again", async () => {
  const { service, change, merge, merged, resolve, filesOf, files } = await start();
  await change("fork", { a: text({ 2: "fork" }) });
  await change("main", { a: text({ 9: "main" }) });
  const preview = await service.workspaces.dryRun(operator, "main", { workspace: "fork" });
  const held = await merge("main", "fork");
  expect(held.hold).toMatchObject({ kind: "conflict", conflicts: preview.conflicts });
  expect(held.hold.cause.message).toBe("version 2 changed 1 of the same paths as version 2 of fork");
  expect((await filesOf((await service.operations.trees(operator, held.id)).result)).a).toBe(text({ 2: "fork" }));

  expect((await resolve(held, { a: "head" })).handoff.version).toBe(3);
  await change("fork", { c: "c" });
  expect(await merged("main", "fork")).toEqual({ a: text({ 9: "main" }), b: "b", c: "c" });
  expect(await merged("fork", "main")).toEqual(await files("main"));
});

test("two merges from one fork at once do not bring back what it removed in between", async () => {
  const { change, merge, pause, files } = await start();
  await change("fork", { draft: "1" });
  await change("fork", { draft: null, done: "1" });
  const point = pause("before", "pack.reserve");
  const later = merge("main", "fork@3", { task: "later" });
  await point.reached;
  expect((await merge("main", "fork@2")).state).toBe("completed");
  point.resume();
  expect(await later).toMatchObject({ state: "completed", baseVersion: 1, handoff: { version: 3 } });
  expect(await files("main")).toEqual({ a: text(), b: "b", done: "1" });
});

test("a held merge keeps its source's version and its base through retention, and can be re-executed", async () => {
  const { service, change, merge, merged, gc, settle, files } = await start(embedded, {
    retention: { keepVersions: 1 },
  });
  await change("fork", { b: "fork", c: "c" });
  await change("main", { b: "main" });
  const held = await merge("main", "fork", { task: "held" });
  await change("fork", { b: "main", c: null });
  await merged("fork", "main");
  await change("main", { b: "b" });
  for (const _ of ["condemns", "deletes"]) await gc();
  const again = await service.holds.reExecute(operator, held.id, {
    hold: held.hold.digest,
    acknowledgeRepeatedEffects: true,
  });
  expect(await settle(again.id)).toMatchObject({ state: "completed", mergedFrom: { version: 2 } });
  expect(await files("main")).toEqual({ a: text(), b: "fork", c: "c" });
});

test("a policy for imports covers it, the approval binds the fork's tree, and what came since is a conflict", async () => {
  const { service, change, merge, settle, pause, resolve, files, filesOf, sh } = await start(embedded, {
    merge: "lines",
  });
  await change("fork", { a: text({ 2: "fork" }), c: "c" });
  await change("main", { a: text({ 5: "seen" }) });
  await service.workspaces.put(operator, "main", { approval: { required: ["import"] } });
  const asked = await merge("main", "fork", { task: "merge" });
  expect(asked.state).toBe("awaiting_approval");
  await change("fork", { unseen: "1" });
  const proposed = await filesOf((await service.operations.trees(operator, asked.id)).proposed);
  expect(proposed).toEqual({ a: text({ 2: "fork", 5: "seen" }), b: "b", c: "c" });

  const point = pause("after", "operation.admit");
  await service.operations.approve(reviewer, asked.id, { digest: asked.operationDigest });
  await point.reached;
  await sh("main", "sed -i 's/line 9/later/' a; printf later > b");
  point.resume();
  const held = await settle(asked.id);
  expect(held.hold.conflicts).toEqual([{ path: "a", reason: expect.stringContaining("a guarded path") }]);
  await resolve(held, { a: "head" });
  expect(await files("main")).toEqual({ a: text({ 5: "seen", 9: "later" }), b: "later", c: "c" });
});

test.each([
  ["waits", "stale"],
  ["starts", "failed"],
])("an approval does not outlast a merge that moves its base and changes no file while it %s", async (when, state) => {
  const { service, change, merge, merged, settle, pause, files, filesOf } = await start();
  await change("main", { b: "fixed" });
  await change("fork", { b: "fixed" });
  await change("fork", { b: "b", c: "c" });
  const asked = await merge("main", "fork", { task: "merge", requireApproval: true });
  const proposed = await filesOf((await service.operations.trees(operator, asked.id)).proposed);
  expect(proposed).toEqual({ a: text(), b: "fixed", c: "c" });

  // From the fork's version 2, its version 3 would undo the fix.
  const approve = () => service.operations.approve(reviewer, asked.id, { digest: asked.operationDigest });
  if (when === "waits") {
    await merged("main", "fork@2");
    await expect(approve()).rejects.toMatchObject({ code: "approval_stale" });
  } else {
    const point = pause("after", "operation.admit");
    await approve();
    await point.reached;
    await merged("main", "fork@2");
    point.resume();
  }
  expect(await settle(asked.id)).toMatchObject({ state, effect: "none", error: { code: "approval_stale" } });
  expect(await files("main")).toEqual({ a: text(), b: "fixed" });
});

test("what cannot be merged is refused by name, and changes nothing", async () => {
  const { service, change, merge, resolve, fork, versions } = await start();
  await change("stranger", { a: "other" });
  for (const [workspace, from, code] of [
    ["main", "stranger", "no_merge_base"],
    ["new", "fork", "no_merge_base"],
    ["main", "main", "invalid_request"],
    ["main", "nowhere", "workspace_not_found"],
    ["main", "fork@9", "version_not_found"],
  ]) {
    await expect(merge(workspace, from)).rejects.toMatchObject({ code });
  }
  await expect(service.workspaces.get(operator, "new")).rejects.toMatchObject({ code: "workspace_not_found" });

  await change("fork", { b: "fork" });
  await change("main", { b: "main" });
  const held = await merge("main", "fork");
  await service.maintenance.deleteWorkspace(operator, "fork");
  // Another fork of the same name is not the one that was named.
  await fork("main", "fork");
  await expect(resolve(held, { b: "operation" })).rejects.toMatchObject({ code: "workspace_not_found" });
  expect((await service.holds.abandon(operator, held.id, {})).salvage).not.toBeNull();
  expect(await versions("main")).toEqual([1, 2]);
});

test("a fork of an empty workspace merges", async () => {
  const world = await startWorld(embedded);
  const { change, fork, merged } = forking(world);
  await world.service.workspaces.put(operator, "main", {});
  await fork("main", "fork");
  await change("fork", { a: "a" });
  await change("main", { b: "b" });
  expect(await merged("main", "fork")).toEqual({ a: "a", b: "b" });
});

// Each workspace changes only files and a line of its own, so there is one right result whatever the order of merges.
test.each([1, 2, 3])("random merges among relatives lose and bring back nothing: seed %i", async (seed) => {
  const dice = new Dice(seed);
  const pruning = seed > 2;
  const world = await start(embedded, { merge: "lines", retention: pruning ? { keepVersions: 1 } : null });
  const owners = ["main", "fork"];
  /** How many of each owner's edits each workspace has. */
  const known = new Map(owners.map((name) => [name, {} as Record<string, number>]));
  const expected = (name: string) => {
    const edits = Object.entries(known.get(name));
    const lines = edits.map(([owner, count]) => [2 * owners.indexOf(owner) + 1, `${owner} ${count}`]);
    const own = edits.map(([owner, count]) => [`${owner}-${count % 2}`, `${count}`]);
    return { a: text(Object.fromEntries(lines)), b: "b", ...Object.fromEntries(own) };
  };
  let merges = 0;
  for (let step = 0; step < 70; step++) {
    const [name, other] = [0, 1].map(() => dice.pick([...known.keys()]));
    const has = known.get(name);
    if (owners.length < 6 && dice.chance(0.15)) {
      known.set(`fork${step}`, { ...has });
      owners.push((await world.fork(name, `fork${step}`)).name);
    } else if (known.size > 3 && dice.chance(0.04)) {
      await world.service.maintenance.deleteWorkspace(operator, name);
      known.delete(name);
    } else if (name === other || dice.chance(0.3)) {
      has[name] = (has[name] ?? 0) + 1;
      await world.change(name, { [`${name}-0`]: null, [`${name}-1`]: null, ...expected(name) });
    } else {
      if (pruning && dice.chance(0.3)) expect((await world.gc()).problems).toEqual([]);
      const operation = await world.merge(name, other);
      if (pruning && operation.hold) {
        // Crossed merges may need an older base than retention keeps, and then someone is asked.
        await world.service.holds.abandon(operator, operation.id, {});
        continue;
      }
      for (const [owner, count] of Object.entries(known.get(other))) has[owner] = Math.max(has[owner] ?? 0, count);
      expect(await world.files(name), `step ${step}: ${JSON.stringify(operation.error ?? operation.hold)}`).toEqual(
        expected(name),
      );
      merges++;
    }
  }
  expect(merges).toBeGreaterThan(12);
});
