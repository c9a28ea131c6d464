import { LRUCache } from "lru-cache";
import { HandoffError, hasCode } from "../../common/errors.js";
import type { Frame } from "../../exporters/format/frame.js";
import {
  type AttachSpec,
  type SandboxHandle,
  type SandboxPresence,
  SandboxRefused,
  type SandboxSpec,
} from "../adapter.js";
import { RunnerConnection } from "../runner/transport/connection.js";
import { assertCreated, BaseAdapter, forbidden } from "./base-adapter.js";
import { type Container, type Containers, OWNER_LABEL, TENANT_LABEL } from "./containers.js";
import { install, readNodeBinary } from "./install.js";
import {
  installationOf,
  type Layout,
  layoutOf,
  makeFolders,
  nodeOf,
  planAttached,
  planCreated,
  runnerWords,
  uninstall,
} from "./layout.js";
import { RelayChannel } from "./relay-channel.js";
import type { StreamShell, TextShell } from "./shell.js";

/** Forgetting a sandbox costs one more round trip on its next call. */
const MAX_REMEMBERED = 2000;

export interface ContainerSettings {
  network: boolean;
  nodeBinary?: string;
}

/** The adapter of a provider that gives each sandbox a container of its own, such as Daytona. */
export class ContainerAdapter extends BaseAdapter {
  readonly isolation: string;
  readonly missingSpacingMs: number;
  readonly #provider: Containers;
  readonly #settings: ContainerSettings;
  /** By the provider's id. */
  readonly #shells = new LRUCache<string, StreamShell | TextShell>({ max: MAX_REMEMBERED });
  /** By Handoff's name, because one container may be attached several times. */
  readonly #relays = new LRUCache<string, RelayChannel>({ max: MAX_REMEMBERED });

  constructor(provider: Containers, settings: ContainerSettings) {
    super();
    this.#provider = provider;
    this.#settings = settings;
    this.isolation = provider.isolation;
    this.missingSpacingMs = provider.missingSpacingMs;
  }

  async create(name: string, spec: SandboxSpec): Promise<SandboxHandle> {
    const made = await this.#createOrAdopt(name, spec);
    try {
      const container = await this.#running(made);
      if (!this.#settings.network && !container.offline) {
        const cause = `${this.#provider.title} made a sandbox with a network, although the environment allows none`;
        throw new SandboxRefused("environment_invalid", `${cause}; use another provider, or set "network": true`);
      }
      return await this.#equip(container, name, await planCreated(this.#remember(container), name));
    } catch (error) {
      // It never had a runner, so it holds no work, and the service gets no handle to release it by.
      if (error instanceof SandboxRefused) await this.#provider.destroy(handleOf(made)).catch(() => {});
      throw error;
    }
  }

  async attach(name: string, spec: AttachSpec): Promise<SandboxHandle> {
    const container = await this.#running(await this.#attachable(spec));
    const shell = this.#remember(container);
    const layout = await planAttached(shell, name, spec);
    try {
      return await this.#equip(container, name, layout);
    } catch (error) {
      if (error instanceof SandboxRefused) await uninstall(shell, layout).catch(() => {});
      throw error;
    }
  }

  /** A stopped sandbox keeps the runner's folder: starting it for that would be at its owner's cost. */
  async detach(handle: SandboxHandle): Promise<void> {
    await this.#forget(handle);
    const container = await this.#provider.find(handle);
    if (container?.presence === "running") await uninstall(container.shell(), layoutOf(handle));
  }

  protected async presenceOf(handle: SandboxHandle): Promise<SandboxPresence> {
    const container = await this.#provider.find(handle);
    if (container?.presence === "running") this.#remember(container);
    return container?.presence ?? "missing";
  }

  async start(handle: SandboxHandle): Promise<void> {
    this.#remember(await this.#provider.start(handle));
  }

  async stop(handle: SandboxHandle): Promise<void> {
    assertCreated(handle);
    await this.connections.drop(handle.name);
    await this.#provider.stop(handle);
  }

  protected async destroyCreated(handle: SandboxHandle): Promise<void> {
    const container = await this.#provider.find(handle);
    if (container && !(container.labels[OWNER_LABEL] && container.name === handle.name)) {
      throw forbidden(`Handoff did not create ${container.id}, so it will not delete it`);
    }
    await this.#forget(handle);
    if (container) await this.#provider.destroy(handle);
  }

  async *list(owner: string): AsyncGenerator<SandboxHandle> {
    for await (const container of this.#provider.list({ [OWNER_LABEL]: owner })) {
      if (container.labels[OWNER_LABEL] === owner) yield handleOf(container);
    }
  }

