import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { hasPrograms } from "../../support/servers.js";
import { operator, PATIENTLY, shortcuts } from "../../support/service.js";
import { COUNTER, counted, eventually, startWorld, type World } from "./world.js";

const approver = { ...operator, name: "approver" };
const linesOf = (text = "") => text.split("\n").length - 1;
const summaries = async (world: World) =>
  (await world.operations()).map(({ summary, state }) => `${summary.slice(0, 24)}: ${state}`);

async function withCounter(options = {}, more = {}) {
  const world = await startWorld(options);
  await world.sh("w", "echo 0 > page");
  await world.start("counter", COUNTER, more);
  await world.grown("count");
  return world;
}

test("what a process writes between turns is committed before the next action, which starts from exactly that", async () => {
  const world = await withCounter();
  const written = await world.run("w", { kind: "copy", source: "count", destination: "seen" });
  const [checkpoint] = (await world.operations()).slice(-1);
  expect(checkpoint).toMatchObject({
    summary: "checkpoint of counter",
    state: "completed",
    submittedBy: "handoff",
    handoff: { version: written.baseVersion },
    execution: { alongside: [{ name: "counter" }] },
  });
  const { count, seen } = await world.files("w");
  expect([seen, count]).toEqual([(await world.files("w", written.baseVersion)).count, counted(linesOf(seen))]);

  await world.grown("count");
  const asked = await world.run("w", { kind: "checkpoint" });
  expect(linesOf((await world.files("w")).count)).toBeGreaterThan(linesOf(count));
  expect((await world.process("counter")).storedVersion).toBe(asked.handoff.version);

  const stopped = await world.stop("counter");
  expect(await world.files("w", stopped.storedVersion)).toMatchObject({
    count: await world.onDisk("count"),
    farewell: "bye\n",
  });
  expect((await world.operations()).filter(({ salvage }) => salvage)).toEqual([]);
  const before = world.effects.length;
  await world.sh("w", "true");
  expect(world.effects.slice(before).filter((name) => name.startsWith("call:") && name !== "call:watch")).toEqual([
    "call:prepare",
    "call:launch",
  ]);
});

test("a turn beside an idle process needs no checkpoint and no further call", async () => {
  const world = await startWorld();
  await world.start("idle", ["sleep", "1000"]);
  await world.sh("w", "echo 1 > a");
  expect(await summaries(world)).toEqual(["start idle: sleep 1000: completed", "sh -c 'echo 1 > a': completed"]);
  expect(world.effects).not.toContain("call:scan");
});

test("beside a process a failed run is kept, salvage is refused, and no output proves anything", async () => {
  const world = await startWorld();
  const request = { kind: "exec", command: ["sh", "-c", "echo x >> made; exit 1"] } as const;
  const alone = await world.run("w", { ...request, onFailure: "salvage" }, "key");
  expect([alone.handoff, alone.execution.onFailure]).toEqual([null, undefined]);
  // The default is the same request as it always was.
  expect((await world.run("w", request, "key")).id).toBe(alone.id);

  await world.start("idle", ["sleep", "1000"]);
  expect(await world.run("w", request)).toMatchObject({
    state: "failed",
    salvage: null,
    execution: { onFailure: "keep" },
  });
  expect(await world.run("w", { ...request, onFailure: "salvage" })).toMatchObject({
    effect: "none",
    error: { code: "processes_running" },
  });
  expect((await world.files("w")).made).toBe("x\n");
  const loud = { maxOutputBytes: 1, tolerate: ["output_limit"], outputs: [{ path: "out" }] };
  expect((await world.sh("w", "echo 1 | tee out", loud)).error.code).toBe("output_limit");

  await world.stop("idle");
  expect((await world.run("w", { ...request, onFailure: "salvage" })).salvage).not.toBeNull();
  expect((await world.sh("w", "echo 2 | tee out", loud)).state).toBe("completed");
});

test("another task's change reaches a process without stopping it, unless the process writes that file", async () => {
  const world = await withCounter({}, { restart: true });
  const first = await world.process("counter");
  await world.sh("w", "echo 1 > page", { task: "other" });
  expect(await world.log((await world.sh("w", "cat page")).id)).toBe("1\n");
  expect(await world.all()).toMatchObject([{ id: first.id, state: "running" }]);

  await world.sh("w", "echo 1 > count", { task: "other" });
  await world.grown("count");
  const blocked = await world.sh("w", "true");
  const held = await world.get(blocked.blockedBy[0]);
  expect(held).toMatchObject({ summary: "checkpoint of counter", hold: { conflicts: [{ path: "count" }] } });
  expect(await world.process("counter")).toMatchObject({ state: "stopped", reason: { code: "files_changed" } });
  const { result } = await world.service.operations.trees(operator, held.id);
  expect(await world.filesOf(result)).toMatchObject({ count: await world.onDisk("count"), farewell: "bye\n" });

  await world.service.holds.merge(operator, held.id, { hold: held.hold.digest, choices: { count: "head" } });
  expect((await world.ended(blocked.id)).state).toBe("completed");
  expect(await world.process("counter")).toMatchObject({ state: "running", restarts: first.id });
  const [restart] = (await world.operations()).filter(({ summary }) => summary.startsWith("restart"));
  expect((await world.files("w", restart.baseVersion)).count).toBe("1\n");
});

