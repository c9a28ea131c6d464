import { z } from "zod";
import { absolutePath, commonSettings, nodeBinary } from "../base/provider.js";

const objectName = z.string().regex(/^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/, "must be the name of a Kubernetes object");

const NO_NETWORK_BLOCK =
  "cannot be false on Kubernetes, where a cluster may accept a NetworkPolicy and not enforce it; " +
  "leave it out, and give the namespace a policy of your own";

export const schema = z.strictObject({
  adapter: z.literal("kubernetes"),
  image: z.string().regex(/^\S+$/, "must be an image reference"),
  /** Never the context's own, because sandboxes would seem deleted once that changed. */
  namespace: objectName.default("default"),
  /** Default: `KUBECONFIG`, then `~/.kube/config`, then the service account of the pod that Handoff runs in. */
  kubeconfig: absolutePath.optional(),
  context: z.string().min(1).optional(),
  network: z
    .boolean()
    .refine((network) => network, NO_NETWORK_BLOCK)
    .default(true),
  /** Cores and GiB, as both the pod's request and its limit. */
  resources: z
    .strictObject({
      cpu: z.number().min(0.01),
      memory: z.number().min(0.125, "must be at least 0.125 GiB, to leave room for the runner"),
      disk: z.never('is not enforced by every storage class; set "storage" to the GiB that the claim asks for'),
      processes: z.never("cannot be set for one pod; set the kubelet's podPidsLimit"),
    })
    .partial()
    .optional(),
  /** The GiB that the claim asks for. Some storage classes let a volume outgrow it, so it is not among `resources`. */
  storage: z.number().positive().default(10),
  storageClass: objectName.optional(),
  /** The user and group that actions run as. */
  user: z.int().positive("must be the number of a user other than root").default(1000),
  runtimeClass: objectName.optional(),
  imagePullSecrets: z.array(objectName).optional(),
  nodeSelector: z.record(z.string(), z.string()).optional(),
  tolerations: z
    .array(
      z
        .strictObject({
          key: z.string(),
          operator: z.enum(["Equal", "Exists"]),
          value: z.string(),
          effect: z.enum(["NoSchedule", "PreferNoSchedule", "NoExecute"]),
        })
        .partial(),
    )
    .optional(),
  nodeBinary,
  ...commonSettings,
});

export type KubernetesEnvironment = z.output<typeof schema>;
