import { Sandbox, type SandboxInfo, SandboxNotFoundError, type SandboxOpts, ServiceBusyError } from "e2b";
import { SandboxBusy, type SandboxHandle } from "../adapter.js";
import { OWNER_LABEL } from "../base/containers.js";
import { type Account, BUSY_WAIT_MS, hasStatus, refused, translate } from "./account.js";
import type { E2bEnvironment } from "./settings.js";

/** E2B has no names, so Handoff's is kept in the metadata. */
export const NAME_LABEL = "handoff.name";
/** The fingerprint of the key that made the sandbox. A later key that sees it is of the same team. */
const KEY_LABEL = "handoff.key";
const SANDBOX_ID = /^[a-z0-9]+$/;
/** Pausing uploads the disk's changes, and resuming may download them. */
const TRANSITION_MS = 10 * 60_000;
/** Connecting leaves a caller's sandbox at least this long, which is time for a checkpoint. */
const ATTACHED_MS = 5 * 60_000;

export function isOwned({ metadata }: SandboxInfo): boolean {
  return metadata[OWNER_LABEL] !== undefined;
}

/** Makes, finds and changes the state of sandboxes. */
export class ControlPlane {
  readonly lifeMs: number;
  readonly #options: Account["options"];
  /** Fingerprints of keys that are known to be of this key's team. */
  readonly #team = new Set<string>();

  constructor(
    readonly account: Account,
    readonly environment: E2bEnvironment,
  ) {
    this.lifeMs = environment.autoStopMinutes * 60_000;
    this.#options = account.options;
    this.#team.add(account.fingerprint);
  }

  async create(name: string, labels: Record<string, string>): Promise<Sandbox> {
    if (await this.lookUp(name)) throw translate("that name is in use", `create sandbox ${name}`);
    return this.make({
      metadata: { ...labels, [NAME_LABEL]: name, [KEY_LABEL]: this.account.fingerprint },
      // E2B's default is to delete the sandbox, and only Handoff knows whether it holds unexported work.
      lifecycle: { onTimeout: { action: "pause", keepMemory: false }, autoResume: false },
    });
  }

