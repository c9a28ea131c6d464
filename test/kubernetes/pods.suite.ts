import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { SandboxQuota } from "../../sandbox-adapters/adapter.js";
import { SPEC } from "../sandbox-adapters/daytona-fixture.js";
import { tempFolder } from "../support/cli.js";
import { BARE_IMAGE, SANDBOXES } from "./cluster.js";
import { cluster, leftIn, ownNamespace, setQuota, setUpKubernetes } from "./fixture.js";

test("an action has no root, no capability, no token and none of the service's variables", async () => {
  const { create } = await setUpKubernetes({}, { AWS_SECRET_ACCESS_KEY: "of the service" });
  const { run } = await create();
  const { stdout } = await run("id -u; cat /proc/self/status /proc/self/mounts; env; pwd");
  expect(stdout).toMatch(/^1000\n/);
  for (const line of [/^CapBnd:\s0+$/m, /^NoNewPrivs:\s1$/m, /^Seccomp:\s2$/m]) expect(stdout).toMatch(line);
  expect(stdout).not.toMatch(/serviceaccount|of the service/);
  expect(stdout).toMatch(/\n\/handoff\/home\/handoff\/workspace\n$/);
});

test("the kernel has the environment's limits", async () => {
  const { create } = await setUpKubernetes({ resources: { cpu: 0.5, memory: 0.25 }, storage: 1.5 });
  const { run, handle } = await create();
  const files = "memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us";
  expect((await run(`cd /sys/fs/cgroup; cat ${files}`)).stdout).toMatch(/^268435456\n50000\b/);
  const size = ["get", "pvc", handle.externalId, "-n", SANDBOXES, "-o=jsonpath={.spec.resources.requests.storage}"];
  expect(await cluster.kubectl(size)).toBe("1536Mi");
});

test("a new pod on the same claim finds every byte, mode and link, and the home folder", async () => {
  const { adapter, create } = await setUpKubernetes();
  const { run, scan, handle } = await create();
  const script =
    "mkdir -m 700 d; echo a > d/f; chmod 400 d/f; mkdir plain; ln -s d/f l; echo h > ~/own; echo t > /tmp/t";
  const { tree } = await run(script);
  await adapter.stop(handle);
  await adapter.start(handle);
  expect(await scan()).toEqual(tree);
  expect((await run("stat -c %a plain d/f; cat ~/own /tmp/t")).stdout).toBe("755\n400\nh\n");
});

test("an action that signals every process does not end its pod", async () => {
  const { adapter, create } = await setUpKubernetes();
  const { run, handle } = await create();
  await run("kill -KILL 1; kill -TERM 1; killall sleep");
  expect(await adapter.inspect(handle)).toBe("running");
  expect((await run("echo alive")).stdout).toBe("alive\n");
});

test("a channel stays open, so turns start no further command in the pod", async () => {
  const { create } = await setUpKubernetes();
  const { run } = await create();
  const runners = async () => (await run("ps -o pid,args | grep '[h]andoff-runner'")).stdout;
  const first = await runners();
  expect(first).toContain("handoff-runner");
  expect(await runners()).toBe(first);
});

test("an image without Node is refused with the fix and leaves nothing, and nodeBinary is that fix", async () => {
  const namespace = await ownNamespace();
  const bare = await setUpKubernetes({ namespace, image: BARE_IMAGE });
  await expect(bare.create()).rejects.toMatchObject({
    code: "node_missing",
    message: expect.stringContaining("nodeBinary"),
  });
  await expect.poll(() => leftIn(namespace)).toEqual([]);

  const { create } = await setUpKubernetes({ namespace, image: BARE_IMAGE, nodeBinary: process.execPath });
  expect((await (await create()).run("echo works")).stdout).toBe("works\n");
});

test("an image that cannot be pulled is refused by name and leaves nothing", async () => {
  const namespace = await ownNamespace();
  const { create } = await setUpKubernetes({ namespace, image: "localhost/absent:1" });
  const message = expect.stringContaining("cannot pull localhost/absent:1");
  await expect(create()).rejects.toMatchObject({ code: "environment_invalid", message });
  await expect.poll(() => leftIn(namespace)).toEqual([]);
});

test("a full quota is waited for, and one that no sandbox could meet is refused", async () => {
  const namespace = await ownNamespace();
  await setQuota(namespace, { "requests.storage": "10Gi" });
  const large = await setUpKubernetes({ namespace, storage: 11 });
  const message = expect.stringContaining("raise the quota");
  await expect(large.create()).rejects.toMatchObject({ code: "environment_invalid", message });

  const { create } = await setUpKubernetes({ namespace });
  await create();
  await expect(create()).rejects.toBeInstanceOf(SandboxQuota);
});

test("refused credentials, or another cluster behind the kubeconfig, never make a sandbox missing", async () => {
  const { adapter, create } = await setUpKubernetes();
  const { handle } = await create();
  const refused = await setUpKubernetes({ kubeconfig: await cluster.configWith("expired") });
  expect(await refused.adapter.inspect(handle)).toBe("unreachable");

  const absent = { ...handle, externalId: "handoff-absent" };
  expect(await adapter.inspect(absent)).toBe("missing");
  expect(await adapter.inspect({ ...absent, data: { namespaceUid: "a", fingerprint: "b" } })).toBe("unreachable");

  const moved = join(tempFolder(), "kubeconfig");
  writeFileSync(moved, readFileSync(cluster.environment.kubeconfig, "utf8").replace("127.0.0.1", "127.0.0.01"));
  expect(await (await setUpKubernetes({ kubeconfig: moved })).adapter.inspect(absent)).toBe("missing");
});

test("a claim that someone else made under the sandbox's name is neither adopted nor deleted", async () => {
  const namespace = await ownNamespace();
  const spec = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } };
  const metadata = { name: "handoff-sb-1", namespace };
  await cluster.apply({ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata, spec });
  const { adapter } = await setUpKubernetes({ namespace });
  await expect(adapter.create("sb_1", SPEC)).rejects.toMatchObject({ code: "provider_error" });
  await adapter.destroy({ name: "sb_1", externalId: metadata.name, data: await identityOf(namespace) });
  expect(await leftIn(namespace)).toContain("PersistentVolumeClaim handoff-sb-1");
});

async function identityOf(namespace: string) {
  return { namespaceUid: await cluster.kubectl(["get", "namespace", namespace, "-o=jsonpath={.metadata.uid}"]) };
}
