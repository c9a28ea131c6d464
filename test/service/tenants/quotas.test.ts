import { describe, expect, test, vi } from "vitest";
import { tempFolder } from "../../support/cli.js";
import { stacks } from "../../support/servers.js";
import { noise, tarOf } from "../http/api.js";
import { NOTHING, refusal, startTenants, upload, WAITS } from "./world.js";

const sh = (line: string, more = {}) => ({ kind: "exec", command: ["sh", "-c", line], ...more });
const COMPLETED = { state: "completed" };

describe.each(stacks)("quotas on the $name stack", ({ env }) => {
  test("bytes: what has run is stored, new work and uploads are refused, and deleting makes room", async () => {
    const { admin, acme, as } = await startTenants({ env: await env() });
    await admin.tenants.set("acme", { maxBytes: 50_000 });
    await expect(upload(acme, "w", "big", noise(60_000))).rejects.toMatchObject(refusal("maxBytes"));
    await expect(acme.push(tempFolder({ big: noise(60_000) }), "w")).rejects.toMatchObject(refusal("maxBytes"));
    const agent = await as("agent", { tenant: "acme" });
    const archive = await agent.send("POST", "/workspaces/w/imports", tarOf("head -c 60000 /dev/urandom > big"));
    expect(archive.code).toBe("quota_exceeded");
    expect(await upload(acme, "w", "small", noise(1000))).toMatchObject(COMPLETED);

    const accepted = await acme.run("side", sh("echo later > later", { requireApproval: true }));
    const overrun = () => acme.run("w", sh("head -c 200000 /dev/urandom > made"), { idempotencyKey: "k" });
    const ran = await overrun();
    expect(ran).toMatchObject(COMPLETED);
    expect((await acme.tenants.get("acme")).storedBytes).toBeGreaterThan(200_000);
    await expect(acme.run("w", sh("true"))).rejects.toMatchObject(refusal("maxBytes"));
    await expect(acme.run("new", NOTHING)).rejects.toMatchObject(refusal("maxBytes"));
    expect((await acme.workspaces.list()).items).toHaveLength(2);
    expect(await admin.run("w", NOTHING)).toMatchObject(COMPLETED);

    expect((await overrun()).id).toBe(ran.id);
    await (await as("approver", { tenant: "acme" })).act(accepted, "approve", { digest: accepted.operationDigest });
    expect(await acme.operations.wait(accepted.id)).toMatchObject(COMPLETED);
    expect(await acme.run("w", { kind: "checkpoint" })).toMatchObject(COMPLETED);
    expect(await acme.run("w", { kind: "delete", path: "made" })).toMatchObject(COMPLETED);
    await acme.workspaces.delete("w");
    await admin.maintenance.gc({ graceSeconds: 0 });
    expect(await acme.run("w", sh("true"))).toMatchObject(COMPLETED);
  });

  test("queue: racing submissions get exactly the places that there are", async () => {
    const { admin, acme } = await startTenants({ env: await env() });
    await admin.tenants.set("acme", { maxQueued: 3 });
    const raced = await Promise.allSettled(Array.from({ length: 10 }, (_, n) => acme.run(`w${n}`, WAITS)));
    const refused = raced.flatMap((each) => each.reason ?? []);
    expect(refused).toMatchObject(Array(7).fill(refusal("maxQueued")));
    expect(refused[0].problem).toMatchObject({ limit: 3, used: 3 });
    await acme.operations.cancel(raced.find((each) => each.value).value.id);
    expect(await acme.run("w", NOTHING)).toMatchObject(COMPLETED);
  });

  test("sandboxes: an idle one makes room, one in use refuses, and accepted work waits", async () => {
    const { admin, acme, as } = await startTenants({ env: await env() });
    await admin.tenants.set("acme", { maxSandboxes: 1 });
    for (const task of ["a", "b"]) expect(await acme.run("w", sh("true", { task }))).toMatchObject(COMPLETED);
    expect((await acme.sandboxes.list()).items).toMatchObject([{ task: "b" }]);

    const accepted = await acme.run("w", sh("true", { task: "c", requireApproval: true }));
    const started = await acme.run("w", { kind: "start", name: "p", command: ["sleep", "600"], task: "b" });
    await expect(acme.run("w", sh("true", { task: "a" }))).rejects.toMatchObject(refusal("maxSandboxes"));
    expect(await acme.run("w", sh("true", { task: "b" }))).toMatchObject(COMPLETED);
    const approver = await as("approver", { tenant: "acme" });
    await approver.ok("POST", `/operations/${accepted.id}/approve`, { digest: accepted.operationDigest });
    await vi.waitUntil(async () => (await acme.operations.get(accepted.id)).waiting?.code === "quota_exceeded", 60_000);
    await acme.processes.stop(started.execution.process.id);
    expect(await acme.operations.wait(accepted.id)).toMatchObject(COMPLETED);
  });

  test("with every quota at zero a path can still be deleted, in a sandbox that is not kept", async () => {
    const { admin, acme, service, operator } = await startTenants({ env: await env() });
    await upload(acme, "w", "a", "text");
    await admin.tenants.set("acme", { maxBytes: 0, maxSandboxes: 0, maxQueued: 0 });
    expect(await acme.run("w", { kind: "delete", path: "a" })).toMatchObject(COMPLETED);
    const attach = { workspace: "w", task: "own", root: tempFolder(), mode: "adopt" };
    const attaching = service.sandboxes.attach({ ...operator, tenant: "acme" }, attach);
    await expect(attaching).rejects.toMatchObject({ code: "quota_exceeded" });
    await vi.waitUntil(async () => (await acme.tenants.get("acme")).sandboxes === 0, 60_000);
    expect(await admin.tenants.set("acme", { maxBytes: null })).toMatchObject({ maxBytes: null, maxQueued: 0 });
    for (const bad of [{ maxBytes: -1 }, { maxQueued: 1.5 }, { maxbytes: 1 }]) {
      await expect(admin.tenants.set("acme", bad)).rejects.toMatchObject({ code: "invalid_request" });
    }
  });
});
