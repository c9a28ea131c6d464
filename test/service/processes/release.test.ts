import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { retireIdleSandboxes } from "../../../service/lifecycle/cleanup.js";
import { operator, PATIENTLY, startService } from "../../support/service.js";
import { historyOf } from "../maintenance/history.js";
import { COUNTER, counted, eventually, startWorld, type World } from "./world.js";

const plain = { adapter: "local", isolation: "none" };
const HOUR_MS = 3_600_000;

async function adapterOf({ service }: World) {
  const { ledger, environments } = service.context;
  const row = await ledger.db
    .selectFrom("sandboxes")
    .selectAll()
    .where("workspace", "=", "w")
    .executeTakeFirstOrThrow();
  return { adapter: await environments.adapter(row.definition), handle: row.handle };
}

const RELEASES: Record<string, (world: World) => Promise<unknown>> = {
  replace: (world) => world.replace(),
  drain: ({ service }) => service.sandboxes.drain(operator, "local", { to: "other", dryRun: false }, PATIENTLY),
  "another environment": (world) => world.sh("w", "true", { environment: "other" }),
  async idleness(world) {
    world.clock.skewMs = 7 * HOUR_MS;
    await retireIdleSandboxes(world.service.context);
    expect(await world.sandboxes()).toMatchObject([{ retiring: false }]);
    world.clock.skewMs = 9 * HOUR_MS;
    await world.event("sandbox.released");
  },
};

test.each(Object.keys(RELEASES))(
  "a release for %s stops processes gently and commits their last writes; `restart` brings one back",
  async (why) => {
    const world = await startWorld({ config: { environments: { local: plain, other: plain } } });
    await world.start("counter", COUNTER, { restart: true });
    await world.start("once", ["sleep", "1000"]);
    await world.grown("count");
    const [once, first] = await world.all();
    await RELEASES[why](world);

    const stopped = await world.service.processes.get(operator, first.id);
    expect(stopped).toMatchObject({ state: "stopped", exitCode: 0, reason: { code: "sandbox_releasing" } });
    const { count, farewell } = await world.files("w", stopped.storedVersion);
    expect([count, farewell]).toEqual([counted(count.split("\n").length - 1), "bye\n"]);

    const next = await world.sh("w", "true", why === "another environment" ? { environment: "other" } : {});
    expect(await world.all()).toMatchObject([
      { name: "counter", state: "running", restarts: first.id },
      { id: once.id, state: "stopped" },
      { id: first.id },
    ]);
    expect(next.execution.alongside).toMatchObject([{ name: "counter" }]);
    expect((await world.operations()).filter(({ salvage }) => salvage)).toEqual([]);
  },
);

test("at the limit of sandboxes, one with a live process is not released to make room", async () => {
  const world = await startWorld({ config: { limits: { sandboxesPerTenant: 1 } } });
  await world.start("idle", ["sleep", "1000"]);
  const { id } = await world.submit("w", { kind: "exec", command: ["true"], task: "other" });
  await eventually(async () => (await world.get(id)).waiting?.code).toBe("sandbox_limit");
  expect(await world.sandboxes()).toMatchObject([{ task: "main", retiring: false }]);
  await world.stop("idle");
  expect((await world.ended(id)).state).toBe("completed");
});

test("a release waits out a store that is down, and its task does not go on without the last writes", async () => {
  const world = await startWorld();
  await world.start("counter", `echo up; ${COUNTER}`);
  world.state.storeDown = true;
  await world.service.sandboxes.replace(operator, (await world.sandboxes())[0].id, { seconds: 0 });
  const faults = async () =>
    [...(await world.sandboxes()), ...(await world.operations())].map(({ waiting }) => waiting?.code);
  await eventually(faults).toContain("store_unavailable");
  const next = await world.submit("w", { kind: "exec", command: ["cat", "farewell"] });
  await eventually(async () => (await world.get(next.id)).waiting?.code).toMatch(/sandbox_releasing|in_line/);
  world.state.storeDown = false;
  expect([(await world.ended(next.id)).state, await world.log(next.id)]).toEqual(["completed", "bye\n"]);
});

test("a process is lost with its sandbox, says how far its writes were stored, and opens no hold", async () => {
  const world = await startWorld();
  await world.start("counter", COUNTER, { restart: true });
  await world.start("dropped", ["sleep", "1000"], { restart: true });
  const { handoff } = await world.sh("w", "echo 1 > a");
  const { adapter, handle } = await adapterOf(world);
  await adapter.destroy(handle);

  const lost = await world.process("counter");
  expect(lost).toMatchObject({ state: "lost", storedVersion: handoff.version, reason: { code: "sandbox_gone" } });
  expect(await world.processLog("counter")).toMatchObject({ stdout: "", done: true });
  expect((await world.stop("dropped")).state).toBe("lost");
  expect((await world.sh("w", "true")).execution.alongside).toMatchObject([{ name: "counter" }]);
  expect((await world.service.holds.list(operator, {})).items).toEqual([]);
  expect((await world.event("process.lost")).data).toMatchObject({ name: "counter", process: lost.id });
});

