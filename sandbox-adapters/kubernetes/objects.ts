import type { V1ObjectMeta, V1PersistentVolumeClaim, V1Pod, V1PodSpec, V1Volume } from "@kubernetes/client-node";
import { sha256 } from "../../exporters/format/digest.js";
import type { KubernetesEnvironment } from "./settings.js";

export const CONTAINER = "sandbox";
/** Holds Handoff's name for the sandbox, which Kubernetes would not take as an object's. */
export const NAME_ANNOTATION = "handoff.name";

const PREFIX = "handoff-";
const VOLUME = "/handoff";
/**
 * A folder below the volume's root, which actions cannot change. If the root's mode changed, the kubelet would
 * rewrite the mode of every file at the next mount.
 */
const HOME = `${VOLUME}/home`;

// The home would pass the volume's set-group-ID bit on to every new folder.
// As process 1 the shell reaps orphans, and with no trap it ignores every signal that an action can send.
const IDLE = 'mkdir -p "$HOME" || exit; chmod g-s "$HOME"; while :; do sleep 2147483647 & wait; done';

/** The name of a sandbox's claim and of its pod, from Handoff's name or from that name itself. */
export function objectName(idOrName: string): string {
  return idOrName.startsWith(PREFIX) ? idOrName : PREFIX + idOrName.toLowerCase().replace(/[^a-z0-9]/g, "-");
}

/** A value that a label cannot hold becomes its hash. The claim's annotations keep the exact one. */
export function asLabels(values: Record<string, string>): Record<string, string> {
  const fit = (value: string): string =>
    /^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i.test(value) ? value : sha256(value).slice(0, 40);
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [key, fit(value)]));
}

const mebibytes = (gibibytes: number): string => `${Math.ceil(gibibytes * 1024)}Mi`;

export function claimFor(
  { storage, storageClass }: KubernetesEnvironment,
  name: string,
  labels: Record<string, string>,
): V1PersistentVolumeClaim {
  return {
    metadata: { name: objectName(name), labels: asLabels(labels), annotations: { ...labels, [NAME_ANNOTATION]: name } },
    spec: {
      accessModes: ["ReadWriteOnce"],
      storageClassName: storageClass,
      resources: { requests: { storage: mebibytes(storage) } },
    },
  };
}

/** The claim owns its pod, so Kubernetes removes a pod that was made while the claim was being deleted. */
export function podFor(environment: KubernetesEnvironment, { name = "", uid = "", labels }: V1ObjectMeta): V1Pod {
  return {
    metadata: { name, labels, ownerReferences: [{ apiVersion: "v1", kind: "PersistentVolumeClaim", name, uid }] },
    spec: podSpec(environment, { persistentVolumeClaim: { claimName: name } }),
  };
}

/** It meets the `restricted` Pod Security Standard. */
export function podSpec(environment: KubernetesEnvironment, disk: Omit<V1Volume, "name">): V1PodSpec {
  const { image, resources: { cpu, memory } = {}, user, runtimeClass, nodeSelector, tolerations } = environment;
  const limits = { ...(cpu && { cpu: `${Math.round(cpu * 1000)}m` }), ...(memory && { memory: mebibytes(memory) }) };
  return {
    // A container that restarted in its pod would keep `/dev/shm`, and the ticket in it.
    restartPolicy: "Never",
    // With 0 the pod's name is free while its processes still run, and a second pod could share their volume.
    terminationGracePeriodSeconds: 1,
    automountServiceAccountToken: false,
    enableServiceLinks: false,
    runtimeClassName: runtimeClass,
    imagePullSecrets: environment.imagePullSecrets?.map((name) => ({ name })),
    nodeSelector,
    tolerations,
    securityContext: {
      runAsNonRoot: true,
      runAsUser: user,
      runAsGroup: user,
      fsGroup: user,
      // The default makes every file writable by its group at each mount, which would change the work.
      fsGroupChangePolicy: "OnRootMismatch",
      seccompProfile: { type: "RuntimeDefault" },
    },
    volumes: [{ name: "work", ...disk }],
    containers: [
      {
        name: CONTAINER,
        image,
        command: ["sh", "-c", IDLE],
        env: [{ name: "HOME", value: HOME }],
        workingDir: VOLUME,
        volumeMounts: [{ name: "work", mountPath: VOLUME }],
        resources: { limits, requests: limits },
        securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] } },
      },
    ],
  };
}
