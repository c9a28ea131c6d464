import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { reclaimOrphans } from "../../../service/lifecycle/cleanup.js";
import { handleWakeup } from "../../../service/worker/worker.js";
import { operator, PATIENTLY } from "../../support/service.js";
import { snapshot } from "../../support/trees.js";
import { BIG_OUTPUT, BIG_TEXT, gate, type Rig, startRig } from "./rig.js";

const PAST_THE_LEASE = 60_000;
const slot = () => ({ stop: new AbortController().signal, leave() {} });
const work = (rig: Rig, id: string) => handleWakeup(rig.service.context, { kind: "operation", id }, slot());
const secondWorker = (rig: Rig) => startRig({ env: rig.env, clock: { skewMs: PAST_THE_LEASE } });

/** A command that prints, then waits until the test creates `go`. */
function waitingCommand(rig: Rig, more: object = {}) {
  const go = join(rig.home, "go");
  const request = rig.counted(
    `echo partial > out; echo started; until [ -e ${go} ]; do sleep 0.02; done; echo done > out`,
    more,
  );
  const started = (id: string, by = rig) =>
    by.service.operations.logs(operator, id, { stdout: 0, stderr: 0 }, PATIENTLY);
  return { request, started, finish: () => writeFileSync(go, "") };
}

async function history(rig: Rig) {
  const { db } = rig.service.context.ledger;
  const tables = [
    "workspaces",
    "versions",
    "operations",
    "sandboxes",
    "holds",
    "resolutions",
    "events",
    "logs",
  ] as const;
  const [{ path }] = await rig.sandboxes();
  return {
    ledger: await Promise.all(tables.map((table) => db.selectFrom(table).selectAll().execute())),
    records: await snapshot(join(rig.home, "store/journal"), { times: false }),
    disk: await snapshot(path, { times: true }),
  };
}

describe("a worker that pauses past its lease", () => {
  const script = `cat seed > copy; ${BIG_OUTPUT}; echo printed`;
  const seeded = async () => {
    const rig = await startRig({ worker: false });
    const { id } = await rig.submit("w", { kind: "write", path: "seed", content: "seed", task: "other" });
    await work(rig, id);
    const [{ id: sandbox }] = await rig.sandboxes();
    await rig.service.sandboxes.replace(operator, sandbox, { seconds: 0 });
    await handleWakeup(rig.service.context, { kind: "sandbox", id: sandbox }, slot());
    return rig;
  };

  test("before any one of its effects changes nothing when it wakes", { timeout: 300_000 }, async () => {
    const recorder = await seeded();
    recorder.effects.length = 0;
    await work(recorder, (await recorder.submit("w", recorder.counted(script))).id);
    const steps = [...new Set(recorder.effects)].filter((name) => !/submit|lease|progress|watch/.test(name));
    expect(steps).toEqual(expect.arrayContaining(["call:restore", "call:launch", "write:operation.commit"]));

    for (const step of steps) {
      const a = await seeded();
      const { id } = await a.submit("w", a.counted(script));
      const pause = gate();
      let paused = false;
      a.state.before = (name) => {
        paused ||= name === step;
        return paused && pause.pass();
      };
      const sleeping = work(a, id);
      await pause.reached;

      const b = await secondWorker(a);
      expect((await b.ended(id)).state, step).toBe("completed");
      const next = waitingCommand(b);
      const running = await b.submit("w", next.request);
      await next.started(running.id);
      const before = await history(b);
      pause.open();
      await sleeping;
      expect(await history(b), step).toEqual(before);

      next.finish();
      expect((await b.ended(running.id)).state, step).toBe("completed");
      expect(await b.files("w"), step).toEqual({ seed: "seed", copy: "seed", big: BIG_TEXT, out: "done\n" });
      expect(b.executions(), step).toBe(2);
      await Promise.all([a.service.close(), b.service.close()]);
    }
  });
});

test("a job that is delivered again while the command runs attaches to it", async () => {
  const a = await startRig();
  const command = waitingCommand(a);
  const { id } = await a.submit("w", command.request);
  await command.started(id);
  await work(a, id);

  const b = await startRig({ env: a.env, clock: { skewMs: PAST_THE_LEASE }, worker: false });
  const attached = b.pauseBefore("call:watch");
  const delivered = work(b, id);
  await attached.reached;
  attached.open();
  await b.service.startWorker();
  command.finish();
  await delivered;
  expect((await b.ended(id)).state).toBe("completed");
  expect(b.effects).not.toContain("call:launch");
  expect((await command.started(id)).stdout).toBe("started\n");
  expect(a.executions()).toBe(1);
});

test("a graceful stop leaves the action running and hands its lease back", async () => {
  const a = await startRig();
  const command = waitingCommand(a);
  const { id } = await a.submit("w", command.request);
  await command.started(id);
  await a.service.close();

  const b = await startRig({ env: a.env, worker: false });
  const row = await b.service.context.ledger.db.selectFrom("operations").selectAll().executeTakeFirst();
  expect(row).toMatchObject({ state: "running", leaseToken: null });
  await b.service.startWorker();
  command.finish();
  expect((await b.ended(id)).state).toBe("completed");
  expect(await b.files("w")).toEqual({ out: "done\n" });
  expect(b.executions()).toBe(1);
});

