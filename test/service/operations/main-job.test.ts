import { describe, expect, test } from "vitest";
import { stacks } from "../../support/servers.js";
import { operator, PATIENTLY, startService } from "../../support/service.js";

describe.each(stacks)("the main job on $name", (stack) => {
  test("a result outlives its sandbox, and the next turn reads it", async () => {
    const { service, sh, files } = await startService({ env: await stack.env() });
    const first = await sh("site", "mkdir dist; echo built > dist/a; head -c 9000000 /dev/urandom > big; echo hi", {
      outputs: [{ path: "dist" }],
    });
    expect(first).toMatchObject({
      state: "completed",
      effect: "occurred",
      execution: { sandboxFresh: true, outputs: [{ path: "dist", size: 6, fresh: true }] },
      handoff: { version: 1 },
    });
    expect(first.handoff.bytesUploaded).toBeGreaterThan(9_000_000);
    const replaced = await service.sandboxes.replace(operator, first.execution.sandbox, PATIENTLY);
    expect(replaced).toMatchObject({ state: "released", salvage: null });

    const second = await sh("site", "cat dist/a > seen; wc -c < big");
    expect(second).toMatchObject({ state: "completed", execution: { sandboxFresh: true }, handoff: { version: 2 } });
    expect(second.handoff.bytesUploaded).toBeLessThan(4096);
    expect((await files("site")).seen).toBe("built\n");
    const logs = await service.operations.logs(operator, second.id, { stdout: 0, stderr: 0 });
    expect(logs).toMatchObject({ stdout: "9000000\n", stderr: "", done: true });
  });

  test("a turn that changes only times makes no version", async () => {
    const { sh } = await startService({ env: await stack.env() });
    await sh("w", "echo a > a");
    expect(await sh("w", "touch a")).toMatchObject({ state: "completed", handoff: { version: 1, bytesUploaded: 0 } });
  });

  test("a failed run is salvage unless it is kept, and the next turn starts from the head", async () => {
    const { service, sh, files, filesOf } = await startService({ env: await stack.env() });
    const failed = await sh("w", "echo half > half; exit 3");
    expect(failed).toMatchObject({ state: "failed", error: { code: "exit_code" }, handoff: null });
    expect(await filesOf((await service.operations.trees(operator, failed.id)).result)).toEqual({ half: "half\n" });

    const kept = await sh("w", "ls > listing; exit 3", { onFailure: "keep" });
    expect(kept).toMatchObject({ state: "failed", salvage: null, handoff: { version: 1 } });
    expect(await files("w")).toEqual({ listing: "listing\n" });
  });

  test("an idempotency key runs its request once and refuses another", async () => {
    const { run, files } = await startService({ env: await stack.env() });
    const request = { kind: "exec", command: ["sh", "-c", "echo x >> count"] } as const;
    const results = await Promise.all([1, 2, 3, 4].map(() => run("w", request, "key")));
    expect(new Set(results.map(({ id }) => id)).size).toBe(1);
    expect(await files("w")).toEqual({ count: "x\n" });
    await expect(run("w", { ...request, cwd: "x" }, "key")).rejects.toMatchObject({ code: "idempotency_conflict" });
  });

  test("a task runs its operations in order, and one that waits says for what", async () => {
    const { service, run, submit, settle, files } = await startService({ env: await stack.env() });
    const append = (text: string) => ({ kind: "exec", command: ["sh", "-c", `echo ${text} >> order`] }) as const;
    const first = await run("w", { ...append("1"), requireApproval: true });
    const second = await submit("w", append("2"));
    const third = await submit("w", append("3"));
    expect(second.waiting).toMatchObject({ code: "in_line", message: expect.stringContaining(first.id) });
    await service.operations.approve({ ...operator, name: "other" }, first.id, { digest: first.operationDigest });
    expect(await settle(third.id)).toMatchObject({ state: "completed", waiting: null });
    expect(await files("w")).toEqual({ order: "1\n2\n3\n" });
  });

  test("exclusions hide paths unless they are declared or already stored", async () => {
    const { service, sh, files } = await startService({ env: await stack.env() });
    await service.workspaces.put(operator, "w", { exclude: ["dist/", "*.log"] });
    await sh("w", "mkdir dist; echo 1 > dist/a; echo x > x.log", { outputs: [{ path: "dist" }] });
    expect(await files("w")).toEqual({ "dist/a": "1\n" });
    const next = await sh("w", "cp x.log copied; echo 2 > dist/a");
    expect(next.state).toBe("completed");
    expect(await files("w")).toEqual({ "dist/a": "2\n", copied: "x\n" });
    expect((await service.operations.list(operator, { salvage: true })).items).toEqual([]);
  });
});
