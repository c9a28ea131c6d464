import { randomBytes } from "node:crypto";
import { AuthorizationV1Api, NetworkingV1Api, StorageV1Api, type V1Pod } from "@kubernetes/client-node";
import { SandboxQuota, SandboxRefused } from "../adapter.js";
import { OWNER_LABEL } from "../base/containers.js";
import { tryImage } from "../base/trial.js";
import { type Claims, polls } from "./claims.js";
import type { Cluster } from "./cluster.js";
import { CONTAINER, claimFor, objectName, podSpec } from "./objects.js";
import { PodShell } from "./pod-shell.js";
import { hasEnded, isRunning, obstacleOf, refusalOf } from "./pod-states.js";
import type { KubernetesEnvironment } from "./settings.js";

/** All that the adapter needs in its namespace. A WebSocket to `pods/exec` counts as `get`, and from 1.35 as both. */
export const PERMISSIONS = {
  namespaces: ["get"],
  persistentvolumeclaims: ["create", "delete", "get", "list"],
  pods: ["create", "delete", "get"],
  "pods/exec": ["create", "get"],
};

/** Within the minute that `doctor` gives a check. */
const PROBE_MS = 40_000;

const refused = (why: string): SandboxRefused => new SandboxRefused("environment_invalid", why);

export async function checkKubernetes(
  cluster: Cluster,
  claims: Claims,
  environment: KubernetesEnvironment,
): Promise<{ detail: string; warnings: string[] }> {
  const { server, namespace } = cluster;
  await checkPermissions(cluster);
  if (!(await cluster.identity()).namespaceUid) {
    throw refused(`${server} has no namespace ${namespace}; create it, or correct the environment's "namespace"`);
  }
  const unlessFull = (error: unknown): string => {
    if (!(error instanceof SandboxQuota)) throw error;
    return `A quota is used up, so a new sandbox waits until an idle one is released. Handoff ${error.message}`;
  };
  const warnings = [
    await checkStorage(cluster, environment).catch(unlessFull),
    await checkImage(cluster, claims, environment).catch(unlessFull),
    await checkNetworkPolicy(cluster),
  ];
  return {
    detail: `Kubernetes at ${server} allows what Handoff needs in ${namespace}; sandboxes use ${environment.image}`,
    warnings: warnings.filter((warning) => warning !== undefined),
  };
}

async function checkPermissions(cluster: Cluster): Promise<void> {
  const { namespace } = cluster;
  const api = cluster.api(AuthorizationV1Api);
  const lacks = async (path: string, verb: string): Promise<string[]> => {
    const [resource, subresource] = path.split("/");
    const body = { spec: { resourceAttributes: { namespace, resource, subresource, verb } } };
    const { status } = await cluster.ask("check permissions", api.createSelfSubjectAccessReview({ body }));
    return status?.allowed ? [] : [`${verb} ${path}`];
  };
  const answers = Object.entries(PERMISSIONS).flatMap(([path, verbs]) => verbs.map((verb) => lacks(path, verb)));
  const lacking = (await Promise.all(answers)).flat();
  if (lacking.length === 0) return;
  throw refused(`in namespace ${namespace} Handoff may not ${lacking.join(", ")}; bind it to a Role that allows that`);
}

/** A dry run passes through admission, which applies quotas and fills in the default class. */
async function checkStorage(cluster: Cluster, environment: KubernetesEnvironment): Promise<string | undefined> {
  const { core, namespace } = cluster;
  const body = claimFor(environment, "doctor", {});
  const request = core.createNamespacedPersistentVolumeClaim({ namespace, body, dryRun: "All" });
  const name = (await cluster.ask("create a volume claim", request)).spec?.storageClassName;
  if (!name) return 'The cluster has no default storage class, so a claim may wait forever. Set "storageClass".';
  const classes = await cluster.askUnless([403], "list storage classes", cluster.api(StorageV1Api).listStorageClass());
  if (!classes) return undefined;
  const found = classes.items.find(({ metadata }) => metadata?.name === name);
  if (!found) throw refused(`the cluster has no storage class ${name}; correct the environment's "storageClass"`);
  if (found.reclaimPolicy !== "Retain") return undefined;
  return `Storage class ${name} keeps a released sandbox's volume, with its files. Use one whose reclaimPolicy is Delete.`;
}

/** Only a node can say whether it can pull an image, so this runs a command in a pod with no claim. */
async function checkImage(
  cluster: Cluster,
  claims: Claims,
  environment: KubernetesEnvironment,
): Promise<string | undefined> {
  const { core, namespace } = cluster;
  const { image, nodeBinary } = environment;
  const name = objectName(`doctor-${randomBytes(6).toString("hex")}`);
  const body = {
    metadata: { name, labels: { [OWNER_LABEL]: "doctor" } },
    // It ends by itself if this process does not live to delete it.
    spec: { ...podSpec(environment, { emptyDir: {} }), activeDeadlineSeconds: 120 },
  };
  let pod: V1Pod = await cluster.ask("create a pod", core.createNamespacedPod({ namespace, body }));
  try {
    for await (const _ of polls(PROBE_MS)) {
      pod = (await claims.pod(name)) ?? pod;
      const refusal = refusalOf(pod, image);
      if (refusal) throw refusal;
      if (hasEnded(pod)) throw refused(`a pod of ${image} does not keep running: ${obstacleOf(pod)}`);
      if (!isRunning(pod)) continue;
      await tryImage(new PodShell(cluster, name, CONTAINER), `image ${image}`, nodeBinary);
      return undefined;
    }
  } finally {
    await claims.deletePod(pod);
  }
  return `A pod of ${image} did not start in time (${obstacleOf(pod)}). If its image was being pulled, run doctor again.`;
}

async function checkNetworkPolicy(cluster: Cluster): Promise<string | undefined> {
  const { namespace } = cluster;
  const request = cluster.api(NetworkingV1Api).listNamespacedNetworkPolicy({ namespace, limit: 1 });
  const policies = await cluster.askUnless([403], "list network policies", request);
  if (!policies || policies.items.length > 0) return undefined;
  return `Namespace ${namespace} has no NetworkPolicy, so an action can reach the cluster's other pods and its nodes. Add one.`;
}
