import type { V1Pod } from "@kubernetes/client-node";
import { HandoffError } from "../../common/errors.js";
import type { AdapterContext, SandboxAdapter, SandboxHandle } from "../adapter.js";
import { ContainerAdapter } from "../base/container-adapter.js";
import type { Container, Containers } from "../base/containers.js";
import { checkKubernetes } from "./checks.js";
import { Claims, type Sandbox } from "./claims.js";
import { Cluster } from "./cluster.js";
import { loadKubeconfig } from "./kubeconfig.js";
import { CONTAINER, NAME_ANNOTATION, objectName } from "./objects.js";
import { PodShell } from "./pod-shell.js";
import { isRunning, obstacleOf } from "./pod-states.js";
import type { KubernetesEnvironment } from "./settings.js";

const DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container";

export function openKubernetesAdapter(environment: KubernetesEnvironment, { env }: AdapterContext): SandboxAdapter {
  const cluster = new Cluster(loadKubeconfig(environment, env), environment.namespace);
  return new ContainerAdapter(new Pods(cluster, environment), environment);
}

/** A sandbox that Handoff made has its claim's name as its id. A caller's pod has `NAME:UID`, since names return. */
class Pods implements Containers {
  readonly title = "Kubernetes";
  readonly isolation = "kubernetes";
  /** The API server's reads are consistent, so a second look only has to outlast a fault of a proxy in front of it. */
  readonly missingSpacingMs = 1000;
  readonly #claims: Claims;
  #warnings: string[] = [];

  constructor(
    private readonly cluster: Cluster,
    private readonly environment: KubernetesEnvironment,
  ) {
    this.#claims = new Claims(cluster, environment);
  }

  async create(name: string, labels: Record<string, string>): Promise<Container> {
    return this.#made(await this.#claims.create(name, labels), await this.cluster.identity());
  }

  async lookUp(idOrName: string): Promise<Container | undefined> {
    return this.#lookUp(idOrName, await this.cluster.identity());
  }

  async find({ externalId, data }: SandboxHandle): Promise<Container | undefined> {
    const here = await this.cluster.identity();
    const container = await this.#lookUp(externalId, here);
    if (container?.id === externalId) return container;
    if (data?.namespaceUid === here.namespaceUid || data?.fingerprint === here.fingerprint) return undefined;
    const { server } = this.cluster;
    throw new HandoffError("provider_error", `${externalId} was made in another cluster than the one at ${server}`);
  }

  async start(handle: SandboxHandle): Promise<Container> {
    const { externalId } = handle;
    if (!externalId.includes(":"))
      return this.#made(await this.#claims.start(externalId), await this.cluster.identity());
    const container = await this.find(handle);
    if (container?.presence === "running") return container;
    throw new HandoffError("provider_error", container?.problem ?? `pod ${externalId} has been deleted`);
  }

  stop({ externalId }: SandboxHandle): Promise<void> {
    return this.#claims.stop(externalId);
  }

  destroy({ externalId }: SandboxHandle): Promise<void> {
    return this.#claims.destroy(externalId);
  }

  async *list(labels: Record<string, string>): AsyncGenerator<Container> {
    const here = await this.cluster.identity();
    for await (const claim of this.#claims.list(labels)) yield this.#made({ claim }, here);
  }

  async check(): Promise<string> {
    const { detail, warnings } = await checkKubernetes(this.cluster, this.#claims, this.environment);
    this.#warnings = warnings;
    return detail;
  }

  async warnings(): Promise<string[]> {
    return this.#warnings;
  }

  async #lookUp(idOrName: string, data: Container["data"]): Promise<Container | undefined> {
    const [name = "", uid] = idOrName.split(":");
    const sandbox = uid === undefined && (await this.#claims.find(objectName(name)));
    if (sandbox) return this.#made(sandbox, data);
    const pod = await this.#claims.pod(name);
    return pod && (uid === undefined || uid === pod.metadata?.uid) ? this.#callers(pod, data) : undefined;
  }

  #made({ claim: { metadata = {} }, pod }: Sandbox, data: Container["data"]): Container {
    const { name: id = "", annotations = {} } = metadata;
    return {
      id,
      name: annotations[NAME_ANNOTATION] ?? id,
      labels: annotations,
      presence: isRunning(pod) ? "running" : "stopped",
      offline: false,
      data,
      shell: () => new PodShell(this.cluster, id, CONTAINER),
    };
  }

  #callers(pod: V1Pod, data: Container["data"]): Container {
    const { name = "", uid, labels = {}, annotations } = pod.metadata ?? {};
    const container = annotations?.[DEFAULT_CONTAINER] ?? pod.spec?.containers[0]?.name ?? "";
    const running = isRunning(pod, container);
    const verify = async (): Promise<void> => {
      if ((await this.#claims.pod(name))?.metadata?.uid === uid) return;
      throw new HandoffError("provider_error", `pod ${name} has been deleted`);
    };
    return {
      id: `${name}:${uid}`,
      name,
      labels,
      presence: running ? "running" : "unreachable",
      offline: false,
      problem: running ? undefined : `pod ${name} is not running: ${obstacleOf(pod)}`,
      data,
      shell: () => new PodShell(this.cluster, name, container, verify),
    };
  }
}
