import { setTimeout as sleep } from "node:timers/promises";
import type { V1PersistentVolumeClaim, V1Pod } from "@kubernetes/client-node";
import { HandoffError } from "../../common/errors.js";
import type { Cluster } from "./cluster.js";
import { asLabels, claimFor, NAME_ANNOTATION, podFor } from "./objects.js";
import { hasEnded, isRunning, notStarted, refusalOf } from "./pod-states.js";
import type { KubernetesEnvironment } from "./settings.js";

/** How long one attempt waits for a pod to start or to go. The pod carries on, and the next attempt finds it. */
const WAIT_MS = 30_000;
const FIRST_POLL_MS = 100;
const LONGEST_POLL_MS = 1000;
const PAGE = 500;

/** A sandbox is its claim. Its pod can come and go, and the sandbox is stopped while it has none that runs. */
export interface Sandbox {
  claim: V1PersistentVolumeClaim;
  pod?: V1Pod;
}

/** Yields at once, then at growing intervals until the time is over. */
export async function* polls(forMs = WAIT_MS): AsyncGenerator<void> {
  const deadline = Date.now() + forMs;
  for (let pauseMs = FIRST_POLL_MS; Date.now() < deadline; pauseMs = Math.min(pauseMs * 1.2, LONGEST_POLL_MS)) {
    yield;
    await sleep(pauseMs);
  }
}

/** The sandboxes of one environment, by the name of their objects. */
export class Claims {
  constructor(
    private readonly cluster: Cluster,
    private readonly environment: KubernetesEnvironment,
  ) {}

  async create(name: string, labels: Record<string, string>): Promise<Sandbox> {
    const { core, namespace } = this.cluster;
    const body = claimFor(this.environment, name, labels);
    const request = core.createNamespacedPersistentVolumeClaim({ namespace, body });
    return { claim: await this.cluster.ask("create a volume claim", request) };
  }

  async find(name: string): Promise<Sandbox | undefined> {
    const [claim, pod] = await Promise.all([this.#claim(name), this.pod(name)]);
    if (!claim?.metadata?.annotations?.[NAME_ANNOTATION]) return undefined;
    // A deleted claim stays for as long as a pod uses it, and its files can still be saved.
    return claim.metadata.deletionTimestamp && !isRunning(pod) ? undefined : { claim, pod };
  }

  pod(name: string): Promise<V1Pod | undefined> {
    const { core, namespace } = this.cluster;
    return this.cluster.askUnless([404], `read pod ${name}`, core.readNamespacedPod({ namespace, name }));
  }

  async start(name: string): Promise<Sandbox> {
    const { core, namespace } = this.cluster;
    let made = false;
    let last: V1Pod | undefined;
    for await (const _ of polls()) {
      const sandbox = await this.find(name);
      if (!sandbox) throw new HandoffError("provider_error", `volume claim ${name} has been deleted`);
      const { claim, pod } = sandbox;
      if (isRunning(pod)) return sandbox;
      last = pod;
      if (!pod) {
        const body = podFor(this.environment, claim.metadata ?? {});
        await this.cluster.askUnless([409], "create a pod", core.createNamespacedPod({ namespace, body }));
        made = true;
      } else if (!pod.metadata?.deletionTimestamp) {
        const refusal = refusalOf(pod, this.environment.image);
        if (refusal || hasEnded(pod)) await this.deletePod(pod);
        if (refusal) throw refusal;
        if (made && hasEnded(pod)) throw notStarted(pod);
      }
    }
    throw last ? notStarted(last) : new HandoffError("provider_error", `pod ${name} has not started`);
  }

  /** Returns once the pod is gone, which is when the kubelet has ended its processes. */
  async stop(name: string): Promise<void> {
    for await (const _ of polls()) {
      const pod = await this.pod(name);
      if (!pod) return;
      if (!pod.metadata?.deletionTimestamp) await this.deletePod(pod);
    }
    throw new HandoffError("provider_error", `pod ${name} is still being deleted, so its node may be down`);
  }

  /** The pod goes first: the claim is how a later attempt finds the sandbox. */
  async destroy(name: string): Promise<void> {
    const { core, namespace } = this.cluster;
    const pod = await this.pod(name);
    if (pod) await this.deletePod(pod);
    const request = core.deleteNamespacedPersistentVolumeClaim({ namespace, name });
    await this.cluster.askUnless([404], `delete volume claim ${name}`, request);
    // Both count against a quota until they are gone, and the service would release another sandbox meanwhile.
    for await (const _ of polls()) if (!(await this.#claim(name))) return;
  }

  /** By uid, so that a new pod of the same name is spared. */
  async deletePod({ metadata: { name = "", uid } = {} }: V1Pod): Promise<void> {
    const { core, namespace } = this.cluster;
    const request = core.deleteNamespacedPod({ namespace, name, body: { preconditions: { uid } } });
    await this.cluster.askUnless([404, 409], `delete pod ${name}`, request);
  }

  async *list(labels: Record<string, string>): AsyncGenerator<V1PersistentVolumeClaim> {
    const { core, namespace } = this.cluster;
    const labelSelector = Object.entries(asLabels(labels))
      .map((pair) => pair.join("="))
      .join(",");
    let _continue: string | undefined;
    do {
      const request = core.listNamespacedPersistentVolumeClaim({ namespace, labelSelector, limit: PAGE, _continue });
      const { items, metadata } = await this.cluster.ask("list volume claims", request);
      yield* items;
      _continue = metadata?._continue;
    } while (_continue);
  }

  #claim(name: string): Promise<V1PersistentVolumeClaim | undefined> {
    const { core, namespace } = this.cluster;
    const request = core.readNamespacedPersistentVolumeClaim({ namespace, name });
    return this.cluster.askUnless([404], `read volume claim ${name}`, request);
  }
}
