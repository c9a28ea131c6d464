import { describe, expect, test } from "vitest";
import { answerLost, rateLimited, replayed } from "../../fakes/daytona/faults.js";
import { hasPrograms } from "../../support/servers.js";
import { POLL, sh, startWorld } from "./world.js";

const COUNT = "echo ran >> count";
/** Too large to ride along with the seal, so the export has to come back for it. */
const LARGE = "head -c 3000000 /dev/urandom > large";

describe.runIf(hasPrograms("bwrap"))("turns on Daytona", () => {
  test("round trips follow bytes, not files, and a warm one-file turn takes at most 12", async () => {
    const { daytona, run } = await startWorld({ daytona: {} });
    async function roundTrips(script: string, task = "main"): Promise<number> {
      const before = daytona.requests.length;
      await run(sh(script, { task }));
      // Polling for a new sandbox follows how long it takes to boot.
      return daytona.requests.slice(before).filter(({ route }) => task === "main" || route !== "get").length;
    }
    await run(sh("echo 1 > a"));
    const alone = await roundTrips("echo 2 > a");
    const writingMany = await roundTrips(
      "for d in $(seq 20); do mkdir $d; for f in $(seq 50); do echo $d $f > $d/$f; done; done",
    );
    const amongMany = await roundTrips("echo 3 > a");
    const restoringMany = await roundTrips("echo 4 > a", "other");
    expect(amongMany).toBe(alone);
    expect(Math.max(alone, writingMany)).toBeLessThanOrEqual(12);
    expect(restoringMany).toBeLessThanOrEqual(16);
  });

  test("a launch that is replayed, and then loses its answer, runs once", async () => {
    const { onCall, run, head } = await startWorld({ daytona: {} });
    onCall("launch", replayed("together"));
    await run(sh(COUNT));
    onCall("launch", answerLost);
    await run(sh(COUNT));
    onCall("launch", rateLimited(0.05));
    await run(sh(COUNT));
    expect(await head()).toEqual({ count: "ran\nran\nran\n" });
  });

  test("a sandbox that stops itself between seal and export is restarted and exported", async () => {
    const { daytona, onCall, run, head } = await startWorld({ daytona: {} });
    onCall("objects", (_, proceed) => daytona.provider.idle(24 * 60).then(proceed));
    await run(sh(`${COUNT}; ${LARGE}`, { outputs: [{ path: "large" }] }));
    expect(daytona.requests.filter(({ route }) => route === "start")).toHaveLength(1);
    const { count, large } = await head();
    expect([count, large.length]).toEqual(["ran\n", 3_000_000]);
  });

  test("a sandbox that comes back with an older disk gets the head before the next turn", async () => {
    const { daytona, run, head, sandboxes } = await startWorld({ daytona: {} });
    await run(sh("echo one >> log"));
    const [{ externalId }] = await sandboxes();
    const rollBack = await daytona.provider.backUp(externalId);
    await run(sh("echo two >> log"));
    await rollBack();
    await run(sh("echo three >> log"));
    expect(await head()).toEqual({ log: "one\ntwo\nthree\n" });
  });

  test("an image without Node fails with no effect and an unspent approval", async () => {
    const { daytona, attempt, approve, settled } = await startWorld({ daytona: { snapshot: "bare" } });
    const asked = await attempt(sh(COUNT, { requireApproval: true }));
    await approve(asked);
    expect(await settled(asked)).toMatchObject({
      state: "failed",
      effect: "none",
      approval: { used: false },
      error: { code: "node_missing", message: expect.stringContaining("nodeBinary") },
    });
    await expect.poll(() => daytona.provider.sandboxes.size, POLL).toBe(0);
  });

  test("a rate limit makes an operation wait, with its approval unspent", async () => {
    const { daytona, attempt, approve, get, settled, head } = await startWorld({ daytona: {} });
    const lift = daytona.inject("create", rateLimited(0.02));
    const asked = await attempt(sh(COUNT, { requireApproval: true }));
    await approve(asked);
    // More refusals than any other fault is allowed.
    await expect.poll(() => daytona.requests.filter(({ route }) => route === "create").length, POLL).toBeGreaterThan(8);
    expect(await get(asked)).toMatchObject({ effect: "none", approval: { used: false }, endedAt: null });

    lift();
    expect(await settled(asked)).toMatchObject({ state: "completed", approval: { used: true } });
    expect(await head()).toEqual({ count: "ran\n" });
  });

  test("at Daytona's quota, an operation waits with its approval unspent while an idle sandbox makes room", async () => {
    const { daytona, run, attempt, approve, get, settled, head, pauseAfter } = await startWorld({ daytona: {} });
    daytona.provider.quota.total = 1;
    await run(sh(COUNT));
    const releasing = pauseAfter("scan");
    const asked = await attempt(sh(COUNT, { requireApproval: true, task: "second" }));
    await approve(asked);
    const resume = await releasing;
    const waiting = { code: "provider_busy", message: expect.stringContaining("Total disk limit exceeded") };
    await expect.poll(() => get(asked), POLL).toMatchObject({ effect: "none", approval: { used: false }, waiting });

    resume();
    expect((await settled(asked)).state).toBe("completed");
    expect(await head()).toEqual({ count: "ran\nran\n" });
  });

  test("setup runs once in each fresh sandbox, after the restore", async () => {
    const setup = ["sh", "-c", "echo saw $(ls) >> ~/setups"];
    const { service, operator, run, head, sandboxes } = await startWorld({ daytona: { setup } });
    await run(sh("cp ~/setups first"));
    await run(sh("cp ~/setups second"));
    await service.sandboxes.replace(operator, (await sandboxes())[0].id, { seconds: 60 });
    await run(sh("cp ~/setups third"));
    expect(await head()).toEqual({ first: "saw\n", second: "saw\n", third: "saw first second\n" });
  });

  test("what setup leaves in the workspace stays only if it is excluded", async () => {
    const { service, operator, run, head } = await startWorld({ local: { setup: ["touch", "kept", "removed"] } });
    await service.workspaces.put(operator, "w", { exclude: ["kept"] });
    await run(sh("ls > seen"));
    expect(await head()).toEqual({ seen: "kept\nseen\n" });
  });

  test("a setup that fails stops the action from starting", async () => {
    const { attempt, head } = await startWorld({ local: { setup: ["sh", "-c", "echo broken >&2; exit 4"] } });
    const error = { code: "setup_failed", message: expect.stringContaining("broken") };
    expect(await attempt(sh(COUNT))).toMatchObject({ state: "failed", effect: "none", error });
    expect(await head()).toEqual({});
  });
});