test("after its sandbox is restarted a process is lost, what it wrote is committed, and an input reaches its restart", async () => {
  const world = await startWorld();
  await world.start("sh", ["sh"], { restart: true });
  await world.input(
    "sh",
    `(until [ -e ${world.home}/executions ]; do sleep 0.02; done; echo late > late) & echo said\n`,
    { waitMs: 0 },
  );
  await world.run("other", world.counted("true"));
  await eventually(async () => (await world.processLog("sh")).stdout + (await world.onDisk("late"))).toBe(
    "said\nlate\n",
  );
  const { adapter, handle } = await adapterOf(world);
  await adapter.stop(handle);

  expect(await world.answer("sh", "cat late\n")).toBe("late\n");
  const [, lost] = await world.all();
  expect(lost).toMatchObject({ state: "lost", reason: { code: "exit_lost" } });
  expect((await world.files("w", lost.storedVersion)).late).toBe("late\n");
  expect((await world.service.processes.logs(operator, lost.id, { stdout: 0, stderr: 0 })).stdout).toBe("said\n");
});

test("an exit that nobody asks about is noticed, its writes and log are stored, and it is not restarted", async () => {
  const world = await startWorld();
  await world.start(
    "job",
    `until [ -e ${world.home}/executions ]; do sleep 0.02; done; echo done | tee result; exit 2`,
    { restart: true },
  );
  await world.run("other", world.counted("true"));
  world.clock.skewMs = 60_000;
  await world.event("process.exited");
  await eventually(() => world.files("w")).toEqual({ result: "done\n" });
  world.state.unreachable = true;
  expect(await world.processLog("job")).toMatchObject({ stdout: "done\n", done: true });
  world.state.unreachable = false;
  expect((await world.sh("w", "true")).execution.alongside).toBeUndefined();
});

test("a stop does not wait for the turn that is running", async () => {
  const world = await startWorld();
  await world.start("counter", COUNTER);
  const turn = await world.submit("w", {
    kind: "exec",
    command: ["sh", "-c", `echo in; until [ -e ${world.home}/executions ]; do sleep 0.02; done`],
  });
  await eventually(() => world.log(turn.id)).toBe("in\n");
  expect((await world.stop("counter")).state).toBe("stopped");
  await world.run("other", world.counted("true"));
  expect((await world.files("w", (await world.ended(turn.id)).handoff.version)).farewell).toBe("bye\n");
});

test("a rebuilt ledger has the processes, and a live one goes on; collection keeps a log until retention lets it go", async () => {
  const world = await startWorld();
  const collect = async ({ maintenance }) =>
    expect((await maintenance.gc({ dryRun: false, graceSeconds: 0 })).problems).toEqual([]);
  await world.service.workspaces.put(operator, "w", { retention: { keepVersions: 1 } });
  await world.start("ended", ["cat"]);
  await world.start("sh", ["sh"]);
  await world.input("sh", "kept=42; echo 1 > a\n");
  await world.input("sh", "echo 2 > a\n");
  await collect(world.service);
  await world.input("ended", "last words\n");
  await world.stop("ended");
  await collect(world.service);
  const before = await historyOf(world.service);
  expect(before.processes[1].logs.stdout).toBe("last words\n");
  await world.service.close();

  for (const suffix of ["", "-wal", "-shm"]) rmSync(join(world.home, `ledger.db${suffix}`), { force: true });
  const { service, run } = await startService({ env: world.env });
  expect((await service.maintenance.rebuild()).problems).toEqual([]);
  expect((await historyOf(service)).processes).toEqual(before.processes);
  const typed = await run("w", { kind: "input", process: "sh", content: "echo $kept | tee a\n", waitMs: 30_000 });
  expect((await service.operations.logs(operator, typed.id, { stdout: 0, stderr: 0 })).stdout).toBe("42\n");
  await collect(service);
  expect((await historyOf(service)).processes[1].logs).toMatchObject({ stdout: "", done: true });

  await service.maintenance.deleteWorkspace(operator, "w");
  expect((await service.processes.list(operator, { all: true })).items).toEqual([]);
  await service.close();
});

test("a runner from before processes refuses them and stdin by name, and still runs other commands", async () => {
  const world = await startWorld();
  const refusal = { error: { code: "invalid_request", message: "this runner does not know that call" } };
  world.intercept("call:processes", async () => ({ header: refusal, body: Buffer.alloc(0) }), Infinity);
  for (const refused of [await world.start("p", ["cat"]), await world.sh("w", "cat", { stdin: { content: "x" } })]) {
    expect(refused).toMatchObject({ effect: "none", error: { code: "runner_outdated" } });
  }
  expect((await world.sh("w", "true")).state).toBe("completed");
});
