import type { Sandbox } from "@daytonaio/sdk";
import { LRUCache } from "lru-cache";
import { HandoffError } from "../../exporters/format/errors.js";
import type { Frame } from "../../exporters/format/frame.js";
import {
  type AdapterContext,
  type AttachSpec,
  type SandboxAdapter,
  type SandboxHandle,
  type SandboxPresence,
  SandboxRefused,
  type SandboxSpec,
} from "../adapter.js";
import type { DaytonaEnvironment } from "../environments.js";
import { type Account, openAccount } from "./account.js";
import { Channel } from "./channel.js";
import { ControlPlane, OWNER_LABEL, presenceOf } from "./control-plane.js";
import { initialise, install, readNodeBinary, uninstall } from "./install.js";
import { type Layout, layoutOf, planAttached, planCreated } from "./layout.js";
import { Toolbox } from "./toolbox.js";

/** Forgetting a sandbox costs one more round trip on its next call. */
const MAX_REMEMBERED = 2000;

export function openDaytonaAdapter(environment: DaytonaEnvironment, context: AdapterContext): SandboxAdapter {
  return new DaytonaAdapter(environment, openAccount(environment, context.env));
}

class DaytonaAdapter implements SandboxAdapter {
  readonly isolation = "daytona";
  /** Too short, and one fault at Daytona passes for a deletion; too long, and a lost sandbox stalls its task. */
  readonly missingSpacingMs = 5000;

  readonly #environment: DaytonaEnvironment;
  readonly #account: Account;
  readonly #control: ControlPlane;
  readonly #toolboxes = new LRUCache<string, Toolbox>({ max: MAX_REMEMBERED });
  readonly #channels = new LRUCache<string, Channel>({ max: MAX_REMEMBERED });

  constructor(environment: DaytonaEnvironment, account: Account) {
    this.#environment = environment;
    this.#account = account;
    this.#control = new ControlPlane(account, environment);
  }

  async create(name: string, spec: SandboxSpec): Promise<SandboxHandle> {
    const sandbox = await this.#control.create(name, spec);
    try {
      return await this.#equip(sandbox, name, await planCreated(this.#remember(sandbox), name));
    } catch (error) {
      // It never had a runner, so it holds no work, and the service gets no handle to release it by.
      if (error instanceof SandboxRefused) await this.#control.destroy(this.#control.handleOf(sandbox)).catch(() => {});
      throw error;
    }
  }

  async attach(name: string, spec: AttachSpec): Promise<SandboxHandle> {
    const found = await this.#attachable(spec);
    const sandbox = found.state === "started" ? found : await this.#control.start(this.#control.handleOf(found));
    const toolbox = this.#remember(sandbox);
    const layout = await planAttached(toolbox, name, spec);
    try {
      return await this.#equip(sandbox, name, layout);
    } catch (error) {
      if (error instanceof SandboxRefused) await uninstall(toolbox, layout).catch(() => {});
      throw error;
    }
  }

