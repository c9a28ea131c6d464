import { describe, expect, test } from "vitest";
import type { OperationInput } from "../../../service/api/requests.js";
import { stacks } from "../../support/servers.js";
import { operator } from "../../support/service.js";
import { gate, type Rig, startRig } from "../operations/rig.js";

/** Runs each request in a task of its own, and lets none commit until all have been pinned to one base. */
async function race(rig: Rig, requests: OperationInput[]) {
  const together = gate();
  let arrived = 0;
  const arrive = ({ deliver }) => {
    if (++arrived === requests.length) together.open();
    return together.pass().then(deliver);
  };
  rig.intercept("write:operation.start", arrive, requests.length);
  return Promise.all(requests.map((request, index) => rig.run("w", { ...request, task: `task-${index}` })));
}

async function conflicted(rig: Rig) {
  await rig.sh("w", "echo base > shared");
  const both = await race(
    rig,
    ["one", "two"].map((word) => rig.counted(`echo ${word} > shared; echo ${word} > ${word}`)),
  );
  expect(both.map(({ state }) => state).sort()).toEqual(["completed", "held"]);
  const index = both.findIndex(({ state }) => state === "held");
  return { held: both[index], loser: ["one", "two"][index], winner: ["two", "one"][index] };
}

describe.each(stacks)("parallel tasks on $name", (stack) => {
  const start = async () => startRig({ env: await stack.env(), concurrency: 20 });

  test("twenty that write different files all land", async () => {
    const rig = await start();
    const names = Array.from({ length: 20 }, (_, index) => `out/${index}`);
    const operations = await race(
      rig,
      names.map((name) => rig.counted(`mkdir -p out; echo ${name} > ${name}`)),
    );
    expect(operations.map(({ baseVersion, state }) => [baseVersion, state])).toEqual(names.map(() => [0, "completed"]));
    expect(new Set(operations.map(({ handoff }) => handoff.version)).size).toBe(20);
    expect(await rig.files("w")).toEqual(Object.fromEntries(names.map((name) => [name, `${name}\n`])));
    expect(rig.executions()).toBe(20);
  });

  test("two on one path give a completion and a conflict, which stops only its task until it is merged", async () => {
    const rig = await start();
    const { held, loser, winner } = await conflicted(rig);
    expect(held.hold).toMatchObject({ kind: "conflict", stops: "task", conflicts: [{ path: "shared" }] });
    const { result } = await rig.service.operations.trees(operator, held.id);
    expect(await rig.filesOf(result)).toEqual({ shared: `${loser}\n`, [loser]: `${loser}\n` });
    expect(await rig.files("w")).toEqual({ shared: `${winner}\n`, [winner]: `${winner}\n` });

    const behind = await rig.sh("w", "cat one two shared later > seen", { task: held.task });
    expect(behind.blockedBy).toEqual([held.id]);
    expect((await rig.sh("w", "echo later > later")).state).toBe("completed");

    const merge = (choices: object) => rig.service.holds.merge(operator, held.id, { hold: held.hold.digest, choices });
    await expect(merge({})).rejects.toMatchObject({ code: "unresolved_conflict" });
    expect(await merge({ shared: "operation" })).toMatchObject({
      state: "completed",
      handoff: { version: 4, merge: { head: 3, notes: [{ path: "shared", rule: "chosen", kept: "operation" }] } },
    });
    await expect(merge({ shared: "head" })).rejects.toMatchObject({ code: "already_resolved" });
    await rig.ended(behind.id);
    expect((await rig.files("w")).seen).toBe(`one\ntwo\n${loser}\nlater\n`);
    expect(rig.executions()).toBe(2);
  });

  test.each([
    ["write one new path", [0, 1].map(() => ({ kind: "write", path: "new", content: "same" })), 2],
    ["move one file to two places", ["b", "c"].map((destination) => ({ kind: "move", source: "a", destination })), 1],
  ])("two that %s give a completion and a conflict", async (_, requests, files) => {
    const rig = await start();
    await rig.sh("w", "echo a > a");
    const both = await race(rig, requests);
    expect(both.map(({ state, hold }) => hold?.kind ?? state).sort()).toEqual(["completed", "conflict"]);
    expect(Object.keys(await rig.files("w"))).toHaveLength(files);
  });
});

