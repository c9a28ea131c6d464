import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { refused } from "../../fakes/daytona/faults.js";
import { hasPrograms, stacks } from "../../support/servers.js";
import { POLL, sh, startWorld } from "./world.js";

const COUNT = "echo ran >> count";
const LONG = { timeout: 900_000 };
const BRIEFLY = { seconds: 0.3 };
/** Set HANDOFF_TEST_SANDBOXES=200 for the full load. */
const SANDBOXES = Number(process.env.HANDOFF_TEST_SANDBOXES ?? 8);

test("drain reports without acting in a dry run, then stores drift, waits for work and stales approvals", async () => {
  const { run, submit, attempt, approve, settled, get, drain, sandboxes, head, result } = await startWorld({
    old: {},
    new: {},
  });
  for (const workspace of ["drifted", "busy", "asking"]) await run(sh(COUNT), workspace);
  const of = Object.fromEntries((await sandboxes()).map((sandbox) => [sandbox.workspace, sandbox]));
  writeFileSync(join(of.drifted.path, "stray"), "only copy");
  const running = await submit(sh(`until [ -e go ]; do sleep 0.02; done; rm go; ${COUNT}`), "busy");
  await expect.poll(async () => (await get(running)).state, POLL).toBe("running");
  const asked = await attempt(sh(COUNT, { requireApproval: true }), "asking");

  const names = (items) => items.map(({ workspace }) => workspace).sort();
  const plan = await drain("old", { to: "new", dryRun: true });
  expect(names(plan.moved)).toEqual(["asking", "drifted"]);
  expect(plan).toMatchObject({ busy: [{ operation: running.id }], staleApprovals: [asked.id] });
  expect(plan.workspaces.sort()).toEqual(["asking", "busy", "drifted"]);
  expect((await sandboxes()).map(({ retiring }) => retiring)).toEqual([false, false, false]);

  const pass = await drain("old", { to: "new" }, BRIEFLY);
  expect(pass.staleApprovals).toEqual([asked.id]);
  expect(names(pass.busy)).toContain("busy");
  writeFileSync(join(of.busy.path, "go"), "");
  expect(await drain("old", { to: "new" })).toMatchObject({ busy: [], held: [] });
  expect(await sandboxes()).toEqual([]);
  expect((await settled(running)).state).toBe("completed");
  expect(await head("busy")).toEqual({ count: "ran\nran\n" });

  const { salvage } = (await sandboxes({ all: true })).find(({ id }) => id === of.drifted.id);
  expect(await result(salvage)).toEqual({ count: "ran\n", stray: "only copy" });
  expect(existsSync(of.drifted.path)).toBe(false);
  expect((await run(sh(COUNT), "drifted")).execution.environment).toBe("new");

  await approve(asked).catch(() => {});
  expect(await settled(asked)).toMatchObject({ state: "stale", effect: "none" });
  expect(await head("asking")).toEqual({ count: "ran\n" });
});

test.for(stacks)(`$name: ${SANDBOXES} sandboxes drain under load with nothing lost`, LONG, async ({ env }) => {
  const { run, drain, sandboxes, head, result } = await startWorld({ old: {}, new: {} }, {}, await env());
  const workspaces = Array.from({ length: SANDBOXES }, (_, index) => `w${index}`);
  const turn = (workspace: string, number: number) => run(sh(`echo ${workspace} ${number} >> log`), workspace);
  await Promise.all(workspaces.map((workspace) => turn(workspace, 1)));
  const old = await sandboxes({ limit: 1000 });
  expect(old).toHaveLength(SANDBOXES);
  const drifted = old.filter((_, index) => index % 4 === 0);
  for (const { id, path } of drifted) writeFileSync(join(path, "stray"), id);

  const working = workspaces.filter((_, index) => index % 3 !== 0);
  const load = Promise.all(working.map((workspace) => turn(workspace, 2).then(() => turn(workspace, 3))));
  for (let busy = true; busy; ) busy = (await drain("old", { to: "new" })).busy.length > 0;
  await load;

  expect(await sandboxes({ environment: "old" })).toEqual([]);
  for (const workspace of workspaces) {
    const turns = working.includes(workspace) ? [1, 2, 3] : [1];
    expect(await head(workspace)).toEqual({ log: turns.map((number) => `${workspace} ${number}\n`).join("") });
  }
  const released = await sandboxes({ environment: "old", all: true, limit: 1000 });
  for (const { id } of drifted) {
    expect((await result(released.find((sandbox) => sandbox.id === id).salvage)).stray).toBe(id);
  }
});

describe.runIf(hasPrograms("bwrap"))("draining Daytona", () => {
  test("a start that has the sandbox beats the drain", async () => {
    const { run, submit, settled, drain, pauseAfter, head, daytona } = await startWorld({ daytona: {} });
    await run(sh(COUNT));
    const paused = pauseAfter("prepare");
    const starting = await submit(sh(COUNT));
    const resume = await paused;
    expect(await drain("daytona", {}, BRIEFLY)).toMatchObject({ moved: [], busy: [{ operation: starting.id }] });
    expect(daytona.requests.map(({ route }) => route)).not.toContain("delete");

    resume();
    expect((await settled(starting)).state).toBe("completed");
    await drain("daytona");
    expect(await head()).toEqual({ count: "ran\nran\n" });
    expect(daytona.requests.filter(({ route }) => route === "delete")).not.toEqual([]);
  });

  test("a drain that has found the sandbox idle beats the start, which gets a new one", async () => {
    const { run, submit, settled, get, drain, pauseAfter, head } = await startWorld({ daytona: {}, new: {} });
    const first = await run(sh(COUNT));
    const paused = pauseAfter("scan");
    const draining = drain("daytona", { to: "new" });
    const resume = await paused;
    const starting = await submit(sh(COUNT));
    await expect.poll(async () => (await get(starting)).waiting?.code, POLL).toBe("sandbox_releasing");

    resume();
    expect((await draining).moved).toMatchObject([{ sandbox: first.execution.sandbox }]);
    expect(await settled(starting)).toMatchObject({ state: "completed", execution: { sandboxFresh: true } });
    expect(await head()).toEqual({ count: "ran\nran\n" });
  });

  test("a held sandbox stays until drain's recovery gets its work out", async () => {
    const limits = { unreachableSeconds: 0.2 };
    const { attempt, get, drain, head, daytona } = await startWorld({ daytona: {} }, { limits });
    const repair = daytona.inject("download", refused(500));
    const held = await attempt(sh(`${COUNT}; head -c 3000000 /dev/urandom > large`));
    expect(held.hold.kind).toBe("export_failed");
    expect(await drain("daytona")).toMatchObject({ moved: [], held: [{ operation: held.id }] });
    expect(daytona.provider.sandboxes.size).toBe(1);

    repair();
    expect(await drain("daytona")).toMatchObject({ held: [], busy: [] });
    expect((await get(held)).state).toBe("completed");
    expect((await head()).count).toBe("ran\n");
    await expect.poll(() => daytona.provider.sandboxes.size, POLL).toBe(0);
  });
});
