import type { RateLimiterMemory } from "rate-limiter-flexible";
import { HandoffError } from "../../common/errors.js";
import type { Context } from "../app/context.js";
import type { Actor } from "../app/service.js";
import { findKey, isLive, noteUse } from "../keys/keys.js";

/** A caller who was let in. */
export interface Pass {
  actor: Actor;
  /** Null in process, where no key is shown. */
  keyId: string | null;
}

const WINDOW_SECONDS = 60;

/** Decides who a request is from, and whether they have asked too often. */
export class Gate {
  readonly #context: Context;
  readonly #trusted: Actor | undefined;
  #limiters?: Promise<Record<"requests" | "failures", RateLimiterMemory>>;

  constructor(context: Context, trusted?: Actor) {
    this.#context = context;
    this.#trusted = trusted;
  }

  async admit(authorization: string | undefined, address: string | undefined): Promise<Pass> {
    if (this.#trusted) return { actor: this.#trusted, keyId: null };
    const secret = /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
    const key = secret ? await findKey(this.#context, secret) : undefined;
    if (!key) {
      await this.countFailure(address);
      throw secret ? deadKey() : new HandoffError("unauthorized", "send an API key as `Authorization: Bearer KEY`");
    }
    await this.countRequest(key.id);
    noteUse(this.#context, key);
    return { actor: { tenant: key.tenant, name: key.name, role: key.role, local: false }, keyId: key.id };
  }

  async confirm({ keyId }: Pass): Promise<void> {
    if (keyId !== null && !(await isLive(this.#context, keyId))) throw deadKey();
  }

  countRequest(bucket: string): Promise<void> {
    return this.#count("requests", bucket);
  }

  /** Only failures are refused: behind a proxy all callers share an address, and one must not lock out the rest. */
  countFailure(address: string | undefined): Promise<void> {
    return this.#count("failures", address ?? "");
  }

  async #count(kind: "requests" | "failures", bucket: string): Promise<void> {
    const { requestsPerMinute, failedAuthPerMinute } = this.#context.config.limits;
    this.#limiters ??= import("rate-limiter-flexible").then(({ default: { RateLimiterMemory } }) => ({
      requests: new RateLimiterMemory({ points: requestsPerMinute, duration: WINDOW_SECONDS }),
      failures: new RateLimiterMemory({ points: failedAuthPerMinute, duration: WINDOW_SECONDS }),
    }));
    const limiter = (await this.#limiters)[kind];
    const { consumedPoints, msBeforeNext } = await limiter.penalty(bucket);
    if (consumedPoints <= limiter.points) return;
    const retryAfterSeconds = Math.max(1, Math.ceil(msBeforeNext / 1000));
    const what = kind === "requests" ? "requests" : "requests without a valid key or link";
    const message = `more than ${limiter.points} ${what} in a minute; try again in ${retryAfterSeconds} s`;
    throw new HandoffError("rate_limited", message, { details: { retryAfterSeconds } });
  }
}

function deadKey(): HandoffError {
  return new HandoffError(
    "unauthorized",
    "the API key is unknown, revoked or expired; `handoff keys create` makes one",
  );
}
