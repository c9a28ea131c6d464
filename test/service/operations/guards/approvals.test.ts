import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import canonicalize from "canonicalize";
import { describe, expect, onTestFinished, test } from "vitest";
import { serve } from "../../../../service/http/serve.js";
import { stacks } from "../../../support/servers.js";
import { startService } from "../../../support/service.js";
import { callerOf, scratch } from "../../http/api.js";
import { PLAIN, sh, startWorld } from "./world.js";

const write = (path: string, content: string, more = {}) => ({ kind: "write", path, content, ...more });
const STALE = { state: "stale", effect: "none", error: { code: "approval_stale" }, execution: null };

describe.each(stacks)("approvals on the $name stack", ({ env }) => {
  test("a digest follows the request and its place, and an approver can recompute it and read the diff", async () => {
    const { agent, approver, propose } = await startWorld({ env: await env() });
    for (const workspace of ["w", "twin"]) await agent.put("a", "one\n", workspace);
    const request = write("a", "two\n", { overwrite: true });
    const first = await propose(request);
    const recomputed = createHash("sha256").update(canonicalize(first.binding)).digest("hex");
    expect(first.operationDigest).toBe(`sha256:${recomputed}`);
    expect((await approver.get(`/operations/${first.id}/diff?patch=true`)).items).toMatchObject([
      { path: "a", patch: "--- a/a\n+++ b/a\n@@ -1,1 +1,1 @@\n-one\n+two\n" },
    ]);
    expect((await approver.act(first, "reject")).json).toMatchObject({ state: "rejected", effect: "none" });
    expect((await propose({ ...request, encoding: "utf8", task: "main" })).operationDigest).toBe(first.operationDigest);

    const elsewhere = [await propose(request, "twin"), await propose({ ...request, task: "other" })];
    expect(new Set([first, ...elsewhere].map((each) => each.operationDigest)).size).toBe(3);
    for (const { binding } of elsewhere) {
      expect([binding.targets, binding.parameters]).toEqual([first.binding.targets, first.binding.parameters]);
    }
    expect((await agent.head("twin")).treeDigest).toBe((await agent.head()).treeDigest);
    expect(await agent.read("a")).toBe("one\n");
  });

  test("a target that appears after the approval makes it stale, and the newcomer survives", async () => {
    const idle = await startWorld({ env: await env(), worker: false });
    const { agent, approver, propose, ended } = idle;
    const startWorker = async () => (await startService({ env: idle.env })).service;
    const before = await startWorker();
    const [beaten, untouched] = [
      await propose(write("a", "mine", { overwrite: true })),
      await propose(write("b", "mine", { task: "b" })),
    ];
    await before.close();

    // With no worker, both are approved and neither has started when the newcomer is committed.
    for (const { id, operationDigest } of [beaten, untouched]) {
      await approver.ok("POST", `/operations/${id}/approve`, { digest: operationDigest });
    }
    const { db } = idle.service.context.ledger;
    const makeDue = (dueAt: number) =>
      db.updateTable("operations").set({ dueAt }).where("id", "in", [beaten.id, untouched.id]).execute();
    await makeDue(Date.now() + 600_000);
    await startWorker();
    await agent.ok("PUT", "/workspaces/w/files/a?task=rival&wait=60", "newcomer");
    await makeDue(0);
    for (const { id } of [beaten, untouched]) await idle.service.context.queue.announce({ kind: "operation", id });

    expect(await ended(beaten)).toMatchObject({ ...STALE, approval: { by: "ann", used: false } });
    expect((await ended(untouched)).state).toBe("completed");
    expect([await agent.read("a"), await agent.read("b")]).toEqual(["newcomer", "mine"]);
  });

  test("a command's approval covers the whole tree, or only its approvalPaths, and its environment", async () => {
    const config = { environments: { local: PLAIN, other: PLAIN } };
    const { admin, agent, propose, approve, counted, runs } = await startWorld({ env: await env(), config });
    await agent.put("scripts/go", "echo reviewed > out");
    const narrow = counted("sh scripts/go", { approvalPaths: ["scripts"] });
    const [whole, part] = [
      await propose(counted("true", { task: "whole" })),
      await propose({ ...narrow, task: "part" }),
    ];
    await agent.put("unrelated", "1");
    expect(await approve(whole)).toMatchObject(STALE);
    expect(await approve(part)).toMatchObject({ state: "completed", approval: { by: "ann", used: true } });

    const swapped = await propose({ ...narrow, task: "part" });
    await agent.put("scripts/go", "echo swapped > out");
    expect(await approve(swapped)).toMatchObject(STALE);
    const moved = await propose(narrow);
    await admin.ok("PUT", "/workspaces/w", { environment: "other" });
    expect(await approve(moved)).toMatchObject(STALE);
    expect([runs(), await agent.read("out")]).toEqual([1, "reviewed\n"]);
  });

  test("twenty racing approvals, over two servers, give one execution", async () => {
    const world = await startWorld({ env: await env() });
    const server = await serve((await startService({ env: world.env })).service, { host: "127.0.0.1", port: 0 });
    onTestFinished(() => server.close());
    const approvers = [world.approver, callerOf(server.url, world.approver.key)];
    const operation = await world.propose(world.counted("echo done >> log"));
    const racing = Array.from({ length: 20 }, (_, index) =>
      approvers[index % 2].act(operation, "approve", { digest: operation.operationDigest }),
    );
    const outcomes = (await Promise.all(racing)).map((answer) => answer.code ?? answer.json.state).sort();
    expect(outcomes).toEqual([...Array(19).fill("already_resolved"), "completed"]);
    expect([world.runs(), await world.agent.read("log")]).toEqual([1, "done\n"]);
  });

  test("an approval survives replacing or tampering with the sandbox, and is good for one operation", async () => {
    const { admin, agent, approver, propose, approve, counted, runs, diskOf } = await startWorld({ env: await env() });
    const { execution } = await agent.run(write("go", "echo reviewed > out"));
    const request = counted("sh go", { approvalPaths: ["go"] });
    const first = await propose(request);
    expect((await admin.ok("POST", `/sandboxes/${execution.sandbox}/replace`)).state).toBe("released");
    const done = await approve(first);
    expect(done).toMatchObject({ state: "completed", operationDigest: first.operationDigest });
    expect(done.execution.sandbox).not.toBe(execution.sandbox);

    const again = await propose(request);
    expect([again.operationDigest, runs()]).toEqual([first.operationDigest, 1]);
    const wrong = await approver.act(again, "approve", { digest: done.handoff.treeDigest });
    expect([wrong.status, wrong.code]).toEqual([409, "digest_mismatch"]);
    writeFileSync(join(await diskOf(), "go"), "echo tampered > out");
    expect((await approve(again)).state).toBe("completed");
    expect([runs(), await agent.read("out")]).toEqual([2, "reviewed\n"]);
  });

  test("an approval that nobody gives, or that cannot start, expires with no effect and frees its task", async () => {
    const config = { approval: { ttlSeconds: 100 }, environments: { local: { ...PLAIN, maxSandboxes: 1 } } };
    const world = await startWorld({ env: await env(), config });
    const { agent, approver, propose, approve, advance, ended, counted, runs } = world;
    const expired = { state: "expired", effect: "none", error: { code: "approval_expired" } };
    const late = await propose(counted("true"));
    const behind = await agent.ok("POST", "/workspaces/w/operations", write("a", "1"));
    advance(101);
    expect((await approve(late)).code).toBe("approval_expired");
    expect(await ended(late)).toMatchObject(expired);
    expect((await ended(behind)).state).toBe("completed");

    const timely = await propose(counted("true"));
    advance(60);
    expect([(await approve(timely)).state, runs()]).toEqual(["completed", 1]);

    const hog = await agent.ok("POST", "/workspaces/w/operations", sh("echo started; sleep 600"));
    await agent.get(`/operations/${hog.id}/logs?wait=60`);
    const starved = await propose(counted("true"), "second");
    await approver.ok("POST", `/operations/${starved.id}/approve`, { digest: starved.operationDigest });
    advance(101);
    expect(await ended(starved)).toMatchObject({ ...expired, approval: { by: "ann", used: false } });
    await agent.act(hog, "cancel");
    expect(runs()).toBe(1);
  });

  test("nobody approves or reviews their own work, with any key or through a re-execution", async () => {
    const { admin, as, agent, approver, counted, runs } = await startWorld({ env: await env() });
    const [olga, sameName] = [await as("operator", { name: "olga" }), await as("approver", { name: "olga" })];
    const own = await olga.submit(counted("echo 1 > a", { requireApproval: true }));
    const digest = own.operationDigest;
    for (const self of [olga, sameName])
      expect((await self.act(own, "approve", { digest })).code).toBe("self_approval");
    expect(runs()).toBe(0);
    expect((await approver.act(own, "approve", { digest })).json.state).toBe("completed");
    for (const self of [olga, sameName]) {
      expect((await self.act(own, "review", { verdict: "accept" })).code).toBe("self_review");
    }
    expect((await approver.act(own, "review", { verdict: "accept" })).json.review.by).toBe("ann");

    const request = { kind: "import", tree: (await agent.put("a", "2", "source")).request.tree, baseVersion: 1 };
    await agent.put("a", "3");
    const conflicted = await olga.submit({ ...request, requireApproval: true });
    const { hold } = (await approver.act(conflicted, "approve", { digest: conflicted.operationDigest })).json;
    const anew = (await admin.act(conflicted, "re-execute", { hold: hold.digest, acknowledgeRepeatedEffects: true }))
      .json;
    expect(anew).toMatchObject({ state: "awaiting_approval", approval: { by: null } });
    for (const self of [olga, admin]) {
      expect((await self.act(anew, "approve", { digest: anew.operationDigest })).code).toBe("self_approval");
    }
    expect((await approver.act(anew, "approve", { digest: anew.operationDigest })).status).toBe(200);
  });

  test("an agent cannot loosen a policy, and a workspace cannot loosen the service's", async () => {
    const root = scratch();
    const config = {
      approval: { required: ["delete"] },
      environments: { local: { ...PLAIN, attach: { default: { roots: [root] } } } },
    };
    const { admin, agent, approver, counted, runs } = await startWorld({ env: await env(), config });
    await agent.put("a", "kept");
    await admin.ok("PUT", "/workspaces/w", { approval: { required: ["exec", "import", "checkpoint"] } });
    for (const caller of [agent, approver]) {
      expect((await caller.send("PUT", "/workspaces/w", { approval: null })).code).toBe("forbidden");
      expect((await caller.send("DELETE", "/workspaces/w")).code).toBe("forbidden");
      expect((await caller.send("POST", "/keys", { role: "approver" })).code).toBe("forbidden");
    }
    for (const extra of [{ approval: null }, { approved: true }]) {
      expect((await agent.send("POST", "/workspaces/w/operations", counted("true", extra))).status).toBe(400);
    }
    await agent.ok("POST", "/workspaces/w/forks", { name: "fork" });
    writeFileSync(join(root, "smuggled"), "1");
    await agent.ok("POST", "/sandboxes", { workspace: "w", task: "own", root });
    const attempts = [
      await agent.submit(counted("true", { requireApproval: false })),
      await agent.submit(counted("true"), "fork"),
      await agent.submit({ kind: "delete", path: "a", task: "t1" }),
      await agent.submit({ kind: "checkpoint", task: "own" }),
      await agent.ok("PUT", "/workspaces/w/files/a?overwrite&requireApproval=false&task=t2&wait=60", "lost"),
    ];
    for (const attempt of attempts) {
      expect(attempt.state).toBe("awaiting_approval");
      expect((await agent.act(attempt, "approve", { digest: attempt.operationDigest })).code).toBe("forbidden");
    }
    expect([runs(), (await agent.head()).head, readFileSync(join(root, "smuggled"), "utf8")]).toEqual([0, 1, "1"]);

    await admin.ok("PUT", "/workspaces/w", { approval: { required: [] } });
    expect((await agent.submit({ kind: "delete", path: "a", task: "t3" })).state).toBe("awaiting_approval");
    await agent.run(counted("true", { task: "t4" }));
    expect([runs(), await agent.read("a")]).toEqual([1, "kept"]);
  });
});
