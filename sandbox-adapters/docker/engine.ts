import type Docker from "dockerode";
import { HandoffError } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import type { SandboxHandle } from "../adapter.js";
import { type Container, type Containers, OWNER_LABEL } from "../base/containers.js";
import { clientOf, get, hasStatus, inTime, reasonOf, refused, translate } from "./client.js";
import { assertEnforced, containerOptions, type EngineInfo } from "./container-options.js";
import { ExecShell } from "./exec.js";
import { hasImage, pullImage } from "./images.js";
import type { DockerEnvironment } from "./settings.js";

/** Keeps Handoff's name although someone renames the container. */
const NAME_LABEL = "handoff.name";
const STOPPED = ["created", "configured", "initialized", "exited", "stopped", "stopping", "paused"];
/** Engines give these the status of a passing fault. */
const BAD_SETTING =
  /unable to find (user|group)|no matching entries|capability|invalid reference|network\b.* not found/i;

type Inspection = Docker.ContainerInspectInfo;

/** The containers of one Docker or Podman daemon. */
export class Engine implements Omit<Containers, "check"> {
  readonly title = "Docker";
  readonly isolation = "docker";
  /** The daemon answers from its own records, so a short wait is enough. */
  readonly missingSpacingMs = 250;
  readonly docker: Docker;
  #info?: EngineInfo;
  #pulling?: Promise<void>;

  constructor(
    readonly socket: string,
    readonly environment: DockerEnvironment,
  ) {
    this.docker = clientOf(socket);
  }

  async info(): Promise<EngineInfo> {
    this.#info = (await this.#ask("describe itself", () => get(this.docker, "/info"))) as EngineInfo;
    return this.#info;
  }

