import { setTimeout as sleep } from "node:timers/promises";
import { Daytona, type Sandbox } from "@daytonaio/sdk";
import { HandoffError } from "../../exporters/format/errors.js";
import { type SandboxHandle, type SandboxPresence, SandboxRefused, type SandboxSpec } from "../adapter.js";
import type { DaytonaEnvironment } from "../environments.js";
import { type Account, CONTROL_TIMEOUT_MS, hasStatus, translate, translateControl } from "./account.js";

export const OWNER_LABEL = "handoff.owner";
const TENANT_LABEL = "handoff.tenant";

/** Long enough to build an image or bring back an archive. The service tries again afterwards. */
const TRANSITION_SECONDS = 600;
const POLL_MS = { first: 50, max: 2000 };
const LIST_PAGE = 200;

const DELETED = ["destroying", "destroyed"];
const ASLEEP = ["stopped", "archived", "paused"];
const BROKEN = ["error", "build_failed"];
/** The disk is kept and `start` will succeed, at once or after waiting. */
const WAKEABLE = [...ASLEEP, "stopping", "archiving", "pausing", "starting", "restoring", "resuming"];

/** Makes, finds and changes the state of sandboxes. */
export class ControlPlane {
  readonly #account: Account;
  readonly #environment: DaytonaEnvironment;

  constructor(account: Account, environment: DaytonaEnvironment) {
    this.#account = account;
    this.#environment = environment;
  }

  /** Records who could see the sandbox, because to anyone else it looks deleted. */
  handleOf(sandbox: Sandbox, name = sandbox.name): SandboxHandle {
    const data = { organization: sandbox.organizationId, fingerprint: this.#account.fingerprint };
    const { id: externalId, autoDestroyAt } = sandbox;
    return { name, externalId, ...(autoDestroyAt && { expiresAt: new Date(autoDestroyAt).toISOString() }), data };
  }

  /** Returns it running. */
  async create(name: string, { owner, tenant }: SandboxSpec): Promise<Sandbox> {
    const { snapshot, image, resources, network, autoStopMinutes, autoArchiveMinutes } = this.#environment;
    const params = {
      name,
      labels: { [OWNER_LABEL]: owner, [TENANT_LABEL]: tenant },
      networkBlockAll: !network,
      autoStopInterval: autoStopMinutes,
      autoArchiveInterval: autoArchiveMinutes,
      // Both mean "never": only Handoff knows whether a sandbox holds unexported work.
      autoDeleteInterval: -1,
      ttlMinutes: 0,
      ...(image ? { image, resources } : { snapshot }),
    };
    try {
      return await this.#account.sdk.create(params, { timeout: TRANSITION_SECONDS });
    } catch (error) {
      // Whatever the error, the sandbox may exist: from this request, a replay of it, or an earlier attempt.
      const existing = await this.lookUp(name);
      if (existing) return this.#adopt(existing, owner);
      const failure = translateControl(error, `create sandbox ${name}`);
      if (failure.code !== "provider_error" || !hasStatus(error, 400, 404, 422)) throw failure;
      throw new SandboxRefused("environment_invalid", `${failure.message}; check the environment's settings`);
    }
  }

  async #adopt(sandbox: Sandbox, owner: string): Promise<Sandbox> {
    if (sandbox.labels?.[OWNER_LABEL] !== owner) {
      throw new SandboxRefused("environment_invalid", `Daytona's sandbox ${sandbox.name} is not this service's`);
    }
    if (sandbox.state !== "build_failed") return this.start(this.handleOf(sandbox));
    await this.destroy(this.handleOf(sandbox));
    throw new SandboxRefused("environment_invalid", `Daytona could not build the image: ${sandbox.errorReason}`);
  }

  /** Undefined after a 404, which proves nothing. */
  async lookUp(idOrName: string): Promise<Sandbox | undefined> {
    try {
      return await this.#account.sdk.get(idOrName);
    } catch (error) {
      if (hasStatus(error, 404)) return undefined;
      throw translateControl(error, `find sandbox ${idOrName}`);
    }
  }

