import { z } from "zod";
import { HandoffError } from "../../common/errors.js";
import type { Frame } from "../../exporters/format/frame.js";
import {
  type AttachSpec,
  type SandboxHandle,
  type SandboxPresence,
  SandboxRefused,
  type SandboxSpec,
} from "../adapter.js";
import type { BubblewrapConfig, RunnerConfig } from "../runner/config.js";
import { type HostCalls, type HostRequest, stateFolder } from "../runner/host.js";
import { type RunnerConnection, untrustedError } from "../runner/transport/connection.js";
import { BaseAdapter } from "./base-adapter.js";
import { bubblewrapFix } from "./bubblewrap-advice.js";

/** A machine that keeps sandboxes as folders under one root. */
export interface Machine {
  /** Tells it from other machines. A sandbox that was made elsewhere is never reported missing. */
  id: string;
  root: string;
  /** Whether its paths are this machine's. */
  isLocal: boolean;
  /** Present if new sandboxes are confined by it. */
  bubblewrap?: BubblewrapConfig;
  missingSpacingMs: number;
  /** Throws `SandboxRefused` if no sandbox can be made as configured; else describes the machine. */
  check(): Promise<string>;
  /** Says why its actions have no isolation, if they have none. */
  warnings(): Promise<string[]>;
  /** Carries a request to `manageHost`. */
  manage(request: HostRequest): Promise<unknown>;
  /** Makes sure that a runner can be started, and returns the way to start one. */
  connector(): Promise<(config: RunnerConfig) => RunnerConnection>;
  close(): Promise<void>;
}

const path = z.string().regex(/^\/[^\0]{0,4095}$/);
const REPLIES = {
  create: z.object({ workspace: path }),
  attach: z.object({ workspace: path }),
  inspect: z.object({ presence: z.enum(["running", "stopped", "missing"]) }),
  start: z.object({}),
  stop: z.object({}),
  remove: z.object({}),
  list: z.object({ sandboxes: z.array(z.object({ name: z.string().regex(/^[\w.-]{1,200}$/), workspace: path })) }),
};
const refusal = z.object({ error: z.object({ code: z.string(), message: z.string() }) });
const FINAL_CODES = ["attach_forbidden", "invalid_name", "environment_invalid"];

/** The adapter of a provider whose sandboxes are folders on one machine, such as `local` and `ssh`. */
export class MachineAdapter extends BaseAdapter {
  readonly isolation: string;
  readonly missingSpacingMs: number;
  readonly #machine: Machine;

  constructor(machine: Machine) {
    super();
    this.#machine = machine;
    this.isolation = machine.bubblewrap ? "bubblewrap" : "none";
    this.missingSpacingMs = machine.missingSpacingMs;
  }

  async create(name: string, { owner, slot }: SandboxSpec): Promise<SandboxHandle> {
    await this.check();
    // Under bubblewrap every workspace has the same path anyway.
    const { workspace } = await this.#manage("create", {
      name,
      owner,
      slot: this.#machine.bubblewrap ? undefined : slot,
    });
    return this.#handle(name, workspace, false);
  }

  async attach(name: string, { root, create, grant }: AttachSpec): Promise<SandboxHandle> {
    await this.check();
    const { workspace } = await this.#manage("attach", {
      name,
      folder: root,
      create,
      roots: grant ? grant.roots : null,
    });
    return this.#handle(name, workspace, true);
  }

  detach(sandbox: SandboxHandle): Promise<void> {
    return this.#remove(sandbox, true);
  }

  protected async presenceOf(sandbox: SandboxHandle): Promise<SandboxPresence> {
    const { presence } = await this.#manage("inspect", { name: sandbox.name });
    // A folder that is here proves more than an id: host names change, and volumes move between containers.
    return presence === "missing" && this.#isForeign(sandbox) ? "unreachable" : presence;
  }

  async start({ name }: SandboxHandle): Promise<void> {
    await this.#manage("start", { name });
  }

  async stop(sandbox: SandboxHandle): Promise<void> {
    await this.#assertHere(sandbox);
    await this.connections.drop(sandbox.name);
    await this.#manage("stop", { name: sandbox.name });
  }

  protected destroyCreated(sandbox: SandboxHandle): Promise<void> {
    return this.#remove(sandbox, false);
  }

  async *list(owner: string): AsyncIterable<SandboxHandle> {
    const { sandboxes } = await this.#manage("list", { owner });
    for (const { name, workspace } of sandboxes) yield this.#handle(name, workspace, false);
  }

  async call({ name, data }: SandboxHandle, request: Frame, signal: AbortSignal): Promise<Frame> {
    const { root, bubblewrap } = this.#machine;
    const workspace = path.parse(data?.workspace);
    const config = { workspace, state: stateFolder(root, name), attached: data?.attached === true, bubblewrap };
    const connect = await this.#machine.connector();
    return this.connections.call(name, () => connect(config), request, signal);
  }

  check(): Promise<string> {
    return this.#machine.check();
  }

  warnings(): Promise<string[]> {
    return this.#machine.warnings();
  }

  override async close(): Promise<void> {
    await super.close();
    await this.#machine.close();
  }

  #handle(name: string, workspace: string, attached: boolean): SandboxHandle {
    const { id, isLocal } = this.#machine;
    const data = { machine: id, workspace, attached };
    return { name, externalId: attached ? workspace : name, ...(isLocal && { path: workspace }), data };
  }

  #isForeign(sandbox: SandboxHandle): boolean {
    return sandbox.data?.machine !== undefined && sandbox.data.machine !== this.#machine.id;
  }

  async #assertHere(sandbox: SandboxHandle): Promise<void> {
    if (this.#isForeign(sandbox) && (await this.inspect(sandbox)) === "unreachable") {
      throw new HandoffError("sandbox_unreachable", `sandbox ${sandbox.name} is on ${sandbox.data?.machine}, not here`);
    }
  }

  async #remove(sandbox: SandboxHandle, attached: boolean): Promise<void> {
    await this.#assertHere(sandbox);
    await this.connections.drop(sandbox.name);
    await this.#manage("remove", { name: sandbox.name, attached });
  }

  async #manage<K extends keyof typeof REPLIES>(
    call: K,
    request: HostCalls[K]["request"],
  ): Promise<HostCalls[K]["reply"]> {
    const reply = await this.#machine.manage({ call, root: this.#machine.root, ...request } as HostRequest);
    const refused = refusal.safeParse(reply);
    if (!refused.success) return REPLIES[call].parse(reply) as HostCalls[K]["reply"];
    const error = untrustedError(refused.data.error);
    throw FINAL_CODES.includes(error.code) ? new SandboxRefused(error.code, error.message) : error;
  }
}

/** The refusal of an environment that asks for what only bubblewrap can give. */
export function needsBubblewrap(where: string, problem: string): SandboxRefused {
  return new SandboxRefused(
    "environment_invalid",
    `this environment needs bubblewrap on ${where}, but ${problem}. ${bubblewrapFix(problem)}. ` +
      'Or set "isolation": "none" and "network": true',
  );
}

export const NETWORK_NEEDS_ISOLATION = '"network": false cannot be enforced with "isolation": "none"; use bubblewrap';