test("with resolver: submitter, whoever started a process ends the conflict of what it wrote", async () => {
  const world = await startWorld();
  const agent = { ...operator, name: "bot", role: "agent" } as const;
  await world.service.workspaces.put(operator, "w", { resolver: "submitter" });
  await shortcuts(world.service, agent).run("w", { kind: "start", name: "counter", command: ["sh", "-c", COUNTER] });
  await world.grown("count");
  await world.sh("w", "echo 1 > count", { task: "other" });
  await world.grown("count");
  const blocked = await world.sh("w", "true");
  const held = await world.get(blocked.blockedBy[0]);
  const merge = (actor) =>
    world.service.holds.merge(actor, held.id, { hold: held.hold.digest, choices: { count: "head" } });
  await expect(merge({ ...agent, name: "other" })).rejects.toMatchObject({ code: "forbidden" });
  expect((await merge(agent)).state).toBe("completed");
  expect((await world.ended(blocked.id)).state).toBe("completed");
});

test("a process that only has a file open is stopped before a sync replaces it", async () => {
  const world = await startWorld();
  await world.start("holder", "exec 3>> held; read line");
  await world.sh("w", "echo theirs > held", { task: "other" });
  expect(await world.log((await world.sh("w", "cat held")).id)).toBe("theirs\n");
  expect(await world.process("holder")).toMatchObject({
    state: "stopped",
    reason: { message: expect.stringContaining('"held"') },
  });
});

test("a revert in its own task stops a writer, stores its last writes, and then applies without conflict", async () => {
  const world = await withCounter();
  await world.sh("w", "true");
  const reverted = await world.run("w", { kind: "revert", version: 1 });
  expect([reverted.state, await world.files("w")]).toEqual(["completed", { page: "0\n" }]);
  expect(await world.files("w", reverted.baseVersion)).toMatchObject({
    count: await world.onDisk("count"),
    farewell: "bye\n",
  });
  expect(await world.log((await world.sh("w", "ls")).id)).toBe("page\n");
});

test("an edit is judged by the file as a process left it", async () => {
  const world = await startWorld();
  await world.start("late", `until [ -e ${world.home}/go ]; do sleep 0.02; done; echo old > made; read line`);
  mkdirSync(join(world.home, "go"));
  await eventually(() => world.onDisk("made")).toBe("old\n");
  expect((await world.run("w", { kind: "edit", path: "made", edits: [{ old: "old", new: "new" }] })).state).toBe(
    "completed",
  );
});

test.runIf(hasPrograms("python3"))("a write through a shared mapping is seen, though it moves no time", async () => {
  const world = await startWorld();
  const script =
    "import mmap, sys\nf = open('mapped', 'w+b'); f.truncate(1); m = mmap.mmap(f.fileno(), 1)\nfor line in sys.stdin: m[0:1] = line[0].encode()";
  await world.start("mapper", ["python3", "-c", script]);
  for (const letter of "abc") {
    await world.input("mapper", `${letter}\n`);
    await world.sh("w", "sleep 0.05");
    expect((await world.files("w")).mapped).toBe(letter);
  }
});

test("approval covers start and input where it covers exec, and a process's own inputs and restarts", async () => {
  const world = await startWorld();
  const approve = async ({ id, operationDigest }) => {
    await world.service.operations.approve(approver, id, { digest: operationDigest });
    return world.settle(id);
  };
  const asked = await world.start("sh", ["sh"], { requireApproval: true, restart: true });
  expect([asked.state, (await approve(asked)).state]).toEqual(["awaiting_approval", "completed"]);
  const typed = await world.input("sh", "echo 1 > a\n");
  expect([typed.state, (await approve(typed)).state]).toEqual(["awaiting_approval", "completed"]);

  await world.replace();
  const next = await world.submit("w", { kind: "write", path: "b", content: "" });
  await eventually(async () => (await world.operations()).at(-1).state).toBe("awaiting_approval");
  await world.service.operations.reject(approver, (await world.operations()).at(-1).id, {});
  expect((await world.ended(next.id)).state).toBe("completed");
  expect(await world.all()).toMatchObject([{ state: "stopped" }]);

  await world.start("free", ["cat"]);
  await world.service.workspaces.put(operator, "w", { approval: { required: ["exec"] } });
  expect((await world.input("free", "x")).state).toBe("awaiting_approval");
  expect((await world.start("new", ["cat"], { task: "other" })).state).toBe("awaiting_approval");
});

test("beside a steady writer an approval goes stale and says why, unless approvalPaths leaves its files out", async () => {
  const world = await withCounter();
  await world.service.workspaces.put(operator, "w", { approval: { required: ["exec", "checkpoint"] } });
  const decide = async (more: object) => {
    const written = linesOf(await world.onDisk("count"));
    const { id, operationDigest, baseVersion } = await world.sh("w", "true", more);
    expect(linesOf((await world.files("w", baseVersion)).count)).toBeGreaterThanOrEqual(written);
    await world.grown("count");
    await world.service.operations.approve(approver, id, { digest: operationDigest });
    return world.ended(id);
  };
  expect(await decide({})).toMatchObject({
    state: "stale",
    error: { message: expect.stringMatching(/counter.*approvalPaths/) },
  });
  expect((await decide({ approvalPaths: ["page"] })).state).toBe("completed");
});