  async create(name: string, labels: Record<string, string>): Promise<Container> {
    const { image } = this.environment;
    if (!(await hasImage(this.docker, image))) {
      this.#pulling ??= pullImage(this.docker, image).finally(() => {
        this.#pulling = undefined;
      });
      await this.#pulling;
    }
    const { id } = await this.make({ name, Labels: { ...labels, [NAME_LABEL]: name } });
    return this.start({ name, externalId: id });
  }

  /** Makes a container as the environment says, without starting it. */
  async make(own: Docker.ContainerCreateOptions): Promise<Docker.Container> {
    const usual = containerOptions(this.environment, await this.info());
    const options = { ...usual, ...own, HostConfig: { ...usual.HostConfig, ...own.HostConfig }, ...inTime() };
    try {
      return await this.docker.createContainer(options);
    } catch (error) {
      throw refusedIfSetting(error, "create a container");
    }
  }

  /** Starts a new container, unless it can never be a sandbox. */
  async startFirst(inspection: Inspection): Promise<void> {
    assertEnforced(inspection, this.environment);
    const container = this.docker.getContainer(inspection.Id);
    try {
      (await container.infoArchive({ path: "/bin/sh", ...inTime() })).resume();
    } catch (error) {
      if (!hasStatus(error, 404)) throw refusedIfSetting(error, "look into a container");
      throw refused(`image ${this.environment.image} has no /bin/sh; use one with a shell, such as node:24-slim`);
    }
    await container.start(inTime()).catch((error: unknown) => {
      if (!hasStatus(error, 304)) throw refusedIfSetting(error, "start a container");
    });
  }

  async lookUp(idOrName: string): Promise<Container | undefined> {
    const inspection = await this.#inspect(idOrName);
    return inspection && this.#containerOf(inspection);
  }

  async find(handle: SandboxHandle): Promise<Container | undefined> {
    const inspection = await this.#find(handle);
    return inspection && this.#containerOf(inspection);
  }

  async start(handle: SandboxHandle): Promise<Container> {
    const before = await this.#find(handle);
    if (!before) throw new HandoffError("sandbox_missing", `Docker no longer has container ${handle.name}`);
    const container = this.docker.getContainer(before.Id);
    const { Status } = before.State;
    if (Status === "running") return this.#containerOf(before);
    if (Status === "created" && before.Config.Labels?.[OWNER_LABEL]) await this.startFirst(before);
    else {
      const begin = () => (Status === "paused" ? container.unpause(inTime()) : container.start(inTime()));
      await this.#ask(`start container ${handle.name}`, begin, 304);
    }
    const after = await this.#inspect(before.Id);
    if (after?.State.Status === "running") return this.#containerOf(after);
    throw translate(`it exited at once, with code ${after?.State.ExitCode}`, `start container ${handle.name}`);
  }

  async stop({ name, externalId }: SandboxHandle): Promise<void> {
    const container = this.docker.getContainer(externalId);
    await this.#ask(`stop container ${name}`, () => container.stop({ t: 1, ...inTime() }), 304, 404);
  }

  /** An image's VOLUME lines give each container volumes, which would otherwise stay. */
  async destroy({ name, externalId }: SandboxHandle): Promise<void> {
    const remove = () => this.docker.getContainer(externalId).remove({ force: true, v: true, ...inTime() });
    await this.#ask(`remove container ${name}`, remove, 404, 409);
    // 409 says that another removal has begun, which can still fail.
    if (await this.#inspect(externalId)) throw translate("it is still being removed", `remove container ${name}`);
  }

  async *list(labels: Record<string, string>): AsyncGenerator<Container> {
    const filters = { label: Object.entries(labels).map(([key, value]) => `${key}=${value}`) };
    const listed = await this.#ask("list containers", () =>
      this.docker.listContainers({ all: true, filters, ...inTime() }),
    );
    for (const { Id } of listed ?? []) {
      const container = await this.lookUp(Id);
      if (container) yield container;
    }
  }

  #inspect(idOrName: string): Promise<Inspection | undefined> {
    return this.#ask(`find container ${idOrName}`, () => this.docker.getContainer(idOrName).inspect(inTime()), 404);
  }

  /** A worker on another machine has a socket of the same name, and its daemon knows nothing of this container. */
  async #find({ name, externalId, data }: SandboxHandle): Promise<Inspection | undefined> {
    const inspection = await this.#inspect(externalId);
    if (inspection || !data?.engine || data.engine === identityOf(await this.info())) return inspection;
    throw translate(`it was made by another daemon than the one at ${this.socket}`, `find container ${name}`);
  }

  async #containerOf({ Id, Name, Config, State, HostConfig }: Inspection): Promise<Container> {
    const labels = Config.Labels ?? {};
    const name = labels[NAME_LABEL] ?? Name.replace(/^\//, "");
    return {
      id: Id,
      name,
      labels,
      presence: State.Status === "running" ? "running" : STOPPED.includes(State.Status) ? "stopped" : "unreachable",
      offline: HostConfig.NetworkMode === "none",
      problem: State.Status === "dead" ? `container ${name} is dead (${State.Error}); remove it in Docker` : undefined,
      data: { engine: identityOf(this.#info ?? (await this.info())) },
      shell: () => new ExecShell(this.docker.getContainer(Id), `container ${name}`),
    };
  }

  /** Undefined after one of the `harmless` statuses. */
  async #ask<T>(doing: string, request: () => Promise<T>, ...harmless: number[]): Promise<T | undefined> {
    try {
      return await request();
    } catch (error) {
      if (hasStatus(error, ...harmless)) return undefined;
      throw translate(error, doing);
    }
  }
}

/** Podman makes up a new `ID` for every answer. */
function identityOf({ ID, Name, DockerRootDir, BuildahVersion }: EngineInfo): string {
  return sha256(BuildahVersion ? `${Name} ${DockerRootDir}` : `${ID} ${DockerRootDir}`).slice(0, 16);
}

function refusedIfSetting(error: unknown, doing: string): HandoffError {
  const failure = translate(error, doing);
  if (hasStatus(error, 401, 403)) return refused(`${failure.message}; let the service manage containers and execs`);
  if (!hasStatus(error, 400) && !BAD_SETTING.test(reasonOf(error))) return failure;
  return refused(`${failure.message}; check the environment's settings`);
}
