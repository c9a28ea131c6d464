import { existsSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { labelled, sha256 } from "../../../exporters/format/digest.js";
import { reclaimOrphans, retireIdleSandboxes } from "../../../service/lifecycle/cleanup.js";
import { viewOf } from "../../../service/sandboxes/connection.js";
import { handleWakeup } from "../../../service/worker/worker.js";
import { stacks } from "../../support/servers.js";
import { operator, PATIENTLY, type ServiceOptions } from "../../support/service.js";
import { BIG_OUTPUT, BIG_TEXT, type Call, startRig } from "./rig.js";

const IMPATIENT = { limits: { unreachableSeconds: 0.001 } };
const rival = { ...operator, name: "rival" };

/** The sealed file is moved out of the sandbox; `putBack` returns it. */
async function artifactLost(options: ServiceOptions = {}) {
  const rig = await startRig(options);
  const away = join(rig.home, "away");
  rig.afterSeal(async ({ handle }) => renameSync(join(handle.path, "big"), away));
  const held = await rig.run("w", rig.counted(BIG_OUTPUT));
  expect(held.hold.kind).toBe("artifact_lost");
  const [{ path }] = await rig.sandboxes();
  return { rig, held, path, putBack: () => renameSync(away, join(path, "returned")) };
}

/** The launch's reply is lost, and with it the way to the sandbox. */
async function outcomeUnknown(script: string, launched: boolean) {
  const rig = await startRig({ config: IMPATIENT });
  let late: Call;
  rig.intercept("call:launch", async (call) => {
    late = call;
    if (launched) await call.deliver();
    rig.state.unreachable = true;
    throw new Error("connection reset");
  });
  const held = await rig.run("w", rig.counted(script.replace("HOME", rig.home)));
  expect(held).toMatchObject({ effect: "possible", execution: null, hold: { kind: "outcome_unknown" } });
  return { rig, held, late };
}

test("export_failed cannot be re-executed, blocks the workspace, and heals once the store is back", async () => {
  const rig = await startRig();
  rig.afterSeal(async () => Object.assign(rig.state, { storeDown: true }));
  const held = await rig.run("w", rig.counted("echo result > out"));
  expect(held).toMatchObject({
    execution: { outcome: "succeeded" },
    hold: { kind: "export_failed", allowed: ["recover", "abandon"], cause: { code: "store_unavailable" } },
  });
  await expect(rig.reExecute(held)).rejects.toMatchObject({ code: "not_allowed" });
  await expect(rig.service.sandboxes.replace(operator, held.hold.sandbox, PATIENTLY)).rejects.toMatchObject({
    code: "sandbox_held",
  });
  expect((await rig.recover(held.id)).hold).toMatchObject({
    digest: held.hold.digest,
    lastLook: { code: "store_unavailable" },
  });
  const next = await rig.run("w", rig.counted("cp out seen", { task: "other" }));
  expect(next.blockedBy).toEqual([held.id]);

  rig.state.storeDown = false;
  rig.clock.skewMs += 20_000;
  expect((await rig.ended(next.id)).state).toBe("completed");
  expect(await rig.files("w")).toEqual({ out: "result\n", seen: "result\n" });
  expect((await rig.event("hold.resolved")).data).toMatchObject({ action: "recover", by: "handoff" });
  expect(rig.executions()).toBe(2);
});

test("a changed diagnosis resolves one hold and opens another, with nothing starting in between", async () => {
  const rig = await startRig();
  let sandbox: Call;
  rig.afterSeal(async (call) => {
    sandbox = call;
    rig.state.storeDown = true;
  });
  const held = await rig.run("w", rig.counted(BIG_OUTPUT));
  const next = await rig.submit("w", rig.counted("true", { task: "other" }));
  await sandbox.adapter.destroy(sandbox.handle);
  rig.state.storeDown = false;
  expect((await rig.recover(held.id)).hold.kind).toBe("artifact_lost");
  const { items } = await rig.service.holds.list(operator, { operation: held.id });
  expect(items.map(({ kind, resolution }) => [kind, resolution?.action])).toEqual([
    ["export_failed", "recover"],
    ["artifact_lost", undefined],
  ]);
  await expect(rig.service.holds.abandon(operator, held.id, { hold: held.hold.digest })).rejects.toMatchObject({
    code: "already_resolved",
  });
  expect((await rig.settle(next.id)).blockedBy).toEqual([held.id]);
  expect(rig.executions()).toBe(1);
});

describe("recovering an unknown outcome", () => {
  test("stores the result if it ran", async () => {
    const { rig, held } = await outcomeUnknown("echo result > out; echo printed", true);
    expect((await rig.recover(held.id)).hold.lastLook.code).toBe("sandbox_unreachable");
    rig.state.unreachable = false;
    await rig.recover(held.id);
    expect(await rig.ended(held.id)).toMatchObject({ state: "completed", effect: "occurred" });
    expect(await rig.files("w")).toEqual({ out: "result\n" });
    expect((await rig.service.operations.logs(operator, held.id, { stdout: 0, stderr: 0 })).stdout).toBe("printed\n");
    expect(rig.executions()).toBe(1);
  });

  test("keeps looking if it is still running", async () => {
    const { rig, held } = await outcomeUnknown("until [ -e HOME/away ]; do sleep 0.02; done; echo late > out", true);
    rig.state.unreachable = false;
    expect((await rig.recover(held.id)).hold.lastLook.code).toBe("still_running");
    renameSync(join(rig.home, "executions"), join(rig.home, "away"));
    expect((await rig.ended(held.id)).state).toBe("completed");
    expect(await rig.files("w")).toEqual({ out: "late\n" });
    expect(rig.executions()).toBe(0);
  });

  test("launches nothing if it never ran, and makes sure that it never will", async () => {
    const { rig, held, late } = await outcomeUnknown("echo result > out", false);
    rig.state.unreachable = false;
    expect(await rig.recover(held.id)).toMatchObject({
      state: "failed",
      effect: "none",
      error: { code: "not_started" },
    });
    const reply = await late.adapter.call(late.handle, late.request, AbortSignal.timeout(60_000));
    expect(reply.header.status.state).toBe("withdrawn");
    expect(rig.executions()).toBe(0);
  });

  test("is given no way to launch or to change a file", () => {
    expect(Object.keys(viewOf(undefined)).sort()).toEqual(["scan", "source", "watch", "withdraw"]);
  });
});

describe.each(stacks)("resolutions on $name", (stack) => {
  const lost = async (options: ServiceOptions = {}) => artifactLost({ ...options, env: await stack.env() });

  test("a fruitless look resolves nothing, and a later one finds the bytes", async () => {
    const { rig, held, putBack } = await lost();
    expect((await rig.recover(held.id)).hold).toMatchObject({ digest: held.hold.digest, resolution: null });
    putBack();
    expect(await rig.recover(held.id)).toMatchObject({ state: "completed", execution: held.execution, hold: null });
    expect(await rig.files("w")).toEqual({ big: BIG_TEXT });
    await expect(rig.reExecute(held)).rejects.toMatchObject({ code: "already_resolved" });
    expect(rig.executions()).toBe(1);
  });

  test("re-executing makes one linked operation at the front, which needs its own approval", async () => {
    const { rig, held } = await lost();
    const behind = await rig.submit("w", rig.counted("wc -l < big > lines"));
    await rig.service.workspaces.put(operator, "w", { approval: { required: ["exec"] } });
    const attempts = await Promise.allSettled(Array.from({ length: 10 }, () => rig.reExecute(held, rival)));
    const [winner, ...others] = attempts.filter(({ status }) => status === "fulfilled").map(({ value }) => value);
    expect(others).toEqual([]);
    for (const { reason } of attempts.filter(({ status }) => status === "rejected")) {
      expect(reason).toMatchObject({ code: "already_resolved", details: { resolution: { successor: winner.id } } });
    }
    expect(await rig.get(held.id)).toMatchObject({
      state: "superseded",
      supersededBy: winner.id,
      execution: held.execution,
    });

    const { state, operationDigest: digest, supersedes } = await rig.settle(winner.id);
    expect([state, supersedes]).toEqual(["awaiting_approval", held.id]);
    for (const submitter of [operator, rival]) {
      await expect(rig.service.operations.approve(submitter, winner.id, { digest })).rejects.toMatchObject({
        code: "self_approval",
      });
    }
    await rig.service.workspaces.put(operator, "w", { approval: null });
    await rig.service.operations.approve({ ...operator, name: "third" }, winner.id, { digest });
    expect((await rig.ended(behind.id)).state).toBe("completed");
    expect((await rig.files("w")).lines).toBe("400000\n");
    expect(rig.executions()).toBe(3);
  });

  test("a recovery that loses after its last look changes nothing", async () => {
    const { rig, held, putBack } = await lost();
    putBack();
    const commit = rig.pauseBefore("write:operation.commit");
    const recovering = rig.recover(held.id);
    await commit.reached;
    const successor = await rig.reExecute(held, rival);
    commit.open();
    expect(await recovering).toMatchObject({ state: "superseded", handoff: null });
    expect(await rig.ended(successor.id)).toMatchObject({ state: "completed", handoff: { version: 1 } });
    expect((await rig.service.workspaces.versions(operator, "w", {})).items.map(({ operation }) => operation)).toEqual([
      successor.id,
    ]);
    expect(await rig.files("w")).toEqual({ big: BIG_TEXT });
    expect(rig.executions()).toBe(2);
  });

  test.each(["re-execute", "abandon"])("a %s that loses after its last look changes nothing", async (action) => {
    const { rig, held, path, putBack } = await lost();
    const write = rig.pauseBefore(`write:hold.${action}`);
    const losing = action === "abandon" ? rig.service.holds.abandon(rival, held.id, {}) : rig.reExecute(held, rival);
    await write.reached;
    putBack();
    const recovered = await rig.recover(held.id);
    write.open();
    await expect(losing).rejects.toMatchObject({
      code: "already_resolved",
      details: { resolution: { action: "recover" } },
    });
    expect((await rig.service.operations.list(operator, {})).items).toEqual([recovered]);
    expect(await rig.sandboxes()).toMatchObject([{ state: "running", retiring: false }]);
    expect(readFileSync(join(path, "returned"), "utf8")).toBe(BIG_TEXT);
    expect(rig.executions()).toBe(1);
  });

  test("a resolver that dies after winning is resumed, and re-executes once", async () => {
    const { rig, held } = await lost();
    await rig.service.close();
    const dying = await startRig({ env: rig.env, worker: false });
    dying.intercept("write:hold.re-execute", ({ deliver }) => deliver().then(() => Promise.reject(new Error("died"))));
    await expect(dying.reExecute(held)).rejects.toThrow("died");

    const next = await startRig({ env: rig.env });
    await expect(next.reExecute(held)).rejects.toMatchObject({ code: "already_resolved" });
    expect((await next.ended((await next.get(held.id)).supersededBy)).state).toBe("completed");
    expect(await next.files("w")).toEqual({ big: BIG_TEXT });
    expect(next.executions()).toBe(2);
  });
});

test("a resolution that names equal JSON in other bytes is refused", async () => {
  const { rig, held, path } = await artifactLost();
  const { body } = await rig.service.context.ledger.db.selectFrom("holds").select("body").executeTakeFirst();
  const respaced = labelled(sha256(JSON.stringify(JSON.parse(body), null, 1)));
  await expect(rig.service.holds.abandon(operator, held.id, { hold: respaced })).rejects.toMatchObject({
    code: "hold_changed",
  });
  expect(existsSync(path)).toBe(true);

  expect((await rig.service.holds.abandon(operator, held.id, { hold: labelled(sha256(body)) })).state).toBe(
    "abandoned",
  );
  await rig.event("sandbox.released");
  expect(existsSync(path)).toBe(false);
  expect(rig.executions()).toBe(1);
});

test.each(["export_failed", "outcome_unknown", "artifact_lost", "conflict", "from_a_later_release"])(
  "cleanup leaves a hold of kind %s and its sandbox alone",
  async (kind) => {
    const { rig, held, path } = await artifactLost();
    const { context } = rig.service;
    await context.ledger.write("test", async ({ db }) => {
      await db.updateTable("holds").set({ kind }).execute();
      // Even a sandbox that has somehow lost its operation and is due for release.
      await db.updateTable("sandboxes").set({ operationId: null, retire: 1, dueAt: 0 }).execute();
    });
    rig.clock.skewMs = 365 * 86_400_000;
    await retireIdleSandboxes(context);
    await reclaimOrphans(context, new AbortController().signal);
    await handleWakeup(
      context,
      { kind: "sandbox", id: held.hold.sandbox },
      { stop: new AbortController().signal, leave() {} },
    );
    expect(await rig.sandboxes()).toMatchObject([{ state: "running", held: true }]);
    expect(existsSync(path)).toBe(true);
    expect((await rig.service.holds.list(operator, {})).items).toMatchObject([{ kind, resolution: null }]);
  },
);

test("a kind that this build does not know is shown, blocks, and cannot be resolved", async () => {
  const { rig, held } = await artifactLost();
  await rig.service.context.ledger.write("test", ({ db }) =>
    db.updateTable("holds").set({ kind: "quarantine" }).execute(),
  );
  expect((await rig.get(held.id)).hold).toMatchObject({ kind: "quarantine", allowed: [] });
  for (const resolve of [
    rig.recover(held.id),
    rig.reExecute(held),
    rig.service.holds.abandon(operator, held.id, {}),
  ].map((attempt) => attempt.catch((error) => error))) {
    expect(await resolve).toMatchObject({ code: "not_allowed" });
  }
  expect((await rig.run("w", rig.counted("true", { task: "other" }))).blockedBy).toEqual([held.id]);
});