test("a pause ends by itself when the store is down, and what was scanned is still stored afterwards", async () => {
  const world = await withCounter({ config: { limits: { pauseSeconds: 0.3 } } });
  const upload = world.pauseBefore("call:objects");
  const next = await world.submit("w", { kind: "copy", source: "count", destination: "seen" });
  await upload.reached;
  await world.grown("count");
  await world.grown("count");
  upload.open();
  const copied = await world.ended(next.id);
  expect((await world.files("w", copied.handoff.version)).seen).toBe(
    (await world.files("w", copied.baseVersion)).count,
  );
  expect((await summaries(world)).filter((line) => line === "checkpoint of counter: completed").length).toBeGreaterThan(
    1,
  );
  expect(world.effects.filter((name) => name === "call:objects").length).toBe(
    world.effects.filter((name) => name === "call:scan").length,
  );
});

test("a launch that comes after the pause has ended runs only if nothing was written meanwhile", async () => {
  const world = await startWorld({ config: { limits: { pauseSeconds: 1 } } });
  const go = join(world.home, "go");
  await world.start(
    "writer",
    `while :; do echo >> ${world.home}/executions; [ -e ${go} ] && echo >> late; sleep 0.01; done`,
  );
  const launchLate = async (meanwhile: () => Promise<unknown>) => {
    const launch = world.pauseBefore("call:launch");
    const { id } = await world.submit("w", { kind: "exec", command: ["true"] });
    await launch.reached;
    const beats = world.executions();
    await eventually(world.executions).toBeGreaterThan(beats + 1);
    await meanwhile();
    launch.open();
    return world.ended(id);
  };
  expect((await launchLate(async () => {})).state).toBe("completed");
  const late = await launchLate(() => Promise.all([world.grown("late"), mkdirSync(go)]));
  expect(late).toMatchObject({ state: "failed", effect: "none", error: { code: "not_started" } });
  await world.grown("late");
});

test("a restore that comes after the pause has ended overwrites nothing", async () => {
  const world = await withCounter({ config: { limits: { pauseSeconds: 1 } } });
  await world.sh("w", "echo 1 > page", { task: "other" });
  const restore = world.pauseBefore("call:restore");
  const { id } = await world.submit("w", { kind: "exec", command: ["cat", "page"] });
  await restore.reached;
  await world.grown("count");
  restore.open();
  expect([(await world.ended(id)).state, await world.log(id)]).toEqual(["completed", "1\n"]);
  await world.stop("counter");
  const { count } = await world.files("w");
  expect([count, (await world.operations()).filter(({ salvage }) => salvage)]).toEqual([counted(linesOf(count)), []]);
});

test("where nothing can be copied aside, a process shows `paused` and why, until its bytes are stored", async () => {
  const world = await withCounter({ config: { limits: { pauseSeconds: 0.3 } } });
  const [{ id: sandbox }] = await world.sandboxes();
  const inTheWay = join(world.home, "sandboxes", sandbox, "state", "aside-seal");
  world.afterSeal(async () => Object.assign(world.state, { storeDown: true }));
  const held = await world.sh("w", `mkdir ${inTheWay}; seq 1 400000 > big`);
  expect(held.hold.kind).toBe("export_failed");
  expect(await world.process("counter")).toMatchObject({ state: "paused", reason: { code: "io_error" } });
  const frozen = await world.onDisk("count");

  world.state.storeDown = false;
  const { handoff } = await world.service.operations.get(operator, held.id, { ...PATIENTLY, untilEnded: true });
  expect((await world.files("w", handoff.version)).count).toBe(frozen);
  await eventually(() => world.process("counter")).toMatchObject({ state: "running", reason: null });
  await world.grown("count");
});

test("a pause that no launch will use is ended at once, and not left to its deadline", async () => {
  const world = await withCounter({ config: { limits: { pauseSeconds: 600 } } });
  await world.start("holder", "exec 3>> held; read line");
  const { handoff } = await world.sh("w", "echo 1 > held");
  await world.sh("w", "true", { onFailure: "salvage" });
  await world.grown("count");
  await world.run("w", { kind: "edit", path: "page", edits: [{ old: "absent", new: "" }] });
  await world.grown("count");
  const { tree } = await world.service.workspaces.version(operator, "w", 1);
  const replacing = {
    kind: "import",
    tree: `sha256:${tree.node}`,
    prefix: "held",
    mode: "replace",
    overwrite: true,
  } as const;
  expect((await world.run("w", replacing)).handoff.version).toBeGreaterThan(handoff.version);
  expect(await world.all()).toMatchObject([{ state: "stopped" }, { state: "running" }]);
  await world.grown("count");
  await world.sh("w", "true", { requireApproval: true });
  await world.grown("count");
});
