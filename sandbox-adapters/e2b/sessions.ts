import type { Sandbox, SandboxInfo } from "e2b";
import { LRUCache } from "lru-cache";
import { translate } from "./account.js";
import { type ControlPlane, isOwned } from "./control-plane.js";

/** Forgetting a sandbox costs one more request on its next call. */
const MAX_REMEMBERED = 2000;
/** Short beside the least `autoStopMinutes`, and long enough that most calls need no renewal. */
const RENEW_MS = 60_000;
/** A turn starts with at least this long to run, or half of `autoStopMinutes` if that is less. */
const TURN_MS = 15 * 60_000;

interface Session {
  sandbox: Sandbox;
  renewedAt: number;
  /** When E2B will stop it, if that is known. */
  endAt?: Date;
}

/** Keeps the sandboxes that are in use connected and running. E2B's timeout does not count calls as activity. */
export class Sessions {
  readonly #control: ControlPlane;
  readonly #open = new LRUCache<string, Session>({ max: MAX_REMEMBERED });

  constructor(control: ControlPlane) {
    this.#control = control;
  }

  /** For a sandbox that was just made, and so has all of its time. */
  add(sandbox: Sandbox): void {
    this.#open.set(sandbox.sandboxId, { sandbox, renewedAt: Date.now() });
  }

  /** Also resumes it. */
  async connect(info: SandboxInfo): Promise<Session> {
    const session = { sandbox: await this.#control.connect(info), renewedAt: 0 };
    this.#open.set(info.sandboxId, session);
    return session;
  }

  /** For a call, which must not resume a sandbox. */
  async use(info: SandboxInfo): Promise<Sandbox> {
    if (info.state !== "running") throw translate("it is paused", `reach sandbox ${info.sandboxId}`);
    const session = this.#open.get(info.sandboxId) ?? (await this.#reconnect(info.sandboxId));
    if (isOwned(info)) await this.#renew(session);
    return session.sandbox;
  }

  /** A plan limits how long a sandbox runs without a pause. Pausing between turns keeps that from ending an action. */
  async restartIfEnding(id: string): Promise<boolean> {
    const endAt = this.#open.get(id)?.endAt?.getTime();
    if (!endAt || endAt - Date.now() > Math.min(TURN_MS, this.#control.lifeMs / 2)) return false;
    this.forget(id);
    const info = await this.#control.lookUp(id);
    // Another worker may have restarted it since.
    if (info?.endAt.getTime() !== endAt) return false;
    await this.#control.stop(id);
    await this.connect(info);
    return true;
  }

  forget(id: string): void {
    this.#open.delete(id);
  }

  async #reconnect(id: string): Promise<Session> {
    const info = await this.#control.lookUp(id);
    if (info?.state !== "running") throw translate("it is not running", `reach sandbox ${id}`);
    return this.connect(info);
  }

  /** A renewal that fails is tried again later. The call goes on, since the sandbox may well answer. */
  async #renew(session: Session): Promise<void> {
    if (Date.now() - session.renewedAt < RENEW_MS) return;
    session.renewedAt = Date.now();
    session.endAt = await this.#control.renew(session.sandbox.sandboxId).catch(() => undefined);
  }
}
