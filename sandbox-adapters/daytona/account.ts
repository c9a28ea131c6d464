import { Daytona, DaytonaError } from "@daytonaio/sdk";
import { HandoffError, messageOf } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import { type AdapterContext, SandboxBusy, SandboxQuota, SandboxRefused } from "../adapter.js";
import type { DaytonaEnvironment } from "./settings.js";

const HOSTED_API_URL = "https://app.daytona.io/api";
export const CONTROL_TIMEOUT_MS = 60_000;
const TELEMETRY_SWITCHES = ["DAYTONA_OTEL_ENABLED", "DAYTONA_EXPERIMENTAL_OTEL_ENABLED"];

/** Daytona reports a used-up quota as a bad request, so only the words tell it from one. */
const QUOTA = /total .{0,40}limit exceeded|quota (exceeded|reached)/i;
const NO_CAPACITY = /no available runners/i;
const CAPACITY_WAIT_MS = 5000;
const RATE_LIMIT_WAIT_MS = { unstated: 5000, max: 10 * 60_000 };

/** One key at one Daytona endpoint. */
export interface Account {
  sdk: Daytona;
  apiUrl: string;
  headers: { Authorization: string };
  /** Tells later whether the key is still the same one, without revealing it. */
  fingerprint: string;
}

export function openAccount(environment: DaytonaEnvironment, env: AdapterContext["env"]): Account {
  const apiKey = env[environment.apiKeyEnv]?.trim();
  if (!apiKey) {
    throw new SandboxRefused("environment_invalid", `set ${environment.apiKeyEnv} to a Daytona API key`);
  }
  const apiUrl = (environment.apiUrl ?? (env.DAYTONA_API_URL || HOSTED_API_URL)).replace(/\/$/, "");
  const sdk = withoutTelemetry(
    () =>
      new Daytona({
        apiKey,
        apiUrl,
        // Without a target the SDK fills its gaps from .env files in whatever folder the process runs in.
        target: "unset",
        otelEnabled: false,
        useDeprecatedPolling: true,
        requestTimeoutMs: CONTROL_TIMEOUT_MS,
      }),
  );
  Object.assign(sdk, { target: environment.target ?? (env.DAYTONA_TARGET || undefined) });
  const fingerprint = sha256(`${apiUrl} ${apiKey}`).slice(0, 16);
  return { sdk, apiUrl, headers: { Authorization: `Bearer ${apiKey}` }, fingerprint };
}

/** The SDK lets variables and .env files overrule `otelEnabled: false`. Only a variable overrules the files. */
function withoutTelemetry(construct: () => Daytona): Daytona {
  const before = TELEMETRY_SWITCHES.map((name) => [name, process.env[name]] as const);
  for (const name of TELEMETRY_SWITCHES) process.env[name] = "false";
  try {
    return construct();
  } finally {
    for (const [name, value] of before) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof DaytonaError && statuses.includes(error.statusCode ?? 0);
}

/** Says whether to wait or to try again. `doing` completes "Daytona could not …". */
export function translate(error: unknown, doing: string): HandoffError {
  if (error instanceof HandoffError) return error;
  const message = `Daytona could not ${doing}: ${messageOf(error).slice(0, 1000)}`;
  if (error instanceof DaytonaError && error.statusCode === 429) {
    return new SandboxBusy(message, retryAfterMs(error), error);
  }
  return new HandoffError("provider_error", message, { cause: error });
}

/** The same for the control plane, which alone can speak for quotas and for the key. */
export function translateControl(error: unknown, doing: string): HandoffError {
  const translated = translate(error, doing);
  if (hasStatus(error, 400, 403) && QUOTA.test(translated.message)) {
    return new SandboxQuota(translated.message, CAPACITY_WAIT_MS, error);
  }
  if (NO_CAPACITY.test(translated.message)) return new SandboxBusy(translated.message, CAPACITY_WAIT_MS, error);
  if (!hasStatus(error, 401, 403)) return translated;
  const fix = "check the environment's API key, and that it may write and delete sandboxes";
  return new SandboxRefused("environment_invalid", `${translated.message}; ${fix}`, { cause: error });
}

/** Each of Daytona's throttlers names its own header. */
function retryAfterMs({ headers }: DaytonaError): number {
  const waits = Object.entries(headers ?? {})
    .filter(([name]) => name.toLowerCase().startsWith("retry-after"))
    .map(([, seconds]) => Number(seconds) * 1000)
    .filter((ms) => ms > 0);
  return waits.length > 0 ? Math.min(Math.max(...waits), RATE_LIMIT_WAIT_MS.max) : RATE_LIMIT_WAIT_MS.unstated;
}