describe("a crash after a sandbox is created and before its id is recorded", () => {
  async function crashed() {
    const a = await startRig({ worker: false });
    const { id } = await a.submit("w", a.counted("echo x > a"));
    const crash = a.pauseBefore("write:sandbox.created");
    void work(a, id);
    await crash.reached;
    const names = () => readdirSync(join(a.home, "sandboxes"));
    expect(names()).toHaveLength(1);
    return { a, id, names, name: names()[0] };
  }

  test("is adopted by name", async () => {
    const { a, id, names, name } = await crashed();
    expect((await (await secondWorker(a)).ended(id)).execution.sandbox).toBe(name);
    expect(names()).toEqual([name]);
  });

  test("is reclaimed by name if its operation is cancelled", async () => {
    const { a, id, names, name } = await crashed();
    await a.service.operations.cancel(operator, id);
    const b = await secondWorker(a);
    expect((await b.service.sandboxes.replace(operator, name, PATIENTLY)).state).toBe("released");
    expect(names()).toEqual([]);
    expect(b.executions()).toBe(0);
  });
});

test("upkeep reclaims a sandbox that the ledger has finished with, and no other", async () => {
  const rig = await startRig();
  const { context } = rig.service;
  const kept = (await rig.sh("w", "echo x > a")).execution.sandbox;
  const adapter = await context.environments.adapter(context.config.environments.local);
  await adapter.create("sb_orphan", { owner: context.installation, tenant: "default", slot: "0a" });
  const foreign = await adapter.create("sb_foreign", { owner: "another", tenant: "default", slot: "0b" });
  await reclaimOrphans(context, new AbortController().signal);
  expect(readdirSync(join(rig.home, "sandboxes")).sort()).toEqual([kept, "sb_foreign"].sort());
  await adapter.destroy(foreign);
});

test("upkeep releases an idle sandbox", async () => {
  const rig = await startRig();
  await rig.sh("w", "echo x > a");
  const [{ path }] = await rig.sandboxes();
  rig.clock.skewMs = 1801_000;
  await rig.event("sandbox.released");
  expect(existsSync(path)).toBe(false);
  expect(await rig.sh("w", "test -f a")).toMatchObject({ state: "completed", execution: { sandboxFresh: true } });
});

test("work whose wake-up was lost is announced again", async () => {
  const rig = await startRig();
  rig.service.context.ledger.announce = () => {};
  expect((await rig.sh("w", "echo x > a")).state).toBe("completed");
});

describe("cancelling", () => {
  test("a running command ends it and keeps its files as salvage", async () => {
    const rig = await startRig();
    const command = waitingCommand(rig);
    const { id } = await rig.submit("w", command.request);
    const queued = await rig.submit("w", rig.counted("true"));
    await command.started(id);
    expect(await rig.service.operations.cancel(operator, queued.id)).toMatchObject({
      state: "cancelled",
      effect: "none",
    });
    await rig.service.operations.cancel(operator, id);
    expect(await rig.ended(id)).toMatchObject({ state: "cancelled", effect: "occurred", handoff: null });
    expect(await rig.filesOf((await rig.service.operations.trees(operator, id)).result)).toEqual({ out: "partial\n" });
    expect(rig.executions()).toBe(1);
  });

  test("before the start wins against the worker that is about to make it", async () => {
    const rig = await startRig({ worker: false });
    const { id } = await rig.submit("w", rig.counted("true"));
    const start = rig.pauseBefore("write:operation.start");
    const working = work(rig, id);
    await start.reached;
    await rig.service.operations.cancel(operator, id);
    start.open();
    await working;
    expect(await rig.get(id)).toMatchObject({ state: "cancelled", effect: "none" });
    expect(rig.executions()).toBe(0);
  });

  test("spends the ticket, so a launch that arrives late does nothing", async () => {
    const a = await startRig({ worker: false });
    const { id } = await a.submit("w", a.counted("true"));
    const launch = a.pauseBefore("call:launch");
    const late = work(a, id);
    await launch.reached;
    await a.service.operations.cancel(operator, id);
    expect(await (await secondWorker(a)).ended(id)).toMatchObject({ state: "cancelled", effect: "none" });
    launch.open();
    await late;
    expect(a.executions()).toBe(0);
  });
});

test("a sandbox that never answers again is kept, and in time gives up its place under the limit", async () => {
  const rig = await startRig({ config: { limits: { sandboxesPerTenant: 1 } } });
  await rig.sh("w", "true");
  const [lost] = await rig.sandboxes();
  const lose = ({ handle, deliver }) => (handle.name === lost.id ? Promise.reject(new Error("no route")) : deliver());
  rig.intercept("call:scan", lose, Infinity);
  await rig.service.sandboxes.replace(operator, lost.id, PATIENTLY);
  const { id } = await rig.submit("other", rig.counted("true"));
  await expect.poll(async () => (await rig.get(id)).waiting?.code, { timeout: 60_000 }).toBe("sandbox_limit");
  rig.clock.skewMs += 11 * 60_000;
  expect((await rig.ended(id)).state).toBe("completed");
  expect(await rig.sandboxes()).toContainEqual(expect.objectContaining({ id: lost.id, state: "releasing" }));
});