  /** A stopped sandbox keeps the runner's folder: starting it for that would be at its owner's cost. */
  async detach(handle: SandboxHandle): Promise<void> {
    const sandbox = await this.#control.find(handle);
    if (sandbox?.state === "started") await uninstall(this.#remember(sandbox), layoutOf(handle));
    this.#channels.delete(handle.name);
  }

  async inspect(handle: SandboxHandle): Promise<SandboxPresence> {
    try {
      const sandbox = await this.#control.find(handle);
      if (sandbox) this.#remember(sandbox);
      return presenceOf(sandbox);
    } catch {
      return "unreachable";
    }
  }

  async start(handle: SandboxHandle): Promise<void> {
    this.#remember(await this.#control.start(handle));
  }

  async stop(handle: SandboxHandle): Promise<void> {
    assertCreated(handle, "stop");
    await this.#control.stop(handle);
  }

  async destroy(handle: SandboxHandle): Promise<void> {
    assertCreated(handle, "destroy");
    await this.#control.destroy(handle);
    this.#toolboxes.delete(handle.externalId);
    this.#channels.delete(handle.name);
  }

  async *list(owner: string): AsyncGenerator<SandboxHandle> {
    for await (const sandbox of this.#control.list({ labels: { [OWNER_LABEL]: owner } })) {
      if (sandbox.labels?.[OWNER_LABEL] === owner) yield this.#control.handleOf(sandbox);
    }
  }

  async call(handle: SandboxHandle, request: Frame, signal: AbortSignal): Promise<Frame> {
    signal.throwIfAborted();
    const channel = this.#channels.get(handle.name) ?? new Channel(layoutOf(handle), this.#environment.nodeBinary);
    this.#channels.set(handle.name, channel);
    try {
      return await channel.call(await this.#toolbox(handle), request, signal);
    } catch (error) {
      // The sandbox may have moved to another proxy.
      this.#toolboxes.delete(handle.externalId);
      throw error;
    }
  }

  async check(): Promise<string> {
    const { snapshot, image, nodeBinary } = this.#environment;
    if (nodeBinary) await readNodeBinary(nodeBinary);
    await this.#control.list({ labels: { [OWNER_LABEL]: "none" } }).next();
    return `Daytona at ${this.#account.apiUrl} accepts the key; sandboxes use ${image ?? snapshot ?? "its default snapshot"}`;
  }

  async close(): Promise<void> {
    this.#toolboxes.clear();
    this.#channels.clear();
  }

  /** Decides from labels alone, before anything is started or run. */
  async #attachable({ externalId, grant }: AttachSpec): Promise<Sandbox> {
    if (!externalId) throw forbidden("name the Daytona sandbox to attach in externalId");
    const required = Object.entries(grant?.labels ?? {});
    if (grant && required.length === 0) {
      throw forbidden("a grant for Daytona must list the labels that mark the tenant's sandboxes");
    }
    const sandbox = /^[\w][\w.:-]*$/.test(externalId) ? await this.#control.lookUp(externalId) : undefined;
    // One answer for both, so that a tenant cannot learn which sandboxes others have.
    if (!sandbox || required.some(([key, value]) => sandbox.labels?.[key] !== value)) {
      throw forbidden(`Daytona has no sandbox ${externalId}${grant ? " with the labels granted to this tenant" : ""}`);
    }
    if (sandbox.labels?.[OWNER_LABEL] !== undefined) {
      throw forbidden(`Handoff created ${externalId} and manages it; attach a sandbox of your own`);
    }
    if (!this.#environment.network && !sandbox.networkBlockAll) {
      throw forbidden(`the environment allows no network, but ${externalId} has one; create it with networkBlockAll`);
    }
    return sandbox;
  }

  async #equip(sandbox: Sandbox, name: string, layout: Layout): Promise<SandboxHandle> {
    const toolbox = this.#remember(sandbox);
    await install(toolbox, layout, this.#environment.nodeBinary);
    await initialise(toolbox, layout);
    const handle = this.#control.handleOf(sandbox, name);
    return { ...handle, data: { ...handle.data, ...layout } };
  }

  async #toolbox({ externalId }: SandboxHandle): Promise<Toolbox> {
    const known = this.#toolboxes.get(externalId);
    if (known) return known;
    const sandbox = await this.#control.lookUp(externalId);
    if (!sandbox) throw new HandoffError("provider_error", `Daytona did not find sandbox ${externalId}`);
    return this.#remember(sandbox);
  }

  #remember(sandbox: Sandbox): Toolbox {
    const toolbox = new Toolbox(this.#account, sandbox);
    this.#toolboxes.set(sandbox.id, toolbox);
    return toolbox;
  }
}

function assertCreated({ externalId, data }: SandboxHandle, verb: string): void {
  if (data?.attached) throw forbidden(`sandbox ${externalId} is attached, so only its owner may ${verb} it`);
}

function forbidden(message: string): SandboxRefused {
  return new SandboxRefused("attach_forbidden", message);
}
