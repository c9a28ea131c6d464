import type { V1Pod } from "@kubernetes/client-node";
import { HandoffError } from "../../common/errors.js";
import { SandboxBusy, SandboxQuota, SandboxRefused } from "../adapter.js";
import { RETRY_MS } from "./cluster.js";
import { CONTAINER } from "./objects.js";

/** Too short, and a large image never gets its first turn; too long, and a volume that cannot mount stalls its task. */
const PULL_MS = 15 * 60_000;

/** `ErrImagePull` is left out, so that the kubelet's own answer to one failed pull is awaited. */
const NO_IMAGE = ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

const stateOf = (pod: V1Pod, container = CONTAINER) =>
  pod.status?.containerStatuses?.find(({ name }) => name === container)?.state ?? {};

export function isRunning(pod: V1Pod | undefined, container = CONTAINER): boolean {
  return Boolean(pod && !pod.metadata?.deletionTimestamp && !hasEnded(pod) && stateOf(pod, container).running);
}

export function hasEnded({ status }: V1Pod): boolean {
  return status?.phase === "Failed" || status?.phase === "Succeeded";
}

/** Why the pod will never run, if only a person can change that. */
export function refusalOf(pod: V1Pod, image: string): SandboxRefused | undefined {
  const { waiting, terminated } = stateOf(pod);
  const refused = (why: string): SandboxRefused => new SandboxRefused("environment_invalid", why);
  if (NO_IMAGE.includes(waiting?.reason ?? "")) {
    return refused(
      `the cluster cannot pull ${image} (${waiting?.message}); correct "image", or set "imagePullSecrets"`,
    );
  }
  if (waiting?.reason === "CreateContainerConfigError" || terminated?.reason === "StartError") {
    const why = (waiting ?? terminated)?.message;
    return refused(`${image} does not start (${why}); it needs sh, and must run as the environment's "user"`);
  }
  return undefined;
}

/** What keeps a pod from running, in Kubernetes' words. */
export function obstacleOf(pod: V1Pod): string {
  const { waiting, terminated } = stateOf(pod);
  if (pod.metadata?.deletionTimestamp) return "it is still being deleted, so its node may be down";
  if (terminated) return `it ended with ${terminated.reason}, exit code ${terminated.exitCode}`;
  const unscheduled = pod.status?.conditions?.find(({ type, status }) => type === "PodScheduled" && status !== "True");
  return pod.status?.message ?? unscheduled?.message ?? waiting?.message ?? waiting?.reason ?? "it is pending";
}

/** The service waits for room and for a pull without limit, and gives up on anything else after a few attempts. */
export function notStarted(pod: V1Pod): HandoffError {
  const { name, deletionTimestamp, creationTimestamp } = pod.metadata ?? {};
  const message = `pod ${name} has not started: ${obstacleOf(pod)}`;
  if (!deletionTimestamp && !hasEnded(pod)) {
    if (/Insufficient|Too many pods/.test(message)) return new SandboxQuota(message, RETRY_MS);
    if (pod.spec?.nodeName && Date.now() - Number(creationTimestamp) < PULL_MS) {
      return new SandboxBusy(message, RETRY_MS);
    }
  }
  return new HandoffError("provider_error", message);
}
