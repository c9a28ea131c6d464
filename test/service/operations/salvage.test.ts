import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { operator, PATIENTLY } from "../../support/service.js";
import { BIG_OUTPUT, BIG_TEXT, type Rig, startRig } from "./rig.js";

async function salvages({ service, filesOf }: Rig) {
  const { items } = await service.operations.list(operator, { salvage: true });
  return Promise.all(items.map(async ({ id }) => filesOf((await service.operations.trees(operator, id)).result)));
}

describe("salvage never becomes the head", () => {
  test("a checkpoint after a failed run commits only what changed since", async () => {
    const rig = await startRig();
    await rig.sh("w", "echo good > f; echo kept > g");
    await rig.sh("w", "echo bad > f; rm g; echo junk > h; exit 1");
    expect(await rig.run("w", { kind: "checkpoint" })).toMatchObject({ state: "completed", handoff: { version: 1 } });
    writeFileSync(join((await rig.sandboxes())[0].path, "by-hand"), "mine");
    await rig.run("w", { kind: "checkpoint" });
    expect(await rig.files("w")).toEqual({ f: "good\n", g: "kept\n", "by-hand": "mine" });
  });

  test.each([
    ["is empty", []],
    ["has an image's file", ["from-image"]],
  ])("a lost sandbox that a late create makes anew is gone, and deletes nothing if it %s", async (_, brought) => {
    let createAgain: () => Promise<unknown>;
    const rig = await startRig();
    rig.intercept("adapter:create", ({ deliver }) => {
      createAgain = deliver;
      return deliver();
    });
    await rig.sh("w", "echo good > f");
    const [{ path }] = await rig.sandboxes();
    rig.intercept("call:scan", async ({ adapter, handle, deliver }) => {
      await adapter.destroy(handle);
      await createAgain();
      for (const name of brought) writeFileSync(join(path, name), "");
      return deliver();
    });
    expect(await rig.run("w", { kind: "checkpoint" })).toMatchObject({
      state: "failed",
      error: { code: "sandbox_gone" },
    });
    expect((await rig.sh("w", "cp f g")).state).toBe("completed");
    expect(await rig.files("w")).toEqual({ f: "good\n", g: "good\n" });

    for (const name of ["f", "g"]) rmSync(join((await rig.sandboxes())[0].path, name));
    await rig.run("w", { kind: "checkpoint" });
    expect(await rig.files("w")).toEqual({});
  });

  test("an edit on top of a failed run's file is a conflict", async () => {
    const rig = await startRig();
    await rig.sh("w", "echo good > f");
    await rig.sh("w", "echo bad > f; exit 1");
    writeFileSync(join((await rig.sandboxes())[0].path, "f"), "bad, edited");
    expect((await rig.run("w", { kind: "checkpoint" })).hold.conflicts).toMatchObject([{ path: "f" }]);
    expect(await rig.files("w")).toEqual({ f: "good\n" });
  });

  test("a checkpoint does not bring back the abandoned side of a conflict", async () => {
    const rig = await startRig();
    await rig.sh("w", "echo base > f");
    const commit = rig.pauseBefore("write:operation.ended");
    const late = await rig.submit("w", rig.counted("echo late > f; echo extra > g", { task: "late" }));
    await commit.reached;
    await rig.sh("w", "echo first > f");
    commit.open();
    await rig.settle(late.id);
    await rig.service.holds.abandon(operator, late.id, {});
    expect((await rig.run("w", { kind: "checkpoint", task: "late" })).state).toBe("completed");
    expect(await rig.files("w")).toEqual({ f: "first\n" });
  });

  test("what a failed checkpoint found is still committed by the next", async () => {
    const rig = await startRig();
    await rig.sh("w", "echo good > f");
    writeFileSync(join((await rig.sandboxes())[0].path, "by-hand"), "mine");
    expect((await rig.run("w", { kind: "checkpoint", outputs: [{ path: "absent" }] })).state).toBe("failed");
    await rig.run("w", { kind: "checkpoint" });
    expect(await rig.files("w")).toEqual({ f: "good\n", "by-hand": "mine" });
  });
});

