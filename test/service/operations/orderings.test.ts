import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../../exporters/format/digest.js";
import { NO_BODY } from "../../../exporters/format/frame.js";
import { PackBuilder, unpack } from "../../../exporters/format/pack.js";
import { SandboxBusy } from "../../../sandbox-adapters/adapter.js";
import { operator, PATIENTLY } from "../../support/service.js";
import { BIG_OUTPUT, BIG_TEXT, backUpDisk, type Call, type Rig, startRig } from "./rig.js";

/** Lets every pause between attempts pass at once. */
function hurry(rig: Rig) {
  rig.intercept(
    "write:operation.fault",
    async ({ deliver }) => {
      const result = await deliver();
      rig.clock.skewMs += 9000;
      return result;
    },
    Infinity,
  );
}

describe("a restore that goes wrong", () => {
  const faults = {
    async "fails on the second of three files"({ adapter, handle, request }: Call) {
      const steps = request.header.steps.filter(({ path }) => path === "a");
      await adapter.call(handle, { ...request, header: { ...request.header, steps } }, AbortSignal.timeout(60_000));
      return { header: { error: { code: "file_error", message: "cannot write b" } }, body: NO_BODY };
    },
    "reports success having written nothing": async () => ({ header: {}, body: NO_BODY }),
  };
  test.each(Object.entries(faults))("and %s runs nothing", async (_, fault) => {
    const rig = await startRig();
    const first = await rig.sh("w", "echo 1 > a; echo 2 > b; echo 3 > c");
    await rig.service.sandboxes.replace(operator, first.execution.sandbox, PATIENTLY);
    hurry(rig);
    rig.intercept("call:restore", fault, Infinity);
    const failed = await rig.run("w", rig.counted("rm a"));
    expect(failed).toMatchObject({ state: "failed", effect: "none", error: { code: "restore_failed" }, salvage: null });
    expect(rig.executions()).toBe(0);
    expect((await rig.service.workspaces.get(operator, "w")).head).toBe(1);

    rig.intercept("call:restore", fault, 1);
    expect((await rig.run("w", rig.counted("cat a b c > all"))).state).toBe("completed");
    expect((await rig.files("w")).all).toBe("1\n2\n3\n");
    expect((await rig.service.operations.list(operator, { salvage: true })).items).toEqual([]);
  });
});

describe("a packer that dies midway", () => {
  const shortened = {
    "leaves an object out": (builder: PackBuilder) => builder,
    "names the short bytes by their own digest": (builder: PackBuilder, _: string, bytes: Buffer) =>
      builder.add(sha256(bytes.subarray(0, 1000)), bytes.subarray(0, 1000)),
    "names the short bytes by the sealed digest": (builder: PackBuilder, digest: string, bytes: Buffer) =>
      builder.add(digest, bytes.subarray(0, 1000)),
  };
  test.each(Object.entries(shortened))("and %s publishes nothing", async (_, repack) => {
    const rig = await startRig();
    const fault = async ({ deliver }: Call) => {
      const { header, body } = await deliver();
      const builder = new PackBuilder();
      for (const [digest, bytes] of await unpack(body)) repack(builder, digest, bytes);
      return { header, body: await builder.finish() };
    };
    rig.intercept("call:objects", fault, Infinity);
    const held = await rig.run("w", rig.counted(BIG_OUTPUT));
    expect(held).toMatchObject({ state: "held", handoff: null, hold: { kind: "export_failed" } });
    expect(await rig.files("w")).toEqual({});

    rig.intercept("call:objects", fault, 0);
    expect((await rig.recover(held.id)).state).toBe("completed");
    expect(await rig.files("w")).toEqual({ big: BIG_TEXT });
    expect(rig.executions()).toBe(1);
  });
});

describe("a store that acknowledges a write and", () => {
  const flipped = (bytes: Buffer) => bytes.map((byte, index) => (index === bytes.length - 3 ? byte ^ 1 : byte));
  const faults = {
    drops: async () => {},
    corrupts: ({ store, key, bytes }) => store.create(key, flipped(bytes)),
    truncates: ({ store, key, bytes }) => store.create(key, bytes.subarray(0, -1)),
  };
  test.each(Object.entries(faults))("%s a pack never yields completed", async (_, fault) => {
    const rig = await startRig();
    rig.intercept("store:packs", fault, Infinity);
    const held = await rig.run("w", rig.counted("echo result > out"));
    expect(held).toMatchObject({ state: "held", handoff: null, hold: { cause: { code: "store_corrupt" } } });
    expect(await rig.files("w")).toEqual({});

    rig.intercept("store:packs", fault, 0);
    expect((await rig.ended(held.id)).state).toBe("completed");
    expect(await rig.files("w")).toEqual({ out: "result\n" });
    expect(rig.executions()).toBe(1);
  });

  test.each(Object.entries(faults))("%s the commit's record never yields completed", async (_, fault) => {
    const rig = await startRig();
    rig.afterSeal(async () => rig.intercept("store:journal", fault, Infinity));
    const stopped = rig.pauseBefore("write:operation.fault");
    const { id } = await rig.submit("w", rig.counted("echo result > out"));
    await stopped.reached;
    expect(await rig.get(id)).toMatchObject({ state: "exporting", handoff: null });
    expect((await rig.service.operations.cancel(operator, id)).cancelRequested).toBe(false);

    rig.intercept("store:journal", fault, 0);
    stopped.open();
    expect(await rig.ended(id)).toMatchObject({ state: "completed", handoff: { version: 1 } });
    expect(rig.executions()).toBe(1);
  });

  test("drops the start record never launches", async () => {
    const rig = await startRig();
    hurry(rig);
    rig.intercept("store:journal", faults.drops, Infinity);
    const failed = await rig.run("w", rig.counted("echo result > out"));
    expect(failed).toMatchObject({ state: "failed", effect: "none", error: { code: "store_corrupt" } });
    expect(rig.executions()).toBe(0);
  });
});