test("a re-executed conflict runs on the new head, and an abandoned one stays readable", async () => {
  const rig = await startRig();
  const { held, loser } = await conflicted(rig);
  expect((await rig.ended((await rig.reExecute(held)).id)).baseVersion).toBe(2);
  expect(await rig.files("w")).toEqual({ shared: `${loser}\n`, one: "one\n", two: "two\n" });

  const both = await race(
    rig,
    ["three", "four"].map((word) => rig.counted(`echo ${word} > shared`)),
  );
  const index = both.findIndex(({ hold }) => hold);
  const abandoned = await rig.service.holds.abandon(operator, both[index].id, {});
  const { result } = await rig.service.operations.trees(operator, abandoned.id);
  expect((await rig.filesOf(result)).shared).toBe(["three\n", "four\n"][index]);
  expect((await rig.files("w")).shared).toBe(["four\n", "three\n"][index]);
});

test("a choice made against a head that has since changed that path is refused", async () => {
  const rig = await startRig();
  const { held, loser } = await conflicted(rig);
  const choice = { hold: held.hold.digest, choices: { shared: "operation" } } as const;
  await rig.sh("w", "echo unseen > shared");
  await expect(rig.service.holds.merge(operator, held.id, { ...choice, head: 2 })).rejects.toMatchObject({
    code: "head_moved",
  });
  expect((await rig.files("w")).shared).toBe("unseen\n");

  await rig.sh("w", "echo unrelated > other");
  expect((await rig.service.holds.merge(operator, held.id, { ...choice, head: 3 })).state).toBe("completed");
  expect(await rig.files("w")).toMatchObject({ shared: `${loser}\n`, other: "unrelated\n" });
});

test("a change to approvalPaths by another task is a conflict even where the files are disjoint", async () => {
  const rig = await startRig();
  await rig.sh("w", "mkdir scripts; echo 1 > scripts/build");
  const started = rig.pauseBefore("call:launch");
  const guarded = rig.run("w", rig.counted("cp scripts/build out", { approvalPaths: ["scripts"], task: "build" }));
  await started.reached;
  await rig.sh("w", "echo 2 > scripts/build");
  started.open();
  expect((await guarded).hold.conflicts).toMatchObject([{ path: "scripts" }]);
});

test("a fork costs no bytes, keeps the settings and goes its own way", async () => {
  const rig = await startRig();
  await rig.sh("w", "echo 1 > a");
  await rig.sh("w", "echo 2 > a");
  await rig.service.workspaces.put(operator, "w", { approval: { required: ["delete"] } });
  rig.effects.length = 0;
  const fork = await rig.service.workspaces.fork(operator, "w", { name: "copy", version: 1 });
  expect(rig.effects).not.toContain("store:packs");
  expect(fork).toMatchObject({
    head: 1,
    forkedFrom: { workspace: "w", version: 1 },
    settings: { approval: { required: ["delete"] } },
  });
  await rig.sh("copy", "echo more >> a");
  expect([await rig.files("w"), await rig.files("copy")]).toEqual([{ a: "2\n" }, { a: "1\nmore\n" }]);
  await expect(rig.service.workspaces.fork(operator, "w", { name: "copy" })).rejects.toMatchObject({
    code: "workspace_exists",
  });
});

test("a revert is a new version, dates what it changes, and merges from its base", async () => {
  const rig = await startRig();
  await rig.sh("w", "echo 1 > a; echo kept > kept; touch -d 2001-01-01 a kept");
  await rig.sh("w", "echo 2 > a; echo 2 > b");
  await rig.sh("w", "echo 3 > c");
  expect((await rig.run("w", { kind: "revert", version: 1, baseVersion: 2 })).handoff.version).toBe(4);
  expect(await rig.files("w")).toEqual({ a: "1\n", kept: "kept\n", c: "3\n" });
  await rig.sh("w", "find . -type f -newermt 2002-01-01 -name '[ak]*' > recent");
  expect((await rig.files("w")).recent).toBe("./a\n");

  expect((await rig.run("w", { kind: "revert", version: 2 })).handoff.version).toBe(6);
  expect(await rig.files("w")).toEqual(await rig.files("w", 2));
  expect(await rig.files("w", 3)).toMatchObject({ a: "2\n", c: "3\n" });
  await expect(rig.submit("w", { kind: "revert", version: 9 })).rejects.toMatchObject({ code: "version_not_found" });
});