describe.each(["call:restore", "write:operation.start"])("after an operation is cancelled at %s", (point) => {
  async function cancelledWhilePreparing(used: boolean) {
    const rig = await startRig();
    if (used) await rig.sh("w", "echo old > old; echo one > f");
    await rig.sh("w", "rm -f old; mkdir d; echo new > d/new; echo two > f", { task: "other" });
    const pause = rig.pauseBefore(point);
    const { id } = await rig.submit("w", rig.counted("true"));
    await pause.reached;
    await rig.service.operations.cancel(operator, id);
    const resumed = rig.pauseBefore(point === "call:restore" ? "call:prepare" : "none");
    pause.open();
    if (point === "call:restore") await resumed.reached.then(resumed.open);
    return { rig, sandbox: (await rig.sandboxes()).find(({ task }) => task === "main") };
  }

  test.each([true, false])("the next one keeps a file put there by hand (used before: %s)", async (used) => {
    const { rig, sandbox } = await cancelledWhilePreparing(used);
    writeFileSync(join(sandbox.path, "d", "by-hand"), "only copy");
    expect((await rig.sh("w", "test ! -e d/by-hand")).state).toBe("completed");
    expect(await salvages(rig)).toEqual([{ f: "two\n", "d/new": "new\n", "d/by-hand": "only copy" }]);
  });

  test.each([true, false])("a release keeps it too (used before: %s)", async (used) => {
    const { rig, sandbox } = await cancelledWhilePreparing(used);
    writeFileSync(join(sandbox.path, "by-hand"), "only copy");
    await rig.service.sandboxes.replace(operator, sandbox.id, PATIENTLY);
    expect(await salvages(rig)).toMatchObject([{ "by-hand": "only copy" }]);
  });

  test("what the restore itself wrote is no drift", async () => {
    const { rig } = await cancelledWhilePreparing(true);
    await rig.sh("w", "echo three > f", { task: "other" });
    expect((await rig.sh("w", "grep three f")).state).toBe("completed");
    expect(await salvages(rig)).toEqual([]);
  });
});

test("a file that appears during a restore is kept as salvage", async () => {
  const rig = await startRig();
  await rig.sh("w", "echo one > f");
  await rig.sh("w", "echo two > f", { task: "other" });
  rig.intercept("call:restore", ({ handle, deliver }) => {
    writeFileSync(join(handle.path, "by-hand"), "only copy");
    return deliver();
  });
  expect((await rig.sh("w", "test ! -e by-hand")).state).toBe("completed");
  expect(await salvages(rig)).toEqual([{ f: "two\n", "by-hand": "only copy" }]);
});

test("a sandbox that is given up before its first action is kept until a file put there by hand is stored", async () => {
  const rig = await startRig();
  await rig.sh("w", "echo one > f", { task: "other" });
  const breaks = ({ handle }) => {
    writeFileSync(join(handle.path, "by-hand"), "only copy");
    return Promise.reject(new Error("the connection was reset"));
  };
  const scan = rig.pauseBefore("write:sandbox.mark");
  rig.intercept("call:restore", ({ handle }) => {
    rig.intercept(
      "call:prepare",
      (call) => (call.handle.name === handle.name ? breaks(call) : call.deliver()),
      Infinity,
    );
    return breaks({ handle });
  });
  const { id } = await rig.submit("w", rig.counted("true"));
  await scan.reached;
  rig.intercept("call:scan", breaks);
  scan.open();
  await rig.event("sandbox.released");
  expect(await salvages(rig)).toEqual([{ "by-hand": "only copy" }]);
  expect((await rig.settle(id)).state).toBe("completed");
});

describe("an abandoned operation", () => {
  async function heldExport() {
    const rig = await startRig();
    await rig.sh("w", "echo base > f");
    writeFileSync(join((await rig.sandboxes())[0].path, "earlier"), "drift from before");
    rig.afterSeal(async () => {
      rig.state.storeDown = true;
    });
    const held = await rig.sh("w", BIG_OUTPUT);
    expect(held.hold.kind).toBe("export_failed");
    return { rig, held };
  }

  test("links to what its sandbox's release stored", async () => {
    const { rig, held } = await heldExport();
    const release = rig.pauseBefore("write:sandbox.mark");
    const abandoned = await rig.service.holds.abandon(operator, held.id, {});
    expect(abandoned.salvagedAs).toEqual({ state: "pending", operation: null });
    rig.state.storeDown = false;
    release.open();
    await rig.event("sandbox.released");
    const { salvagedAs } = await rig.get(held.id);
    expect(salvagedAs.state).toBe("stored");
    for (const id of [held.id, salvagedAs.operation]) {
      const { result } = await rig.service.operations.trees(operator, id);
      expect(await rig.filesOf(result)).toEqual({ f: "base\n", big: BIG_TEXT });
    }
  });

  test("is not made the head by a checkpoint that comes before the release", async () => {
    const { rig, held } = await heldExport();
    const checkpoint = await rig.submit("w", { kind: "checkpoint" });
    const release = rig.pauseBefore("write:sandbox.mark");
    await rig.service.holds.abandon(operator, held.id, {});
    rig.state.storeDown = false;
    expect(await rig.settle(checkpoint.id)).toMatchObject({ state: "failed", error: { code: "no_sandbox" } });
    release.open();
    await rig.event("sandbox.released");
    expect(await rig.files("w")).toEqual({ f: "base\n" });
    expect((await rig.get(held.id)).salvagedAs.state).toBe("stored");
  });

  test("says so when nothing could be stored", async () => {
    const { rig, held } = await heldExport();
    rig.state.unreachable = true;
    await rig.service.holds.abandon(operator, held.id, {});
    rig.state.storeDown = false;
    await rig.event("sandbox.released");
    expect((await rig.get(held.id)).salvagedAs).toEqual({ state: "none", operation: null });
  });
});
