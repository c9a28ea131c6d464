// Each fault of docs/docker.md, before, during and after a command, through a real service.
import { describe, expect, test } from "vitest";
import { ExecShell } from "../../../sandbox-adapters/docker/exec.js";
import { drainRequest } from "../../../service/api/requests.js";
import { engineKind, hasEngine, suiteEngine } from "../../support/engine.js";
import { adapterSeam, PATIENTLY, startService } from "../../support/service.js";
import { until } from "../driver.js";
import { leftIn } from "./fixture.js";

const POLL = { timeout: 100_000, interval: 20 };
/** Too much to come back with the seal, so the export needs the container. */
const WORK = "echo ran >> count; head -c 300000 /dev/urandom > big";
const GATED = `${WORK}; echo up; ${until("/tmp/go")}; rm /tmp/go`;
const COMPLETED = { state: "completed" };
const LOST = { state: "failed", effect: "occurred", error: { code: "exit_lost" } };
const USE_ALL_MEMORY = "exec tail /dev/zero";
/** Each takes less than the runner does. The script ends once one has been killed. */
const USE_ALL_MEMORY_IN_PARTS = `
for _ in $(seq 70); do { dd if=/dev/zero bs=4M count=1; : > /tmp/killed; } | sleep 600 & done
${until("/tmp/killed")}; killall dd sleep; exit 3`;
const KILL_RUNNER_FOR_MEMORY = `
runner=$(grep -l '^handoff-runner' /proc/[0-9]*/cmdline); runner=\${runner%/cmdline}
echo 1000 > $runner/oom_score_adj; tail /dev/zero; [ -e $runner/exe ] || echo killed`;

describe.runIf(hasEngine())(`faults of a real ${engineKind}`, () => {
  const engine = suiteEngine();

  /** A workspace that has had one turn. */
  async function startWorld() {
    const launches = new Map<string, Set<string>>();
    let latest = "";
    let onUp = () => {};
    let beforeExport: (() => Promise<unknown>) | undefined;
    const adapter = adapterSeam((real) => ({
      async call(handle, request, signal) {
        const { call, operationId } = request.header;
        latest = handle.externalId;
        const fault = ["nodes", "objects"].includes(call) ? beforeExport : undefined;
        if (fault) beforeExport = undefined;
        await fault?.();
        const reply = await real.call(handle, request, signal);
        if (call === "launch") launches.set(operationId, (launches.get(operationId) ?? new Set()).add(handle.name));
        if (reply.header.status?.state === "running" && reply.body.includes("up\n")) onUp();
        return reply;
      },
    }));
    const box = { ...engine().environment, network: false, resources: { memory: 0.25 } };
    const world = await startService({ config: { environments: { box } }, seams: { adapter } });
    const { service, operator } = world;
    await world.sh("w", "echo first > first; echo cached > /tmp/cache");
    const container = () => engine().client.getContainer(latest);
    const inside = (script: string) => new ExecShell(container(), "the container").script(script);

    return {
      ...world,
      inside,
      remove: () => container().remove({ force: true }),
      killRunner: async () => expect(await inside(KILL_RUNNER_FOR_MEMORY)).toContain("killed"),
      abandon: ({ id }) => service.holds.abandon(operator, id, {}),
      resultOf: async ({ id }) => world.filesOf((await service.operations.trees(operator, id)).result),

      async during(fault: () => Promise<unknown>) {
        const up = new Promise<void>((resolve) => {
          onUp = resolve;
        });
        const { id } = await world.submit("w", { kind: "exec", command: ["sh", "-c", GATED] });
        await up;
        await fault();
        return world.settle(id);
      },

      async after(fault: () => Promise<unknown>) {
        beforeExport = fault;
        const operation = await world.sh("w", WORK);
        expect(beforeExport).toBeUndefined();
        return operation;
      },

      /** The head has so many runs of the work, no action was launched in two places, and a drain leaves nothing. */
      async expectToEndWith(runs: number) {
        const count = "ran\n".repeat(runs);
        expect(await world.sh("w", "echo next > next")).toMatchObject(COMPLETED);
        expect(await world.files("w")).toMatchObject({ first: "first\n", count, next: "next\n" });
        for (const sandboxes of launches.values()) expect(sandboxes.size).toBe(1);
        const report = await service.sandboxes.drain(operator, "box", drainRequest.parse({}), PATIENTLY);
        expect(report).toMatchObject({ busy: [], held: [] });
        await expect.poll(() => leftIn(engine()), POLL).toEqual([]);
      },
    };
  }

  test("a removed container is replaced before a command, and is a hold during or after one", async () => {
    const world = await startWorld();
    await world.remove();
    expect(await world.sh("w", `${WORK}; [ ! -e /tmp/cache ]`)).toMatchObject(COMPLETED);

    const unknown = await world.during(world.remove);
    expect(unknown).toMatchObject({ state: "held", effect: "possible", hold: { kind: "outcome_unknown" } });
    await world.abandon(unknown);

    const lost = await world.after(world.remove);
    expect(lost).toMatchObject({ state: "held", effect: "occurred", hold: { kind: "artifact_lost" } });
    await world.abandon(lost);
    await world.expectToEndWith(1);
  });

  test("a restart of the daemon keeps the disk, and ends a running command only where it ends the container", async () => {
    const world = await startWorld();
    await engine().restart();
    expect(await world.sh("w", `${WORK}; [ -e /tmp/cache ]`)).toMatchObject(COMPLETED);

    const survives = engineKind === "podman";
    const cut = await world.during(async () => {
      await engine().restart();
      if (survives) await world.inside("touch /tmp/go");
    });
    expect(cut).toMatchObject(survives ? COMPLETED : LOST);
    expect((await world.resultOf(cut)).count).toBe("ran\nran\n");

    expect(await world.after(() => engine().restart())).toMatchObject(COMPLETED);
    expect(await world.during(() => engine().reboot())).toMatchObject(LOST);
    await world.expectToEndWith(survives ? 3 : 2);
  });

  test("a kill for memory fails the command that it hits, with its files as salvage, and harms no other", async () => {
    const world = await startWorld();
    await world.killRunner();
    expect(await world.sh("w", `${WORK}; [ -e /tmp/cache ]`)).toMatchObject(COMPLETED);

    const greedy = await world.sh("w", `${WORK}; ${USE_ALL_MEMORY}`);
    expect(greedy).toMatchObject({ state: "failed", error: { code: "signal" }, execution: { signal: "SIGKILL" } });
    expect(greedy.error.message).toContain("memory");
    expect((await world.sh("w", USE_ALL_MEMORY_IN_PARTS)).error).toMatchObject({ code: "exit_code" });
    const unsupervised = await world.during(world.killRunner);
    expect(unsupervised).toMatchObject(LOST);
    for (const failed of [greedy, unsupervised]) expect((await world.resultOf(failed)).count).toBe("ran\nran\n");
    expect(await world.inside("ps")).not.toContain("/tmp/go");

    expect(await world.after(world.killRunner)).toMatchObject(COMPLETED);
    await world.expectToEndWith(2);
  });
});
