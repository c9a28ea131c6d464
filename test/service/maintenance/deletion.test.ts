import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { describe, expect, test } from "vitest";
import { MIB } from "../../../exporters/format/limits.js";
import { attachRequest } from "../../../service/api/requests.js";
import { createKey, findKey } from "../../../service/keys/keys.js";
import { setQuotas } from "../../../service/tenants/tenants.js";
import { recordUsage } from "../../../service/tenants/usage.js";
import { tempFolder } from "../../support/cli.js";
import { stacks } from "../../support/servers.js";
import { operator, shortcuts } from "../../support/service.js";
import { historyOf } from "./history.js";
import { actorOf, embedded, loseLedger, noise, startWorld } from "./world.js";

describe.each(stacks)("deletion on the $name stack", (stack) => {
  test("leaves nothing of a tenant, also after a backup from before it is restored", async () => {
    const world = await startWorld(stack);
    const { service } = world;
    const acme = actorOf("secret-tenant", "secret-person");
    const { key } = await createKey(service.context, operator, { role: "agent", tenant: acme.tenant });
    await world.push("secret-site", { "secret-name": "secret bytes", shared: "in both tenants" }, acme);
    await shortcuts(service, acme).sh("secret-site", "echo secret log; echo secret salvage > f; exit 1");
    await world.push("site", { shared: "in both tenants" });
    await setQuotas(service.context, operator, acme.tenant, { maxQueued: 5 });
    await recordUsage(service.context);
    const [sandbox] = (await service.sandboxes.list(acme, {})).items;
    const [others, backup] = [await historyOf(service), await world.backUp()];

    expect(await service.maintenance.deleteTenant(operator, acme.tenant)).toEqual({
      workspaces: ["secret-site"],
      survivingForks: [],
      sandboxes: [sandbox?.id],
    });
    expect(existsSync(sandbox?.path as string)).toBe(false);
    await recordUsage(service.context);
    await world.gc(3600);
    expect((await world.storeText()).match(/.{0,40}secret.{0,40}/g)).toBeNull();
    expect((await world.ledgerText()).match(/.{0,40}secret[- ](?!text not null).{0,40}/g)).toBeNull();
    expect(await historyOf(service)).toEqual(others);
    await expect(service.maintenance.deleteTenant(operator, acme.tenant)).rejects.toMatchObject({
      code: "tenant_not_found",
    });

    const restored = await loseLedger(world, backup);
    expect(await restored.service.maintenance.rebuild()).toMatchObject({ workspaces: 1, problems: [] });
    expect(await findKey(restored.service.context, key)).toBeUndefined();
    await expect.poll(async () => (await restored.backUp()).sandboxes, { timeout: 60_000 }).toEqual([]);
    await restored.gc();
    expect((await restored.ledgerText()).match(/.{0,40}secret[- ](?!text not null).{0,40}/g)).toBeNull();
    expect(await historyOf(restored.service)).toEqual(others);
  });

  test("takes a workspace's bytes out of a pack that is mostly needed, and names its forks", async () => {
    const world = await startWorld(stack);
    const { workspaces, maintenance } = world.service;
    const large = noise("large", 3 * MIB);
    await world.push("site", { large, private: "to be forgotten" });
    await world.push("site", { large });
    await workspaces.fork(operator, "site", { name: "child" });
    await workspaces.fork(operator, "child", { name: "grandchild" });
    await workspaces.fork(operator, "site", { name: "sibling" });
    await world.push("unrelated", { f: "x" });

    expect((await maintenance.deleteWorkspace(operator, "child")).survivingForks).toEqual(["grandchild"]);
    expect((await maintenance.deleteWorkspace(operator, "site")).survivingForks).toEqual(["grandchild", "sibling"]);
    await expect(maintenance.deleteWorkspace(operator, "site")).rejects.toMatchObject({ code: "workspace_not_found" });
    await world.push("site", { f: "the name is free again" });
    const history = await historyOf(world.service);

    // Not collected yet, so the new ledger has to learn from the store that a purge is owed.
    const rebuilt = await loseLedger(world);
    expect(await rebuilt.service.maintenance.rebuild()).toMatchObject({ workspaces: 4, problems: [] });
    await rebuilt.gc();
    expect((await rebuilt.storeText()).includes("to be forgotten")).toBe(false);
    expect(await historyOf(rebuilt.service)).toEqual(history);
    expect(await rebuilt.gc()).toMatchObject({ packsCondemned: 0, packsDeleted: 0 });
  });
});

describe("deletion", () => {
  test("ends a running command, and leaves an attached folder as it is", async () => {
    const world = await startWorld(embedded);
    const { service } = world;
    const root = tempFolder({ notes: "mine" });
    const attach = attachRequest.parse({ environment: "local", root, workspace: "site", task: "own", mode: "adopt" });
    await service.sandboxes.attach(operator, attach);
    const { tick, runs } = world.counted("turn");
    const { id } = await world.submit("site", { kind: "exec", command: ["sh", "-c", `${tick}; sleep 600`] });
    await expect.poll(runs, { timeout: 60_000 }).toBe(1);
    const waiter = world.settle(id).catch((error) => error.code);

    expect((await service.maintenance.deleteWorkspace(operator, "site")).sandboxes).toHaveLength(2);
    expect(await waiter).toBe("operation_not_found");
    expect((await service.sandboxes.list(operator, { all: true })).items).toEqual([]);
    expect(await readdir(root)).toEqual(["notes"]);
    expect((await service.events(operator, {})).items.map(({ type }) => type)).toEqual(["workspace.deleted"]);
  });

  test("empties the default tenant without locking its operators out", async () => {
    const world = await startWorld(embedded);
    const { context, maintenance, workspaces } = world.service;
    const admin = await createKey(context, operator, { role: "operator" });
    const agent = await createKey(context, operator, { role: "agent" });
    await world.push("site", { f: "x" });
    await maintenance.deleteTenant(operator, "default");
    expect((await workspaces.list(operator, {})).items).toEqual([]);
    expect(await findKey(context, admin.key)).toBeDefined();
    expect(await findKey(context, agent.key)).toBeUndefined();
  });

  test("removes a record that was on its way to the store", async () => {
    const world = await startWorld(embedded, { worker: false });
    const sending = world.pause("before", "store.create journal");
    const putting = world.retain("doomed", { keepDays: 1 });
    await sending.reached;
    await world.service.maintenance.deleteWorkspace(operator, "doomed");
    await world.gc();
    sending.resume();
    await putting;
    expect(await world.storeText()).not.toContain("doomed");
  });

  test("that stops around any effect has either not happened, or is finished by gc", async () => {
    const world = await startWorld(embedded);
    const { maintenance } = world.service;
    await world.push("kept", { f: "kept" });
    let point = 0;
    for (let crashed = true; crashed; point++) {
      await world.push("doomed", { f: "doomed bytes" });
      crashed = await world.crashing(point, () => maintenance.deleteWorkspace(operator, "doomed"));
      if (point === 0) await maintenance.deleteWorkspace(operator, "doomed");
      await world.gc();
      expect(await world.storeText()).not.toContain("doomed");
    }
    expect(point).toBeGreaterThan(8);
    const { service } = await loseLedger(world);
    expect(await service.maintenance.rebuild()).toMatchObject({ workspaces: 1, problems: [] });
  });
});
