import { setTimeout as sleep } from "node:timers/promises";
import { Daytona, type Sandbox } from "@daytonaio/sdk";
import { HandoffError, messageOf } from "../../common/errors.js";
import { type SandboxHandle, SandboxRefused } from "../adapter.js";
import { type Account, CONTROL_TIMEOUT_MS, hasStatus, translate, translateControl } from "./account.js";
import type { DaytonaEnvironment } from "./settings.js";
import { isDeleted, isStartable, problemOf, reasonOf } from "./states.js";

/** Long enough to build an image or bring back an archive. The service tries again afterwards. */
const TRANSITION_SECONDS = 600;
const POLL_MS = { first: 50, max: 2000 };
const LIST_PAGE = 200;

/** Makes, finds and changes the state of sandboxes. */
export class ControlPlane {
  readonly #account: Account;
  readonly #environment: DaytonaEnvironment;
  /** Whose key it is, once that is known. */
  #organization?: string;

  constructor(account: Account, environment: DaytonaEnvironment) {
    this.#account = account;
    this.#environment = environment;
  }

  /** Returns it running. */
  async create(name: string, labels: Record<string, string>): Promise<Sandbox> {
    const { snapshot, image, resources, network, autoStopMinutes, autoArchiveMinutes } = this.#environment;
    const params = {
      name,
      labels,
      networkBlockAll: !network,
      autoStopInterval: autoStopMinutes,
      autoArchiveInterval: autoArchiveMinutes,
      // This means "never": only Handoff knows whether a sandbox holds unexported work. Leaving out `ttlMinutes`
      // means the same, unless the organisation has a longest lifespan, under which it cannot be turned off.
      autoDeleteInterval: -1,
      ...(image ? { image, resources } : { snapshot }),
    };
    try {
      return await this.#account.sdk.create(params, { timeout: TRANSITION_SECONDS });
    } catch (error) {
      const failure = translateControl(error, `create sandbox ${name}`);
      if (failure.code !== "provider_error" || !hasStatus(error, 400, 404, 422)) throw failure;
      throw new SandboxRefused("environment_invalid", `${failure.message}; check the environment's settings`);
    }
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
    if (sandbox) return isDeleted(sandbox) ? undefined : sandbox;
    if (data?.fingerprint !== this.#account.fingerprint && !(await this.#isKeyOf(`${data?.organization}`))) {
      const fix = `use a key of organisation ${data?.organization}, which has sandbox ${externalId}`;
      throw new HandoffError("provider_error", `the Daytona API key has changed: ${fix}`);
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
        if (!isDeleted(sandbox)) yield sandbox;
      }
    } catch (error) {
      throw translateControl(error, "list sandboxes");
    }
  }

  async start(handle: SandboxHandle): Promise<Sandbox> {
    const sandbox = await this.#drive(handle, "start", (current) => {
      if (current.state === "started") return "done";
      if (current.state === "build_failed") {
        throw new SandboxRefused("environment_invalid", `Daytona could not build the image: ${reasonOf(current)}`);
      }
      assertWorking(current);
      return isStartable(current) ? current.start(TRANSITION_SECONDS) : "wait";
    });
    if (!sandbox) throw new HandoffError("sandbox_missing", `Daytona no longer has sandbox ${handle.externalId}`);
    return sandbox;
  }

  async stop(handle: SandboxHandle): Promise<void> {
    await this.#drive(handle, "stop", (current) => {
      if (isStartable(current)) return "done";
      assertWorking(current);
      return current.state === "started" ? current.stop(TRANSITION_SECONDS) : "wait";
    });
  }

  async destroy(handle: SandboxHandle): Promise<void> {
    await this.#drive(handle, "delete", (current) => current.delete());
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

  /** Some versions of Daytona leave the organisation out of a key's description, so there are three ways to learn it. */
  async #isKeyOf(organization: string): Promise<boolean> {
    try {
      this.#organization ??= (await this.#get("/api-keys/current"))?.organizationId;
      this.#organization ??= (await this.list({}).next()).value?.organizationId;
      this.#organization ??= (await this.#mayRead(organization)) ? organization : undefined;
      return this.#organization === organization;
    } catch (error) {
      throw translateControl(error, "say whose API key this is");
    }
  }

  /** This is the one route that names an organisation and is open to each of its keys. Other keys get 403. */
  async #mayRead(organization: string): Promise<boolean> {
    try {
      const status = await this.#get(
        `/webhooks/organizations/${encodeURIComponent(organization)}/initialization-status`,
      );
      return status?.organizationId === organization;
    } catch (error) {
      if (!hasStatus(error, 403, 404)) throw error;
      // Only these words tell an organisation without webhooks from a server without the route.
      return /initialization status not found/i.test(messageOf(error));
    }
  }

  async #get(path: string): Promise<{ organizationId?: string } | undefined> {
    const { apiUrl, headers } = this.#account;
    return (await Daytona.createAxiosInstance(CONTROL_TIMEOUT_MS).get(`${apiUrl}${path}`, { headers })).data;
  }
}

function assertWorking(sandbox: Sandbox): void {
  const problem = problemOf(sandbox);
  if (problem) throw new HandoffError("provider_error", problem);
}
