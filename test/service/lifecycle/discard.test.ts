import { cpSync, existsSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { MAX_TREE_BYTES } from "../../../exporters/format/limits.js";
import { reclaimOrphans } from "../../../service/lifecycle/cleanup.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { stacks } from "../../support/servers.js";
import { operator, startService } from "../../support/service.js";
import { signIn, startConsole } from "../console/console.js";
import { BIG_OUTPUT } from "../operations/rig.js";
import { POLL } from "./world.js";

const ACKNOWLEDGED = { acknowledgeLoss: true } as const;

async function withSandbox(options = {}) {
  const rig = await startConsole(options);
  await rig.sh("w", "echo stored > f");
  const [{ id, path }] = await rig.sandboxes();
  return {
    ...rig,
    id,
    path,
    /** Waits until a release has failed, and returns what discarding would lose. */
    async stick() {
      await rig.service.sandboxes.replace(operator, id, { seconds: 0 });
      const losses = async () => (await rig.admin.sandboxes.get(id)).discardLoses;
      await expect.poll(losses, POLL).toBeDefined();
      return losses();
    },
    abandoned: async () => (await rig.admin.operations.list({ state: "abandoned" })).items,
  };
}

describe.each(stacks)("on the $name stack", ({ env }) => {
  test("discarding an unreachable sandbox is one abandon, which a rebuild keeps", async () => {
    const rig = await withSandbox({ env: await env() });
    rig.state.unreachable = true;
    expect(await rig.stick()).toEqual([expect.stringContaining("changed in it by hand")]);
    await expect(rig.admin.sandboxes.discard(rig.id, {})).rejects.toMatchObject({ code: "invalid_request" });
    const twice = await Promise.all([1, 2].map(() => rig.admin.sandboxes.discard(rig.id, ACKNOWLEDGED)));
    expect(twice.map(({ state }) => state)).toEqual(["gone", "gone"]);
    const record = { error: { message: expect.stringContaining(rig.id) }, salvagedAs: { state: "none" } };
    expect(await rig.abandoned()).toMatchObject([record]);

    const lost = { ...(await env()), HANDOFF_HOME: tempFolder(), HANDOFF_STORE_URL: rig.env.HANDOFF_STORE_URL };
    if (!lost.HANDOFF_STORE_URL) cpSync(join(rig.home, "store"), join(lost.HANDOFF_HOME, "store"), { recursive: true });
    const { service } = await startService({ env: lost, worker: false });
    expect((await service.maintenance.rebuild()).problems).toEqual([]);
    expect((await service.sandboxes.get(operator, rig.id)).state).toBe("gone");
    expect((await service.operations.list(operator, { state: "abandoned" })).items).toMatchObject([record]);
  });
});

test("one that comes back is stored as salvage, and then destroyed", async () => {
  const rig = await withSandbox();
  writeFileSync(join(rig.path, "by-hand"), "only copy");
  rig.state.unreachable = true;
  await rig.stick();
  await rig.admin.sandboxes.discard(rig.id, ACKNOWLEDGED);
  rig.state.unreachable = false;
  await reclaimOrphans(rig.service.context, new AbortController().signal);
  await rig.event("sandbox.released");
  const [{ id }] = await rig.abandoned();
  const { result } = await rig.service.operations.trees(operator, id);
  expect(await rig.filesOf(result)).toEqual({ f: "stored\n", "by-hand": "only copy" });
  expect(existsSync(rig.path)).toBe(false);
});

test("the CLI names a process whose writes would be lost, and discards only with the flag", async () => {
  const rig = await withSandbox({ config: { limits: { unreachableSeconds: 1 } } });
  await rig.admin.processes.start("w", "db", ["sleep", "600"]);
  rig.state.unreachable = true;
  await rig.stick();
  await rig.event("process.lost");
  const cli = installCli({ env: { HANDOFF_URL: rig.url, HANDOFF_API_KEY: rig.server.firstKey } });
  expect(await cli.run(["sandboxes", "discard", rig.id], { status: 2 })).toMatchObject({
    stdout: expect.stringContaining("What process db wrote after version 1."),
    stderr: expect.stringContaining("--acknowledge-loss"),
  });
  expect(await rig.abandoned()).toEqual([]);
  expect((await cli.run(["sandboxes", "discard", rig.id, "--acknowledge-loss"])).stdout).toContain("gone");
});

test("the console discards one that is kept for an entry over a limit", async () => {
  const rig = await withSandbox();
  writeFileSync(join(rig.path, "huge"), "");
  truncateSync(join(rig.path, "huge"), MAX_TREE_BYTES + 1);
  writeFileSync(join(rig.path, "small"), "fits");
  await rig.stick();
  const visitor = await signIn(rig.url, rig.server.firstKey);
  expect((await visitor.get(`/sandboxes/${rig.id}`)).text).toMatch(/Discard it.*huge/s);
  expect((await visitor.post(`/sandboxes/${rig.id}/discard`)).code).toBe("invalid_request");
  expect(existsSync(rig.path)).toBe(true);
  const press = async () => (await visitor.post(`/sandboxes/${rig.id}/discard`, { acknowledge: "yes" })).status;
  expect([await press(), await press()]).toEqual([303, 303]);
  await expect.poll(async () => (await rig.admin.sandboxes.get(rig.id)).state, POLL).toBe("released");
  const { state, salvage } = await rig.admin.sandboxes.get(rig.id);
  expect([state, existsSync(rig.path)]).toEqual(["released", false]);
  const { result } = await rig.service.operations.trees(operator, salvage);
  expect(await rig.filesOf(result)).toEqual({ f: "stored\n", small: "fits" });
});

test.each([false, true])("one that cannot be destroyed is let go (workspace deleted: %s)", async (deleted) => {
  const rig = await withSandbox();
  rig.intercept("adapter:destroy", () => Promise.reject(new Error("no route to the host")), Infinity);
  if (deleted) await rig.admin.workspaces.delete("w");
  expect(await rig.stick()).toEqual([expect.stringContaining("No work")]);
  expect((await rig.admin.sandboxes.discard(rig.id, ACKNOWLEDGED)).state).toBe("gone");
  expect(await rig.sandboxes()).toEqual([]);
});

test("a sandbox that works, waits only for the store, or is held is not discarded", async () => {
  const rig = await withSandbox();
  const refusal = (id: string) => rig.admin.sandboxes.discard(id, ACKNOWLEDGED).catch(({ code }) => code);
  expect(await refusal(rig.id)).toBe("invalid_state");

  rig.afterSeal(async () => {
    rig.state.storeDown = true;
  });
  const held = await rig.sh("other", BIG_OUTPUT);
  expect(await refusal(held.hold.sandbox)).toBe("sandbox_held");

  writeFileSync(join(rig.path, "by-hand"), "only copy");
  await rig.service.sandboxes.replace(operator, rig.id, { seconds: 0 });
  await expect.poll(async () => (await rig.admin.sandboxes.get(rig.id)).waiting?.code, POLL).toBe("store_unavailable");
  expect(await refusal(rig.id)).toBe("invalid_state");
  expect(await rig.abandoned()).toEqual([]);
});
