import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { inject, onTestFinished } from "vitest";
import { environmentSchema } from "../../sandbox-adapters/environments.js";
import { openAdapter } from "../../sandbox-adapters/open.js";
import { drive, SPEC } from "../sandbox-adapters/daytona-fixture.js";
import { ClusterAccess, SANDBOXES } from "./cluster.js";

export const cluster = new ClusterAccess(inject("clusterFolder"));

export async function setUpKubernetes(settings: object = {}, env: Record<string, string> = {}) {
  const environment = environmentSchema.parse({ ...cluster.environment, ...settings });
  const adapter = await openAdapter(environment, { home: tmpdir(), env });
  onTestFinished(() => adapter.close());

  async function create() {
    const handle = await adapter.create(`sb_${randomUUID()}`, SPEC);
    onTestFinished(() => adapter.destroy(handle));
    return { handle, ...drive(adapter, handle) };
  }
  return { adapter, create };
}

/** A namespace of the test's own, in which Handoff has the manifests' Role after `change`. */
export async function ownNamespace(change = (rules) => rules): Promise<string> {
  const namespace = `test-${randomUUID()}`;
  const copy = async (kind: string) => ({
    ...JSON.parse(await cluster.kubectl(["get", kind, "handoff", "-n", SANDBOXES, "-o=json"])),
    metadata: { name: "handoff", namespace },
  });
  const [role, binding] = await Promise.all([copy("role"), copy("rolebinding")]);
  await cluster.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } }, binding, {
    ...role,
    rules: change(role.rules),
  });
  onTestFinished(async () => void (await cluster.kubectl(["delete", "namespace", namespace, "--wait=false"])));
  await cluster.kubectl(["wait", "--for=create", "serviceaccount/default", "-n", namespace]);
  return namespace;
}

export async function setQuota(namespace: string, hard: Record<string, string>): Promise<void> {
  await cluster.apply({ apiVersion: "v1", kind: "ResourceQuota", metadata: { name: "q", namespace }, spec: { hard } });
  await cluster.kubectl(["wait", "--for=jsonpath={.status.used}", "resourcequota/q", "-n", namespace]);
}

/** The pods, claims and volumes of a namespace. */
export async function leftIn(namespace = SANDBOXES): Promise<string[]> {
  const { items } = JSON.parse(await cluster.kubectl(["get", "pods,pvc,pv", "-n", namespace, "-o=json"]));
  return items
    .filter(({ metadata, spec }) => (metadata.namespace ?? spec.claimRef.namespace) === namespace)
    .map(({ kind, metadata }) => `${kind} ${metadata.name}`);
}