  /** Undefined only if an organisation that could see the sandbox says, in two ways, that it does not have it. */
  async find({ externalId, data }: SandboxHandle): Promise<Sandbox | undefined> {
    const sandbox = await this.lookUp(externalId);
    if (sandbox) return isIn(sandbox, DELETED) ? undefined : sandbox;
    if (data?.fingerprint !== this.#account.fingerprint) {
      const organization = await this.#organization();
      if (!organization || organization !== data?.organization) {
        const fix = `use a key of organisation ${data?.organization}, which has sandbox ${externalId}`;
        throw new HandoffError("provider_error", `the Daytona API key has changed: ${fix}`);
      }
    }
    // A fault in Daytona's database also reads as 404, but then its list fails or still shows the sandbox.
    for await (const listed of this.list({ id: externalId })) {
      if (listed.id !== externalId) continue;
      throw new HandoffError("provider_error", `Daytona lists sandbox ${externalId} but cannot find it`);
    }
    return undefined;
  }

  async *list(query: { id?: string; labels?: Record<string, string> }): AsyncGenerator<Sandbox> {
    try {
      for await (const sandbox of this.#account.sdk.list({ ...query, limit: LIST_PAGE })) {
        if (!isIn(sandbox, DELETED)) yield sandbox;
      }
    } catch (error) {
      throw translateControl(error, "list sandboxes");
    }
  }

  async start(handle: SandboxHandle): Promise<Sandbox> {
    const sandbox = await this.#drive(handle, "start", (current) => {
      if (current.state === "started") return "done";
      if (isIn(current, BROKEN)) throw broken(current);
      return isIn(current, ASLEEP) ? current.start(TRANSITION_SECONDS) : "wait";
    });
    if (!sandbox) throw new HandoffError("sandbox_missing", `Daytona no longer has sandbox ${handle.externalId}`);
    return sandbox;
  }

  async stop(handle: SandboxHandle): Promise<void> {
    await this.#drive(handle, "stop", (current) => {
      if (isIn(current, [...ASLEEP, "archiving"])) return "done";
      if (isIn(current, BROKEN)) throw broken(current);
      return current.state === "started" ? current.stop(TRANSITION_SECONDS) : "wait";
    });
  }

  async destroy(handle: SandboxHandle): Promise<void> {
    await this.#drive(handle, "delete", (current) => {
      if (current.labels?.[OWNER_LABEL] && current.name === handle.name) return current.delete();
      throw new SandboxRefused("attach_forbidden", `Handoff did not create ${current.id}, so it will not delete it`);
    });
  }

  /** Looks and acts until `step` is done or the sandbox is missing. Others may be changing its state meanwhile. */
  async #drive(
    handle: SandboxHandle,
    verb: string,
    step: (current: Sandbox) => "done" | "wait" | Promise<void>,
  ): Promise<Sandbox | undefined> {
    const doing = `${verb} sandbox ${handle.externalId}`;
    const deadline = Date.now() + TRANSITION_SECONDS * 1000;
    let refusedIn: string | undefined;
    for (let pause = POLL_MS.first; Date.now() < deadline; pause = Math.min(pause * 1.5, POLL_MS.max)) {
      const current = await this.find(handle);
      if (!current) return undefined;
      const { state } = current;
      try {
        if ((await step(current)) !== "wait") return current;
      } catch (error) {
        const failure = translateControl(error, doing);
        // 400 is also the answer when someone else got there first; it is final only if the state stays the same.
        const raced = hasStatus(error, 409) || (hasStatus(error, 400, 404) && refusedIn !== state);
        if (failure.code !== "provider_error" || !raced) throw failure;
        refusedIn = state;
      }
      await sleep(pause);
    }
    throw translate(`it was still changing state after ${TRANSITION_SECONDS} s`, doing);
  }

  async #organization(): Promise<unknown> {
    const { apiUrl, headers } = this.#account;
    try {
      const { data } = await Daytona.createAxiosInstance(CONTROL_TIMEOUT_MS).get(`${apiUrl}/api-keys/current`, {
        headers,
      });
      return data?.organizationId;
    } catch (error) {
      throw translateControl(error, "say whose API key this is");
    }
  }
}

export function presenceOf(sandbox: Sandbox | undefined): SandboxPresence {
  if (!sandbox) return "missing";
  if (sandbox.state === "started") return "running";
  return isIn(sandbox, WAKEABLE) ? "stopped" : "unreachable";
}

function isIn(sandbox: Sandbox, states: string[]): boolean {
  return states.includes(sandbox.state ?? "unknown");
}

function broken({ id, state, errorReason }: Sandbox): HandoffError {
  const reason = errorReason ?? "no reason given";
  return new HandoffError("provider_error", `sandbox ${id} is in state ${state} (${reason}); recover it in Daytona`);
}
