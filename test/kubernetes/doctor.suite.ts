import { expect, test } from "vitest";
import { PERMISSIONS } from "../../sandbox-adapters/kubernetes/checks.js";
import { installCli } from "../support/cli.js";
import { BARE_IMAGE, SANDBOXES } from "./cluster.js";
import { cluster, leftIn, ownNamespace, setQuota } from "./fixture.js";

/** What the built CLI says of each environment. */
async function doctor(environments: Record<string, object>, status = 0) {
  const entries = Object.entries(environments).map(([name, own]) => [name, { ...cluster.environment, ...own }]);
  const config = { defaultEnvironment: entries[0][0], environments: Object.fromEntries(entries) };
  const { checks } = await installCli({ config }).json(["doctor"], { status });
  return Object.fromEntries(checks.map((check) => [check.name.replace("environment ", ""), check]));
}

test("the manifests' Role passes, and holds exactly what doctor asks for", async () => {
  const { k8s } = await doctor({ k8s: {} });
  expect(k8s).toMatchObject({ status: "ok", detail: expect.stringContaining(SANDBOXES) });
  await expect.poll(() => leftIn()).toEqual([]);
  const { rules } = JSON.parse(await cluster.kubectl(["get", "role/handoff", "-n", SANDBOXES, "-o=json"]));
  expect(Object.fromEntries(rules.map(({ resources, verbs }) => [resources, verbs]))).toEqual(PERMISSIONS);
});

test("each fault is named with its fix", async () => {
  const kubeconfig = cluster.adminConfig;
  const noExec = await ownNamespace((rules) => rules.filter(({ resources }) => !resources.includes("pods/exec")));
  const demanding = await ownNamespace();
  await setQuota(demanding, { "limits.memory": "4Gi" });
  const faults = {
    token: [{ kubeconfig: await cluster.configWith("expired") }, "renew the kubeconfig's credentials"],
    role: [{ namespace: noExec }, "may not create pods/exec, get pods/exec;"],
    namespace: [{ kubeconfig, namespace: "absent" }, "has no namespace absent"],
    class: [{ kubeconfig, storageClass: "absent" }, "has no storage class absent"],
    runtime: [{ runtimeClass: "absent" }, 'RuntimeClass "absent" not found'],
    image: [{ image: "localhost/absent:1" }, "cannot pull localhost/absent:1"],
    node: [{ image: BARE_IMAGE }, "has no Node"],
    storage: [{ storage: 501 }, "raise the quota"],
    limits: [{ namespace: demanding }, 'set the environment\'s "resources"'],
  };
  const report = await doctor(Object.fromEntries(Object.entries(faults).map(([name, [own]]) => [name, own])), 1);
  for (const [name, [, said]] of Object.entries(faults)) {
    expect.soft(report[name], name).toMatchObject({ status: "failed", detail: expect.stringContaining(said) });
  }
  await expect.poll(() => leftIn()).toEqual([]);
});

test("a full quota and a namespace with no network policy are warnings", async () => {
  const namespace = await ownNamespace();
  const spec = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } };
  await cluster.apply({ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name: "a", namespace }, spec });
  await setQuota(namespace, { persistentvolumeclaims: "1" });
  const { k8s } = await doctor({ k8s: { namespace, kubeconfig: cluster.adminConfig } });
  expect(k8s.warnings).toEqual([expect.stringContaining("quota is used up"), expect.stringContaining("NetworkPolicy")]);
});
