import { AuthenticationError, RateLimitError, SandboxError } from "e2b";
import { HandoffError, messageOf } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import { type AdapterContext, SandboxBusy, SandboxQuota, SandboxRefused } from "../adapter.js";
import type { E2bEnvironment } from "./settings.js";

const HOSTED_DOMAIN = "e2b.app";
/** The SDK does not pass on how long E2B asks it to wait. */
export const BUSY_WAIT_MS = 5000;
/** E2B answers 429 for both, so only the words tell a quota from a rate limit. */
const QUOTA = /maximum number of concurrent/i;

/** One key at one E2B endpoint. */
export interface Account {
  /** For every call of the SDK, which fills what is left out from the process's variables. */
  options: { apiKey: string; domain: string; apiUrl: string; sandboxUrl?: string; debug: false };
  /** Tells later whether the key is still the same one, without revealing it. */
  fingerprint: string;
}

export function openAccount(environment: E2bEnvironment, env: AdapterContext["env"]): Account {
  const apiKey = env[environment.apiKeyEnv]?.trim();
  if (!apiKey) throw refused(`set ${environment.apiKeyEnv} to an E2B API key`);
  const domain = environment.domain ?? (env.E2B_DOMAIN || HOSTED_DOMAIN);
  const apiUrl = (environment.apiUrl ?? (env.E2B_API_URL || `https://api.${domain}`)).replace(/\/$/, "");
  const sandboxUrl = (environment.sandboxUrl ?? (env.E2B_SANDBOX_URL || undefined))?.replace(/\/$/, "");
  return {
    options: { apiKey, domain, apiUrl, sandboxUrl, debug: false },
    fingerprint: sha256(`${apiUrl} ${apiKey}`).slice(0, 16),
  };
}

export function refused(message: string): SandboxRefused {
  return new SandboxRefused("environment_invalid", message);
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof SandboxError && statuses.includes(error.statusCode ?? 0);
}

/** `fetch` says only that it failed, and leaves the reason to its cause. */
export function reasonOf(error: unknown): string {
  const cause = error instanceof TypeError && error.cause ? `: ${messageOf(error.cause)}` : "";
  return `${messageOf(error)}${cause}`.slice(0, 1000);
}

/** For the control plane: says whether to wait, to give up or to try again. `doing` completes "E2B could not …". */
export function translate(error: unknown, doing: string): HandoffError {
  if (error instanceof HandoffError) return error;
  const message = `E2B could not ${doing}: ${reasonOf(error)}`;
  if (error instanceof RateLimitError) {
    return new (QUOTA.test(message) ? SandboxQuota : SandboxBusy)(message, BUSY_WAIT_MS, error);
  }
  if (error instanceof AuthenticationError || hasStatus(error, 403)) {
    return refused(`${message}; check the environment's API key, and that its team is not blocked`);
  }
  return new HandoffError("provider_error", message, { cause: error });
}
