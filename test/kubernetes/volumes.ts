// What a storage driver does for a real cluster: it gives each claim a volume, and deletes the volume once released.
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { ApiException, CoreV1Api, type KubeConfig, makeInformer } from "@kubernetes/client-node";

const PROVISIONER = "handoff.test/folders";

export const STORAGE_CLASS = {
  apiVersion: "storage.k8s.io/v1",
  kind: "StorageClass",
  metadata: { name: "folders", annotations: { "storageclass.kubernetes.io/is-default-class": "true" } },
  provisioner: PROVISIONER,
};

/** An event can come twice. */
function unlessRepeated(error: unknown): void {
  if (!(error instanceof ApiException && [404, 409].includes(error.code))) console.error(error);
}

/** The volumes are `local` ones, whose ownership the kubelet manages as it does a cloud disk's. Returns its stop. */
export async function provideVolumes(config: KubeConfig, folder: string): Promise<() => Promise<unknown>> {
  const core = config.makeApiClient(CoreV1Api);

  async function provide({ metadata: { name, namespace, uid }, spec }) {
    if (spec.volumeName || spec.storageClassName !== STORAGE_CLASS.metadata.name) return;
    const path = join(folder, uid);
    await mkdir(path, { recursive: true });
    const body = {
      metadata: { name: uid, annotations: { "pv.kubernetes.io/provisioned-by": PROVISIONER } },
      spec: {
        accessModes: spec.accessModes,
        capacity: spec.resources.requests,
        claimRef: { name, namespace, uid },
        storageClassName: spec.storageClassName,
        persistentVolumeReclaimPolicy: "Retain",
        local: { path },
        nodeAffinity: {
          required: { nodeSelectorTerms: [{ matchExpressions: [{ key: "kubernetes.io/os", operator: "Exists" }] }] },
        },
      },
    };
    await core.createPersistentVolume({ body });
  }

  async function reclaim({ metadata: { name }, spec, status }) {
    if (status?.phase !== "Released") return;
    await rm(spec.local.path, { recursive: true, force: true });
    await core.deletePersistentVolume({ name });
  }

  let running = true;
  async function follow(path: string, list, handle) {
    const informer = makeInformer(config, `/api/v1/${path}`, list);
    for (const event of ["add", "update"] as const) informer.on(event, (item) => handle(item).catch(unlessRepeated));
    informer.on("error", () => setTimeout(() => running && informer.start().catch(() => {}), 200).unref());
    await informer.start();
    return informer;
  }
  const informers = [
    await follow("persistentvolumeclaims", () => core.listPersistentVolumeClaimForAllNamespaces(), provide),
    await follow("persistentvolumes", () => core.listPersistentVolume(), reclaim),
  ];
  return () => {
    running = false;
    return Promise.all(informers.map((informer) => informer.stop()));
  };
}
