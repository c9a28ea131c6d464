// The outcomes that docs/kubernetes.md gives. Every command adds a line to `~/runs`, which no restore rolls back.
import { describe, expect, test } from "vitest";
import { objectName } from "../../sandbox-adapters/kubernetes/objects.js";
import { drainRequest } from "../../service/api/requests.js";
import { adapterSeam, operator, PATIENTLY, startService } from "../support/service.js";
import { cluster, leftIn, ownNamespace, setQuota } from "./fixture.js";

const BIG = "head -c 3000000 /dev/zero | tr '\\0' x > big";
const HOG = ["node", "-e", "for (const all = []; ; ) all.push(Buffer.alloc(1e7, 1))"];

async function startWorld() {
  const namespace = await ownNamespace();
  const k8s = { ...cluster.environment, namespace, resources: { memory: 0.25 } };
  const before = new Map<string, () => Promise<unknown>>();
  const adapter = adapterSeam((real) => ({
    async call(handle, request, signal) {
      const fault = before.get(request.header.call);
      before.delete(request.header.call);
      await fault?.();
      return real.call(handle, request, signal);
    },
  }));
  const world = await startService({
    config: { defaultEnvironment: "k8s", environments: { k8s } },
    seams: { adapter },
  });
  const { service } = world;
  const begin = (name: string, script = "", workspace = "w") =>
    world.submit(workspace, { kind: "exec", command: ["sh", "-c", `echo ${name} >> ~/runs; ${script}`] });
  const turn = async (...words: Parameters<typeof begin>) => world.settle((await begin(...words)).id);
  const sandboxes = async () => (await service.sandboxes.list(operator, {})).items;
  expect((await turn("first", "echo 1 > first")).state).toBe("completed");

  const pod = objectName((await sandboxes())[0].id);
  const kubectl = (verb: string, ...words: string[]) => cluster.kubectl([verb, "-n", namespace, ...words]);
  const inPod = (...command: string[]) => kubectl("exec", pod, "--", ...command);
  return {
    ...{ ...world, namespace, pod, kubectl, inPod, turn, sandboxes },
    /** Causes a fault just before the next runner call of this name. */
    before: (call: string, fault: () => Promise<unknown>) => before.set(call, fault),
    /** Returns once a command is in its middle, where it waits for `/tmp/go`. */
    async halfway() {
      const operation = await begin("second", "echo half > half; until [ -e /tmp/go ]; do sleep 0.1; done; touch end");
      await expect.poll(() => inPod("cat", "home/handoff/workspace/half")).toBe("half");
      return operation;
    },
    /** Takes one more turn, checks which commands have ever started, and drains. */
    async finish(runs: string[], files: string[]) {
      expect((await turn("last", "cp ~/runs runs")).state).toBe("completed");
      const head = await world.files("w");
      expect([head.runs, Object.keys(head)]).toEqual([`${[...runs, "last"].join("\n")}\n`, [...files, "runs"]]);
      const drained = await service.sandboxes.drain(operator, "k8s", drainRequest.parse({}), PATIENTLY);
      expect(drained).toMatchObject({ busy: [], held: [] });
      await expect.poll(() => leftIn(namespace)).toEqual([]);
    },
  };
}

const ways = {
  deleted: ({ kubectl, pod }) => kubectl("delete", "pod", pod),
  async evicted({ namespace, kubectl, pod }) {
    const uid = await kubectl("get", "pod", pod, "-o=jsonpath={.metadata.uid}");
    const eviction = JSON.stringify({ apiVersion: "policy/v1", kind: "Eviction", metadata: { name: pod } });
    await cluster.kubectl(["create", `--raw=/api/v1/namespaces/${namespace}/pods/${pod}/eviction`, "-f-"], eviction);
    await expect.poll(() => kubectl("get", "pods", "-o=jsonpath={..uid}")).not.toContain(uid);
  },
  // Like a pod that is evicted for its node's memory, it stays listed as `Failed`.
  async "ended by its node"({ kubectl, pod }) {
    const uid = await kubectl(
      "patch",
      "pod",
      pod,
      '-p={"spec":{"activeDeadlineSeconds":1}}',
      "-o=jsonpath={.metadata.uid}",
    );
    const running = ["pods", "--field-selector=status.phase=Running", "-o=jsonpath={..uid}"];
    await expect.poll(() => kubectl("get", ...running)).not.toContain(uid);
  },
};