describe("between seal and export", () => {
  test("a sandbox that stops is restarted and exported", async () => {
    const rig = await startRig();
    rig.afterSeal(({ adapter, handle }) => adapter.stop(handle));
    expect((await rig.run("w", rig.counted(BIG_OUTPUT))).state).toBe("completed");
    expect(rig.effects).toContain("adapter:inspect");
    expect(await rig.files("w")).toEqual({ big: BIG_TEXT });
    expect(rig.executions()).toBe(1);
  });

  test("a sandbox that is destroyed loses the artifact, keeps the receipt and blocks the next turn", async () => {
    const rig = await startRig();
    rig.afterSeal(({ adapter, handle }) => adapter.destroy(handle));
    const held = await rig.run("w", rig.counted(BIG_OUTPUT, { outputs: [{ path: "big" }] }));
    expect(held).toMatchObject({
      state: "held",
      effect: "occurred",
      execution: { outcome: "succeeded", outputs: [{ digest: `sha256:${sha256(BIG_TEXT)}` }] },
      hold: { kind: "artifact_lost", allowed: ["recover", "re-execute", "abandon"] },
    });
    const next = await rig.run("w", rig.counted("true", { task: "other" }));
    expect(next).toMatchObject({ state: "queued", blockedBy: [held.id] });
    expect((await rig.get(held.id)).hold.blocks).toEqual([next.id]);
    expect(rig.executions()).toBe(1);
  });

  test("one answer of missing does not make a sandbox gone", async () => {
    const rig = await startRig();
    rig.intercept("call:objects", () => Promise.reject(new Error("502")));
    rig.intercept("adapter:inspect", async () => "missing", 2);
    expect((await rig.run("w", rig.counted(BIG_OUTPUT))).state).toBe("completed");
    expect(
      (
        await rig.service.holds.list(operator, {
          operation: (await rig.service.operations.list(operator, {})).items[0].id,
        })
      ).items,
    ).toEqual([]);
  });

  test("an output that is renamed is found by its digest", async () => {
    const rig = await startRig();
    rig.afterSeal(async () => Object.assign(rig.state, { storeDown: true }));
    const held = await rig.run("w", rig.counted(BIG_OUTPUT));
    const [{ path }] = await rig.sandboxes();
    await rename(join(path, "big"), join(path, "elsewhere"));
    rig.state.storeDown = false;
    expect((await rig.recover(held.id)).state).toBe("completed");
    expect(await rig.files("w")).toEqual({ big: BIG_TEXT });
    expect(rig.executions()).toBe(1);
  });
});

describe("a disk that rolls back", () => {
  test("between turns is noticed, and the verified head is restored", async () => {
    const rig = await startRig();
    let rollBack: () => Promise<void>;
    rig.afterSeal(async (call) => {
      rollBack = await backUpDisk(call, rig.home);
    });
    await rig.sh("w", "echo 1 > a");
    await rig.sh("w", "echo 2 > a");
    await rollBack();
    const third = await rig.sh("w", "cp a seen");
    expect(third.execution.sandboxFresh).toBe(false);
    expect(await rig.files("w")).toEqual({ a: "2\n", seen: "2\n" });
  });

  test.each(["launch", "cancel"])("after the action makes a replayed %s unknown, never a second run", async (call) => {
    const rig = await startRig();
    rig.intercept("call:launch", async (launch) => {
      const { adapter, handle, request } = launch;
      const rollBack = await backUpDisk(launch, rig.home);
      const send = (changes: object) =>
        adapter.call(handle, { ...request, header: { ...request.header, ...changes } }, AbortSignal.timeout(60_000));
      expect((await send({ waitMs: 30_000 })).header.status.state).toBe("sealed");
      await rollBack();
      return send({ call, kill: true });
    });
    const held = await rig.run("w", rig.counted("echo result > out"));
    expect(held).toMatchObject({ state: "held", effect: "possible", hold: { kind: "outcome_unknown" } });
    expect(await rig.recover(held.id)).toMatchObject({ effect: "possible", hold: { digest: held.hold.digest } });
    expect(rig.executions()).toBe(1);
  });
});

