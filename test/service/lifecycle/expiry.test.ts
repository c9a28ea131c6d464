import { describe, expect, test } from "vitest";
import { retireIdleSandboxes } from "../../../service/lifecycle/cleanup.js";
import { refused } from "../../fakes/daytona/faults.js";
import { hasPrograms } from "../../support/servers.js";
import { POLL, sh, startWorld } from "./world.js";

const MINUTE = 60_000;
const NEVER_IDLE = { limits: { idleSeconds: 7 * 86_400 } };

async function withLifespan(minutes: number | undefined) {
  const world = await startWorld({ daytona: {} }, NEVER_IDLE);
  world.daytona.provider.maxSandboxLifespan = minutes;
  await world.run(sh("echo one > log"));
  const [sandbox] = await world.sandboxes();
  return { ...world, sandbox, remote: world.daytona.provider.get(sandbox.externalId) };
}

describe.runIf(hasPrograms("bwrap"))("a sandbox that its provider will destroy", () => {
  test("is released before then, and files that no operation made are stored", async () => {
    const { service, operator, clock, sandbox, remote, result } = await withLifespan(240);
    const current = () => service.sandboxes.get(operator, sandbox.id);
    expect(Date.parse(sandbox.expiresAt)).toBe(Date.parse(remote.creation.autoDestroyAt));
    await remote.machine.sh("echo by hand > handoff/workspace/note");

    clock.skewMs = 220 * MINUTE;
    await retireIdleSandboxes(service.context);
    expect(await current()).toMatchObject({ state: "running", retiring: false });

    clock.skewMs = 226 * MINUTE;
    await expect.poll(current, POLL).toMatchObject({ state: "released" });
    expect(await result((await current()).salvage)).toEqual({ log: "one\n", note: "by hand\n" });
    expect(await current()).not.toHaveProperty("expiresAt");
  });

  test("takes an operation that has time to end, and no other", async () => {
    const { clock, sandbox, run, sandboxes, head } = await withLifespan(240);
    const ids = async () => (await sandboxes()).map(({ id }) => id);
    await run(sh("echo two >> log", { timeoutSeconds: 86_400 }));
    clock.skewMs = 180 * MINUTE;
    await run(sh("echo three >> log", { timeoutSeconds: 600 }));
    expect(await ids()).toEqual([sandbox.id]);

    await run(sh("echo four >> log", { timeoutSeconds: 3600 }));
    expect(await ids()).not.toContain(sandbox.id);
    expect(await head()).toEqual({ log: "one\ntwo\nthree\nfour\n" });
  });

  test("is kept by a hold, which shows the deadline", async () => {
    const { service, operator, daytona, clock, sandbox, attempt, sandboxes } = await withLifespan(240);
    const mend = daytona.inject("download", refused(500));
    const held = await attempt(sh("head -c 3000000 /dev/urandom > large"));
    expect(held.hold).toMatchObject({ kind: "export_failed", deadline: sandbox.expiresAt });

    clock.skewMs = 230 * MINUTE;
    await retireIdleSandboxes(service.context);
    expect(await sandboxes()).toMatchObject([{ id: sandbox.id, held: true, retiring: false }]);
    mend();
    expect(await service.holds.recover(operator, held.id, {}, { seconds: 60 })).toMatchObject({ state: "completed" });
  });

  test("without a lifespan nothing expires", async () => {
    const { service, clock, sandbox, sandboxes } = await withLifespan(undefined);
    expect(sandbox).not.toHaveProperty("expiresAt");
    clock.skewMs = 24 * 60 * MINUTE;
    await retireIdleSandboxes(service.context);
    expect(await sandboxes()).toMatchObject([{ id: sandbox.id, retiring: false }]);
  });
});
