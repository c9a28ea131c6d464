import { cpSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { DAY_MS } from "../../../service/ledger/usage.js";
import { recordUsage } from "../../../service/tenants/usage.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { stacks } from "../../support/servers.js";
import { signIn } from "../console/console.js";
import { noise } from "../http/api.js";
import { collide, NOTHING, startTenants, upload, WAITS } from "./world.js";

const FORBIDDEN = { code: "forbidden" };

describe.each(stacks)("on the $name stack", ({ env }) => {
  test("an administrator sees each tenant's bytes, sandboxes, queue and holds, and nobody else does", async () => {
    const { admin, acme, clientOf } = await startTenants({ env: await env() });
    const rival = await clientOf("rival");
    await acme.workspaces.set("w", { carry: ["cache/"] });
    await acme.exec("w", "mkdir cache; head -c 50000 /dev/urandom > cache/a");
    await acme.sandboxes.replace((await acme.sandboxes.list()).items[0].id);
    await acme.exec("w", "true");
    const held = await collide(acme, "held");
    const waiting = await rival.run("w", WAITS);

    const { items } = await admin.tenants.list();
    expect(items).toMatchObject([
      { name: "acme", workspaces: 2, carriedBytes: 50_000, sandboxes: 1, queued: 0, holds: 1, maxBytes: null },
      { name: "default", workspaces: 0, storedBytes: 0 },
      { name: "rival", workspaces: 1, carriedBytes: 0, sandboxes: 0, queued: 1, holds: 0 },
    ]);
    expect(items[0].storedBytes).toBeGreaterThan(50_000);
    const paged = [];
    for await (const { name } of admin.tenants.list({ limit: 1 })) paged.push(name);
    expect(paged).toEqual(["acme", "default", "rival"]);

    const all = { allTenants: true };
    for (const scope of [all, { tenant: "acme" }, { ...all, workspace: "held" }]) {
      expect((await admin.holds.list(scope)).items).toMatchObject([{ tenant: "acme", operation: held.id }]);
    }
    expect((await admin.sandboxes.list(all)).items).toMatchObject([{ tenant: "acme" }]);
    for (const scope of [{ ...all, state: "awaiting_approval" }, { tenant: "rival" }]) {
      expect((await admin.operations.list(scope)).items).toMatchObject([{ tenant: "rival", id: waiting.id }]);
    }
    const named = await admin.operations.list({ ...all, workspace: "w" });
    expect(named.items.map(({ tenant }) => tenant)).toEqual(["rival", "acme", "acme"]);
    for (const list of ["holds", "operations", "sandboxes"]) {
      expect((await admin[list].list()).items).toEqual([]);
      expect((await acme[list].list()).items[0]).not.toHaveProperty("tenant");
      await expect(rival[list].list(all)).rejects.toMatchObject(FORBIDDEN);
      await expect(rival[list].list({ tenant: "acme" })).rejects.toMatchObject(FORBIDDEN);
      await expect(admin[list].list({ ...all, tenant: "acme" })).rejects.toMatchObject({ code: "invalid_request" });
    }
    await expect(rival.tenants.usage({ tenant: "acme" })).rejects.toMatchObject(FORBIDDEN);
    expect((await rival.tenants.usage()).items).toMatchObject([{ tenant: "rival", operations: 1 }]);
  });

  test("usage is counted by day, and outlasts its workspace and its ledger", async () => {
    let now = Date.parse("2030-01-30T23:00:00Z");
    const variables = await env();
    const config = { limits: { idleSeconds: 1e6 } };
    const { admin, acme, service, home } = await startTenants({ env: variables, config, seams: { now: () => now } });
    const period = { tenant: "acme", from: "2030-01-01", to: "2030-02-28" };
    const usage = async (client = admin, more = {}) => (await client.tenants.usage({ ...period, ...more })).items[0];
    for (const _ of [1, 2]) await acme.exec("w", "true", { idempotencyKey: "once" });
    await upload(acme, "w", "a", noise(20_000));
    const { storedBytes } = await admin.tenants.get("acme");
    await recordUsage(service.context);
    now += 90 * 60_000;
    await acme.run("other", NOTHING);
    await recordUsage(service.context);

    const days = [
      { day: "2030-01-30", operations: 2, sandboxSeconds: 3600, peakBytes: storedBytes },
      { day: "2030-01-31", operations: 1, sandboxSeconds: 1800, peakBytes: storedBytes },
    ];
    const expected = { operations: 3, sandboxSeconds: 5400, byteDays: 2 * storedBytes, days };
    expect(await usage()).toMatchObject(expected);
    expect((await usage(admin, { to: "2030-01-30" })).days).toEqual([days[0]]);
    expect((await usage(admin, { from: "2030-01-31" })).days).toEqual([days[1]]);
    for (const bad of [{ from: "2030-03-01" }, { from: "2020-01-01" }, { to: "2030-02-30" }]) {
      await expect(usage(admin, bad)).rejects.toMatchObject({ code: "invalid_request" });
    }

    await acme.workspaces.delete("w");
    await admin.tenants.set("acme", { maxQueued: 7 });
    await admin.tenants.set("left", { maxQueued: 1 });
    await admin.maintenance.deleteTenant("left");
    await admin.maintenance.gc({ graceSeconds: 0 });
    now += DAY_MS;
    await recordUsage(service.context);
    expect(await usage()).toMatchObject(expected);
    await service.context.journal.flushAll();

    const lost = { ...(await env()), HANDOFF_HOME: tempFolder(), HANDOFF_STORE_URL: variables.HANDOFF_STORE_URL };
    if (!lost.HANDOFF_STORE_URL) cpSync(join(home, "store"), join(lost.HANDOFF_HOME, "store"), { recursive: true });
    const rebuilt = await startTenants({ env: lost, worker: false, seams: { now: () => now } });
    expect((await rebuilt.admin.maintenance.rebuild()).problems).toEqual([]);
    expect(await usage(rebuilt.admin)).toMatchObject(expected);
    expect((await rebuilt.admin.tenants.list()).items).toMatchObject([{ maxQueued: 7 }, { name: "default" }]);

    await admin.maintenance.deleteTenant("acme");
    await expect(admin.tenants.get("acme")).rejects.toMatchObject({ code: "tenant_not_found" });
    await admin.tenants.set("acme");
    expect(await usage()).toMatchObject({ operations: 0, days: [] });
  });

  test("a key shows its last use, and stops working with its links when it expires", async () => {
    let now = Date.now();
    const { admin, clientOf } = await startTenants({ env: await env(), seams: { now: () => now } });
    const brief = await clientOf("brief", { expiresInDays: 2 });
    const listed = async () => (await admin.keys.list({ tenant: "brief" })).items[0];
    const usedNow = () => vi.waitUntil(async () => Date.parse((await listed()).lastUsedAt) === now, 60_000);
    expect(await listed()).toMatchObject({ lastUsedAt: null, expiresAt: new Date(now + 2 * DAY_MS).toISOString() });
    await upload(brief, "w", "a", "text");
    await usedNow();
    now += 2 * DAY_MS - 1;
    const { url } = await brief.files.link({ workspace: "w", path: "a" });
    await usedNow();
    expect((await fetch(url)).status).toBe(200);
    now += 1;
    await expect(brief.whoami()).rejects.toMatchObject({ code: "unauthorized" });
    expect((await fetch(url)).status).toBe(404);
  });
});

test("the CLI and the console show and limit tenants", async () => {
  const { acme, admin, url, server } = await startTenants();
  const cli = installCli({ env: { HANDOFF_URL: url, HANDOFF_API_KEY: server.firstKey } });
  const printed = async (line: string) => (await cli.run(line.split(" "))).stdout;
  await acme.exec("w", "true");
  const held = await collide(acme, "held");
  expect(await printed("tenants set acme --max-bytes 1.5GiB --max-queued 5")).toMatch(/of 1.5 GiB +1 +0 of 5/);
  await printed("tenants set acme --max-queued none --max-sandboxes 3");
  expect(await printed("tenants list")).toMatch(/^acme +2 .* of 1.5 GiB +1 of 3 +0 +0 +1$/m);
  expect(await printed("usage")).toMatch(/^acme +\S+ +\S+ +4 /m);
  expect(await printed("holds --all-tenants")).toMatch(/Tenant +acme/);
  expect(await printed("operations --tenant acme")).toMatch(new RegExp(`^acme +${held.id}`, "m"));
  expect(await printed("sandboxes list --all-tenants")).toMatch(/^acme +sb_/m);
  await printed("keys create --role reader --expires 30");
  expect(await printed("keys list")).toMatch(/valid +- +\d{4}-/);

  const visitor = await signIn(url, server.firstKey);
  expect((await visitor.get("/tenants")).text).toContain("/console/all/holds?tenant=acme");
  for (const path of ["/all/holds", "/all/operations?tenant=acme"]) {
    expect((await visitor.get(path)).text).toContain(held.id);
  }
  expect((await visitor.get("/all/sandboxes")).text).toContain("sb_");
  expect((await visitor.get("/tenants/acme")).text).toMatch(/name="maxSandboxes"[^>]*value="3".*Total/s);
  expect((await visitor.post("/tenants/acme", { maxQueued: "many" })).code).toBe("invalid_request");
  await visitor.post("/tenants/acme", { maxBytes: "", maxSandboxes: "0", maxQueued: "9" });
  expect(await admin.tenants.get("acme")).toMatchObject({ maxBytes: null, maxSandboxes: 0, maxQueued: 9 });
  const own = await signIn(url, (await acme.keys.create({ role: "operator" })).key);
  expect((await own.get("/workspaces")).text).not.toContain("/console/tenants");
  expect((await own.get("/all/holds")).code).toBe("forbidden");
  expect((await own.post("/tenants/acme", { maxQueued: "99" })).code).toBe("forbidden");
});