  /** Makes a sandbox as the environment says. */
  async make(own: SandboxOpts): Promise<Sandbox> {
    const { template, network } = this.environment;
    const usual = { timeoutMs: this.lifeMs, allowInternetAccess: network, network: { allowPublicTraffic: false } };
    try {
      // The SDK would repeat the request after a gateway's error, and so make a second sandbox.
      return await Sandbox.create(template, { ...this.#options, ...usual, ...own, retries: 0 });
    } catch (error) {
      const failure = translate(error, `create a sandbox of template ${template}`);
      if (error instanceof ServiceBusyError) throw new SandboxBusy(failure.message, BUSY_WAIT_MS, error);
      if (!hasStatus(error, 400, 404)) throw failure;
      const setting = /timeout/i.test(failure.message) ? "autoStopMinutes" : "template";
      throw refused(`${failure.message}; check the environment's "${setting}"`);
    }
  }

  /** Undefined proves nothing. Handoff's names never look like E2B's ids. */
  async lookUp(idOrName: string): Promise<SandboxInfo | undefined> {
    const id = SANDBOX_ID.test(idOrName) ? idOrName : (await this.#named(idOrName))[0]?.sandboxId;
    if (!id) return undefined;
    try {
      return this.#seen(await Sandbox.getInfo(id, this.#options));
    } catch (error) {
      if (error instanceof SandboxNotFoundError) return undefined;
      throw translate(error, `find sandbox ${idOrName}`);
    }
  }

  /** Undefined only if a team that could see the sandbox says, in two ways, that it does not have it. */
  async find({ name, externalId, data }: SandboxHandle): Promise<SandboxInfo | undefined> {
    const info = await this.lookUp(externalId);
    if (info) return info;
    const key = `${data?.fingerprint}`;
    if (!this.#team.has(key)) await this.list({ [KEY_LABEL]: key }).next();
    if (!this.#team.has(key)) {
      throw translate("the API key has changed, and may be another team's", `find sandbox ${externalId}`);
    }
    // A fault in E2B's record of running sandboxes also reads as 404, but then its list fails or still shows it.
    if ((await this.#named(name)).some(({ sandboxId }) => sandboxId === externalId)) {
      throw translate("it is listed, but not found", `find sandbox ${externalId}`);
    }
    return undefined;
  }

  async *list(metadata: Record<string, string>): AsyncGenerator<SandboxInfo> {
    try {
      for (const pages = Sandbox.list({ ...this.#options, query: { metadata } }); pages.hasNext; ) {
        yield* (await pages.nextItems()).map((info) => this.#seen(info));
      }
    } catch (error) {
      throw translate(error, "list sandboxes");
    }
  }

  /**
   * Resumes the sandbox if it is paused. E2B keeps a pause's snapshot and falls back to it after a crash, so one
   * with memory could bring a spent ticket back (P2). Handoff's own sandboxes therefore always boot afresh.
   */
  async connect(info: SandboxInfo): Promise<Sandbox> {
    const { sandboxId } = info;
    const connect = (own: { timeoutMs: number; onResume?: "reboot" }): Promise<Sandbox> =>
      Sandbox.connect(sandboxId, { ...this.#options, requestTimeoutMs: TRANSITION_MS, ...own });
    try {
      if (!isOwned(info)) return await connect({ timeoutMs: ATTACHED_MS });
      const afresh = { timeoutMs: this.lifeMs, onResume: "reboot" } as const;
      return await connect(afresh).catch(async (error: unknown) => {
        if (!hasStatus(error, 400) || !/without memory/i.test(`${error}`)) throw error;
        // Someone else paused it with its memory, and this team may not drop that when resuming.
        await connect({ timeoutMs: this.lifeMs });
        await this.stop(sandboxId);
        return connect(afresh);
      });
    } catch (error) {
      throw translate(error, `start sandbox ${sandboxId}`);
    }
  }

  /** Puts off the sandbox's timeout, as far as the plan allows, and returns it. It resumes nothing. */
  async renew(id: string): Promise<Date> {
    await Sandbox.setTimeout(id, this.lifeMs, this.#options);
    return (await Sandbox.getInfo(id, this.#options)).endAt;
  }

  async stop(id: string): Promise<void> {
    try {
      await Sandbox.pause(id, { ...this.#options, requestTimeoutMs: TRANSITION_MS, keepMemory: false });
    } catch (error) {
      if (!(error instanceof SandboxNotFoundError)) throw translate(error, `stop sandbox ${id}`);
    }
  }

  /** A create that was given up on can still take effect beside its repeat, so all of that name go. */
  async destroy({ name, externalId }: SandboxHandle): Promise<void> {
    const named = await this.#named(name);
    const owner = named.find(({ sandboxId }) => sandboxId === externalId)?.metadata[OWNER_LABEL];
    for (const { sandboxId, metadata } of named) {
      if (owner && sandboxId !== externalId && metadata[OWNER_LABEL] === owner) await this.kill(sandboxId);
    }
    await this.kill(externalId);
  }

  async kill(id: string): Promise<void> {
    await Sandbox.kill(id, this.#options).catch((error: unknown) => {
      throw translate(error, `delete sandbox ${id}`);
    });
  }

  /** In an order that every worker agrees on. */
  async #named(name: string): Promise<SandboxInfo[]> {
    const found: SandboxInfo[] = [];
    for await (const info of this.list({ [NAME_LABEL]: name })) found.push(info);
    return found.sort((a, b) => (a.sandboxId < b.sandboxId ? -1 : 1));
  }

  #seen(info: SandboxInfo): SandboxInfo {
    const key = info.metadata[KEY_LABEL];
    if (key) this.#team.add(key);
    return info;
  }
}