describe.each(Object.entries(ways))("a pod that is %s", (_, remove) => {
  test("between turns is made again on its claim", async () => {
    const world = await startWorld();
    await remove(world);
    await world.finish(["first"], ["first"]);
  });

  test("between the ticket and the launch leaves a hold, and the command never starts", async () => {
    const world = await startWorld();
    world.before("launch", () => remove(world));
    const held = await world.turn("second");
    expect(held).toMatchObject({ hold: { kind: "outcome_unknown", cause: { code: "no_trace" } } });
    expect(await world.inPod("cat", "home/runs")).toBe("first");
    await world.service.holds.abandon(operator, held.id, {});
    await world.finish([], ["first"]);
  });

  test("during a command fails it with exit_lost, and what it wrote is stored", async () => {
    const world = await startWorld();
    const { id } = await world.halfway();
    await remove(world);
    expect(await world.settle(id)).toMatchObject({ state: "failed", effect: "occurred", error: { code: "exit_lost" } });
    const { result } = await world.service.operations.trees(operator, id);
    expect(await world.filesOf(result)).toEqual({ first: "1\n", half: "half\n" });
    await world.finish(["first", "second"], ["first"]);
  });

  test("after a command, before its files are stored, loses nothing", async () => {
    const world = await startWorld();
    let removed = false;
    world.before("objects", () => remove(world).then(() => (removed = true)));
    expect([(await world.turn("second", BIG)).state, removed]).toEqual(["completed", true]);
    expect((await world.files("w")).big).toHaveLength(3_000_000);
    await world.finish(["first", "second"], ["big", "first"]);
  });
});

describe("a claim that is deleted with its pod", () => {
  const remove = ({ kubectl, pod }) => kubectl("delete", `pvc/${pod}`, `pod/${pod}`);

  test("between turns gives a new sandbox with the stored bytes", async () => {
    const world = await startWorld();
    await remove(world);
    await world.finish([], ["first"]);
  });

  test("during a command leaves an unknown outcome", async () => {
    const world = await startWorld();
    const { id } = await world.halfway();
    await remove(world);
    expect((await world.settle(id)).hold).toMatchObject({ kind: "outcome_unknown", cause: { code: "sandbox_gone" } });
    await world.service.holds.abandon(operator, id, {});
    await world.finish([], ["first"]);
  });

  test("after a command, before its files are stored, is a lost artifact", async () => {
    const world = await startWorld();
    world.before("objects", () => remove(world));
    const { id, hold } = await world.turn("second", BIG);
    expect(hold.kind).toBe("artifact_lost");
    await world.service.holds.abandon(operator, id, {});
    await world.finish([], ["first"]);
  });
});

describe("a kill for memory", () => {
  const exhaust = ({ inPod }) => expect(inPod(...HOG)).rejects.toMatchObject({ code: 137 });

  test("between turns, or after a command, loses nothing", async () => {
    const world = await startWorld();
    await exhaust(world);
    world.before("objects", () => exhaust(world));
    expect((await world.turn("second", BIG)).state).toBe("completed");
    await world.finish(["first", "second"], ["big", "first"]);
  });

  test("during a command fails it, and what it wrote is stored", async () => {
    const world = await startWorld();
    const { id, error } = await world.turn("second", `echo half > half; exec node -e '${HOG[2]}'`);
    // With cgroups v2 the kernel kills the whole container.
    expect(["signal", "exit_lost"]).toContain(error.code);
    const { result } = await world.service.operations.trees(operator, id);
    expect(await world.filesOf(result)).toEqual({ first: "1\n", half: "half\n" });
    await world.finish(["first", "second"], ["first"]);
  });
});

test("a process is lost with its pod, what it wrote is stored from the claim, and `restart` brings it back", async () => {
  const world = await startWorld();
  const script = "echo process >> ~/runs; until [ -e /tmp/go ]; do sleep 0.1; done; echo late > late; sleep 600";
  const started = await world.run("w", { kind: "start", name: "p", command: ["sh", "-c", script], restart: true });
  expect(started.state).toBe("completed");
  await world.inPod("touch", "/tmp/go");
  await expect.poll(() => world.inPod("cat", "home/handoff/workspace/late")).toBe("late");
  await ways.deleted(world);

  expect((await world.turn("second", "until [ $(grep -c process ~/runs) = 2 ]; do sleep 0.1; done")).state).toBe(
    "completed",
  );
  const { items } = await world.service.processes.list(operator, { workspace: "w", all: true });
  expect(items.map(({ state }) => state).sort()).toEqual(["lost", "running"]);
  expect(await world.files("w")).toEqual({ first: "1\n", late: "late\n" });
});

test("at a quota the longest-idle sandbox makes room", async () => {
  const world = await startWorld();
  await setQuota(world.namespace, { persistentvolumeclaims: "1" });
  expect((await world.turn("other", "", "other")).state).toBe("completed");
  expect((await world.sandboxes()).map(({ workspace }) => workspace)).toEqual(["other"]);
  await world.finish([], ["first"]);
});

test.for(["containerd", "kubelet", "kube-apiserver"] as const)("a command outlives a crash of %s", async (program) => {
  const world = await startWorld();
  const { id } = await world.halfway();
  await cluster.restart(program);
  await expect.poll(() => world.inPod("touch", "/tmp/go")).toBe("");
  expect((await world.settle(id)).state).toBe("completed");
  await world.finish(["first", "second"], ["end", "first", "half"]);
});
