import { describe, expect, onTestFinished, test } from "vitest";
import { altered, refused } from "../fakes/daytona/faults.js";
import { hasPrograms } from "../support/servers.js";
import { SPEC, setUpDaytona } from "./daytona-fixture.js";

const NEVER = new Promise<void>(() => {});
const invalid = (words: RegExp) => ({ code: "environment_invalid", message: expect.stringMatching(words) });

describe.runIf(hasPrograms("bwrap"))("Daytona's control plane", () => {
  test.for(["started", "archived"])("deleting twice succeeds while a %s sandbox is only renamed", async (state) => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle, id } = await create("one");
    if (state === "archived") await adapter.stop(handle).then(() => daytona.provider.archive(id));
    daytona.provider.transitions = new Promise((finish) => onTestFinished(() => finish()));

    await Promise.all([adapter.destroy(handle), adapter.destroy(handle)]);
    expect(daytona.provider.get(id).name).toMatch(/^DESTROYED_one_\d+$/);
    await adapter.destroy(handle);
    expect(await adapter.inspect(handle)).toBe("missing");
    expect((await adapter.list(SPEC.owner)[Symbol.asyncIterator]().next()).done).toBe(true);
  });

  test.for(["its description", "another sandbox", "its webhooks", "its lack of webhooks"])(
    "a new key proves its organisation by %s, and a foreign key proves nothing",
    async (proof) => {
      const { daytona, open, create } = await setUpDaytona();
      const { handle, id } = await create();
      await daytona.provider.destroy(id);
      daytona.provider.keysNameOrganization = proof === "its description";
      if (proof === "another sandbox") await daytona.callerSandbox({});
      if (proof === "its webhooks") daytona.provider.withWebhooks.add("org-main");
      if (!proof.includes("webhooks")) daytona.inject("webhooks", refused(404, "Cannot GET"));

      const rotated = await open({ DAYTONA_API_KEY: daytona.issueKey() });
      const foreign = await open({ DAYTONA_API_KEY: daytona.issueKey("org-other") });
      expect([await rotated.inspect(handle), await foreign.inspect(handle)]).toEqual(["missing", "unreachable"]);
      await rotated.destroy(handle);
    },
  );

  test("a sandbox that is being archived starts at once, with its files", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle, id, driver, run } = await create();
    await run("echo kept > a");
    await adapter.stop(handle);
    void daytona.provider.archive(id, NEVER);
    expect(await adapter.inspect(handle)).toBe("stopped");
    await adapter.start(handle);
    expect(await driver.read("a")).toBe("kept\n");
  });

  test("every failure in a broken sandbox gives Daytona's reason", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle, id, scan } = await create();
    await daytona.provider.break(id, "runner out of disk");
    const broken = { code: "provider_error", message: expect.stringMatching(/error \(runner out of disk\); recover/) };
    for (const attempt of [scan, scan, () => adapter.start(handle), () => adapter.stop(handle)]) {
      await expect(attempt()).rejects.toMatchObject(broken);
      expect(await adapter.inspect(handle)).toBe("unreachable");
    }
  });

  test("a sandbox whose network Daytona did not agree to block is refused and deleted", async () => {
    const { daytona, adapter, create } = await setUpDaytona({ network: false });
    const withNetwork = altered((sandbox: object) => ({ ...sandbox, networkBlockAll: false }));
    const mend = daytona.inject(["create", "get"], withNetwork);
    await expect(create()).rejects.toMatchObject(invalid(/with a network/));
    await expect.poll(() => daytona.provider.sandboxes.size, { timeout: 30_000 }).toBe(0);
    mend();
    await create();
    expect(await adapter.warnings()).toEqual([expect.stringMatching(/cannot confirm "network": false.*bubblewrap/)]);
  });

  test("the check fails for a snapshot that is inactive, broken or absent, and warns of one on its way", async () => {
    const { daytona, adapter, open } = await setUpDaytona({ snapshot: "team/a:1" }, { images: { "team/a:1": {} } });
    expect(await adapter.check()).toContain("team/a:1");
    expect(await adapter.warnings()).toEqual([]);
    daytona.provider.snapshotStates.set("team/a:1", "inactive");
    await expect(adapter.check()).rejects.toMatchObject(invalid(/is inactive.*activate it/));
    daytona.provider.snapshotStates.set("team/a:1", "build_failed");
    await expect(adapter.check()).rejects.toMatchObject(invalid(/build_failed/));
    daytona.provider.snapshotStates.set("team/a:1", "pulling");
    await adapter.check();
    expect(await adapter.warnings()).toEqual([expect.stringContaining("is pulling")]);
    const mistyped = await open(daytona.env, { snapshot: "typo" });
    await expect(mistyped.check()).rejects.toMatchObject(invalid(/no snapshot typo/));
  });

  test("a lifespan that the organisation forces is in the handle and the warnings", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    daytona.provider.maxSandboxLifespan = 60;
    await daytona.callerSandbox({});
    expect(await adapter.warnings()).toEqual([]);
    const { handle, creation } = await create();
    expect(handle.expiresAt).toBe(creation.autoDestroyAt);
    expect(await adapter.warnings()).toEqual([expect.stringContaining(`destroy one at ${handle.expiresAt}`)]);
  });
});
