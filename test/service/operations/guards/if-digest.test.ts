import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { operator } from "../../../support/service.js";
import { startRig } from "../rig.js";
import { startWorld } from "./world.js";

const digestOf = (text: string) => `sha256:${createHash("sha256").update(text).digest("hex")}`;
const write = (content: string, read: string, more = {}) =>
  ({ kind: "write", path: "f", content, ifDigest: digestOf(read), ...more }) as const;

test("a write replaces only the bytes that its submitter read", async () => {
  const rig = await startRig();
  await rig.sh("w", "printf base > f");
  expect((await rig.run("w", write("first", "base", { task: "a" }))).state).toBe("completed");
  expect(await rig.run("w", write("second", "base", { task: "b", overwrite: true }))).toMatchObject({
    state: "failed",
    effect: "none",
    error: { code: "target_changed" },
  });
  expect(await rig.files("w")).toEqual({ f: "first" });
  expect((await rig.run("w", write("second", "first", { task: "b" }))).state).toBe("completed");

  await rig.sh("w", "rm f");
  expect((await rig.run("w", write("third", "second"))).error.code).toBe("target_changed");
  expect(await rig.files("w")).toEqual({});
});

test("a write that is overtaken on its way fails, keeps its bytes as salvage, and stops nothing", async () => {
  const rig = await startRig();
  await rig.sh("w", "printf base > f");
  const pause = rig.pauseBefore("write:operation.ended");
  const { id } = await rig.submit("w", write("slow", "base", { task: "slow" }));
  await pause.reached;
  await rig.run("w", write("quick", "base"));
  pause.open();
  expect(await rig.settle(id)).toMatchObject({ state: "failed", hold: null, error: { code: "target_changed" } });
  expect(await rig.filesOf((await rig.service.operations.trees(operator, id)).result)).toEqual({ f: "slow" });
  expect((await rig.sh("w", "grep quick f", { task: "slow" })).state).toBe("completed");
});

test("a request without ifDigest is stored and bound without it", async () => {
  const { request, binding } = await (await startRig()).run("w", { kind: "write", path: "f", content: "x" });
  expect([Object.hasOwn(request, "ifDigest"), Object.hasOwn(binding.parameters, "ifDigest")]).toEqual([false, false]);
});

test("a pending approval shows that it is stale and what it bound, and approving it is refused at once", async () => {
  const { agent, approver, propose } = await startWorld();
  await agent.put("f", "seen\n");
  const asked = await propose({ kind: "delete", path: "f", task: "asking" });
  const shown = () => approver.get(`/operations/${asked.id}`);
  await agent.put("other", "unrelated");
  expect((await shown()).approval.stale).toBeUndefined();

  await agent.put("f", "newer\n");
  expect((await shown()).approval).toMatchObject({ stale: true, staleReason: expect.stringContaining('"f" changed') });
  const { items } = await approver.get(`/operations/${asked.id}/diff?patch=true`);
  expect(items).toMatchObject([{ path: "f", before: { digest: asked.binding.targets[0].digest } }]);
  for (const _ of ["first", "again"]) {
    const answer = await approver.act(asked, "approve", { digest: asked.operationDigest });
    expect([answer.status, answer.code]).toEqual([409, "approval_stale"]);
  }
  expect(await shown()).toMatchObject({ state: "stale", effect: "none", approval: { by: null } });
  expect(await agent.read("f")).toBe("newer\n");
});