  async call(handle: SandboxHandle, request: Frame, signal: AbortSignal): Promise<Frame> {
    signal.throwIfAborted();
    const layout = layoutOf(handle);
    const shell = this.#shells.get(handle.externalId) ?? (await this.#findShell(handle));
    try {
      if ("start" in shell) {
        return await this.connections.call(handle.name, () => this.#connect(shell, layout), request, signal);
      }
      const relay = this.#relays.get(handle.name) ?? new RelayChannel(layout, this.#settings.nodeBinary);
      this.#relays.set(handle.name, relay);
      return await relay.call(shell, request, signal);
    } catch (error) {
      // The container may have moved, or be broken, and only the provider can say why.
      this.#shells.delete(handle.externalId);
      if (hasCode(error, "provider_error", "runner_failed")) {
        assertWorking(await this.#provider.lookUp(handle.externalId).catch(() => undefined));
      }
      throw error;
    }
  }

  async check(): Promise<string> {
    if (this.#settings.nodeBinary) await readNodeBinary(this.#settings.nodeBinary);
    return this.#provider.check();
  }

  async warnings(): Promise<string[]> {
    return (await this.#provider.warnings?.()) ?? [];
  }

  override async close(): Promise<void> {
    this.#shells.clear();
    this.#relays.clear();
    await super.close();
    await this.#provider.close?.();
  }

  async #createOrAdopt(name: string, { owner, tenant }: SandboxSpec): Promise<Container> {
    try {
      return await this.#provider.create(name, { [OWNER_LABEL]: owner, [TENANT_LABEL]: tenant });
    } catch (error) {
      // Whatever the error, the container may exist: from this request, a replay of it, or an earlier attempt.
      const existing = await this.#provider.lookUp(name);
      if (!existing) throw error;
      if (existing.labels[OWNER_LABEL] === owner) return existing;
      throw new SandboxRefused(
        "environment_invalid",
        `${this.#provider.title}'s sandbox ${name} is not this service's`,
      );
    }
  }

  async #running(container: Container): Promise<Container> {
    return container.presence === "running" ? container : this.#provider.start(handleOf(container));
  }

  /** Decides from labels alone, before anything is started or run. */
  async #attachable({ externalId, grant }: AttachSpec): Promise<Container> {
    const { title } = this.#provider;
    if (!externalId) throw forbidden(`name the ${title} sandbox to attach in externalId`);
    const required = Object.entries(grant?.labels ?? {});
    if (grant && required.length === 0) {
      throw forbidden(`a grant for ${title} must list the labels that mark the tenant's sandboxes`);
    }
    const container = /^[\w][\w.:-]*$/.test(externalId) ? await this.#provider.lookUp(externalId) : undefined;
    // One answer for both, so that a tenant cannot learn which sandboxes others have.
    if (!container || required.some(([key, value]) => container.labels[key] !== value)) {
      throw forbidden(`${title} has no sandbox ${externalId}${grant ? " with the labels granted to this tenant" : ""}`);
    }
    if (container.labels[OWNER_LABEL] !== undefined) {
      throw forbidden(`Handoff created ${externalId} and manages it; attach a sandbox of your own`);
    }
    if (!this.#settings.network && !container.offline) {
      throw forbidden(
        `the environment allows no network, but ${externalId} has one; create it with its network blocked`,
      );
    }
    return container;
  }

  async #equip(container: Container, name: string, layout: Layout): Promise<SandboxHandle> {
    const shell = this.#remember(container);
    await install(shell, await installationOf(layout, this.#settings.nodeBinary));
    await makeFolders(shell, layout);
    // A worker of an earlier release reads `node` from the handle.
    return { ...handleOf(container), name, data: { ...container.data, ...layout, node: nodeOf(layout) } };
  }

  /** Installs first, since the container may have another release's runner. */
  async #connect(shell: StreamShell, layout: Layout): Promise<RunnerConnection> {
    await install(shell, await installationOf(layout, this.#settings.nodeBinary));
    return new RunnerConnection(await shell.start(await runnerWords(layout, "serve")));
  }

  async #findShell({ externalId }: SandboxHandle): Promise<StreamShell | TextShell> {
    const container = await this.#provider.lookUp(externalId);
    if (!container) {
      throw new HandoffError("provider_error", `${this.#provider.title} did not find sandbox ${externalId}`);
    }
    assertWorking(container);
    return this.#remember(container);
  }

  #remember(container: Container): StreamShell | TextShell {
    const shell = container.shell();
    this.#shells.set(container.id, shell);
    return shell;
  }

  #forget({ name, externalId }: SandboxHandle): Promise<void> {
    this.#shells.delete(externalId);
    this.#relays.delete(name);
    return this.connections.drop(name);
  }
}

function handleOf({ name, id, expiresAt, data }: Container): SandboxHandle {
  return { name, externalId: id, ...(expiresAt && { expiresAt }), data };
}

function assertWorking(container: Container | undefined): void {
  if (container?.problem) throw new HandoffError("provider_error", container.problem);
}