test("a restore that is replayed after the launch is refused, and the results are intact", async () => {
  const rig = await startRig();
  const first = await rig.sh("w", "echo base > a");
  await rig.service.sandboxes.replace(operator, first.execution.sandbox, PATIENTLY);
  const restores: Call[] = [];
  const replies = [];
  rig.intercept("call:restore", (call) => restores.push(call) && call.deliver(), Infinity);
  rig.afterSeal(async () => {
    for (const { deliver } of restores) replies.push((await deliver()).header.error?.code);
  });
  expect((await rig.run("w", rig.counted("seq 1 400000 > a"))).state).toBe("completed");
  expect(replies.length).toBeGreaterThan(0);
  for (const code of replies) expect(["fenced", "claimed"]).toContain(code);
  expect(await rig.files("w")).toEqual({ a: BIG_TEXT });
});

test("a quota or rate limit is waited out without spending the approval", async () => {
  const rig = await startRig();
  const approver = { ...operator, name: "approver" };
  const waiting = await rig.run("w", rig.counted("echo x > a", { requireApproval: true }));
  rig.intercept("adapter:create", () => Promise.reject(new SandboxBusy("quota reached", 1)), 10);
  const lastRefusal = gateAfter(rig, "write:operation.fault", 10);
  await rig.service.operations.approve(approver, waiting.id, { digest: waiting.operationDigest });
  await lastRefusal;
  expect(await rig.get(waiting.id)).toMatchObject({
    effect: "none",
    approval: { used: false },
    waiting: { code: "provider_busy" },
  });
  expect(await rig.ended(waiting.id)).toMatchObject({ state: "completed", approval: { used: true } });
  expect(rig.executions()).toBe(1);
});

function gateAfter(rig: Rig, name: string, times: number) {
  return new Promise<void>((resolve) => {
    let seen = 0;
    rig.intercept(name, ({ deliver }) => deliver().finally(() => ++seen === times && resolve()), times);
  });
}

test("drift is stored as salvage before a sandbox is overwritten or released", async () => {
  const rig = await startRig();
  const first = await rig.sh("w", "echo 1 > a");
  const [{ path }] = await rig.sandboxes();
  writeFileSync(join(path, "notes"), "by hand");
  await rig.sh("w", "ls > listing");
  expect((await rig.files("w")).listing).toBe("a\nlisting\n");
  writeFileSync(join(path, "a"), "edited");
  await rig.service.sandboxes.replace(operator, first.execution.sandbox, PATIENTLY);
  expect(existsSync(path)).toBe(false);

  const { items } = await rig.service.operations.list(operator, { salvage: true });
  const trees = await Promise.all(items.map(({ id }) => rig.service.operations.trees(operator, id)));
  expect(await Promise.all(trees.map(({ result }) => rig.filesOf(result)))).toEqual([
    { a: "edited", listing: "a\nlisting\n" },
    { a: "1\n", notes: "by hand" },
  ]);
});

test("a release puts back what the store has lost before it destroys the last copy", async () => {
  const rig = await startRig();
  const first = await rig.sh("w", BIG_OUTPUT);
  await rename(join(rig.home, "store/packs"), join(rig.home, "lost-packs"));
  const released = await rig.service.sandboxes.replace(operator, first.execution.sandbox, PATIENTLY);
  expect(released).toMatchObject({ state: "released", salvage: null });
  expect(await rig.files("w")).toEqual({ big: BIG_TEXT });
});

test("a store folder that is swapped for an empty one takes no commit", async () => {
  const rig = await startRig();
  const [store, away] = [join(rig.home, "store"), join(rig.home, "unmounted")];
  rig.afterSeal(() => rename(store, away));
  const held = await rig.run("w", rig.counted("echo result > out"));
  expect(held.hold).toMatchObject({ kind: "export_failed", cause: { code: "store_mismatch" } });

  const between = rig.pauseBefore("write:lease.claim");
  const recovering = rig.recover(held.id);
  await between.reached;
  await rm(store, { recursive: true, force: true });
  await rename(away, store);
  between.open();
  await recovering;
  expect((await rig.ended(held.id)).state).toBe("completed");
  expect(await rig.files("w")).toEqual({ out: "result\n" });
  expect(rig.executions()).toBe(1);
});

test("new work is not deduplicated against a pack that has rotted", async () => {
  const rig = await startRig();
  await rig.sh("first", BIG_OUTPUT);
  const packs = readdirSync(join(rig.home, "store/packs"), { recursive: true, withFileTypes: true });
  for (const pack of packs.filter((entry) => entry.isFile())) {
    const file = join(pack.parentPath, pack.name);
    const bytes = readFileSync(file);
    bytes[bytes.length >> 1] ^= 1;
    writeFileSync(file, bytes);
  }
  const second = await rig.sh("second", BIG_OUTPUT);
  expect(second.handoff.bytesUploaded).toBeGreaterThan(100_000);
  expect(await rig.files("second")).toEqual({ big: BIG_TEXT });
  expect(await rig.files("first")).toEqual({ big: BIG_TEXT });
});
