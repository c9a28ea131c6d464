import { promisify } from "node:util";
import Docker from "dockerode";
import { HandoffError, hasCode, messageOf } from "../../common/errors.js";
import { type AdapterContext, SandboxRefused } from "../adapter.js";
import type { DockerEnvironment } from "./settings.js";

const USUAL_SOCKET = "/var/run/docker.sock";
/** Too short, and a busy engine's answers are thrown away; too long, and a hung one stalls a worker. */
const ANSWER_MS = 120_000;

export function socketOf(
  { socket }: Pick<DockerEnvironment, "socket">,
  { DOCKER_HOST }: AdapterContext["env"],
): string {
  if (socket || !DOCKER_HOST) return socket ?? USUAL_SOCKET;
  if (DOCKER_HOST.startsWith("unix:///")) return DOCKER_HOST.slice("unix://".length);
  throw refused('DOCKER_HOST does not name a unix:// socket; forward it to one, and set the environment\'s "socket"');
}

export function clientOf(socketPath: string): Docker {
  // The library fills whatever is left out from the process's DOCKER_HOST, which would then win over the socket.
  return new Docker({ socketPath, host: undefined, port: undefined, protocol: "http", timeout: undefined });
}

/** The option that bounds one request. */
export function inTime(): { abortSignal: AbortSignal } {
  return { abortSignal: AbortSignal.timeout(ANSWER_MS) };
}

/** For the requests that the library offers with no way to bound them. */
export function get({ modem }: Docker, path: string): Promise<unknown> {
  return promisify(modem.dial.bind(modem))({ path, method: "GET", statusCodes: { 200: true }, ...inTime() });
}

export function refused(message: string): SandboxRefused {
  return new SandboxRefused("environment_invalid", message);
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return statuses.includes((error as { statusCode?: number } | undefined)?.statusCode ?? 0);
}

/** The engine's own words, without the library's guess at what their status means. */
export function reasonOf(error: unknown): string {
  return messageOf(error)
    .replace(/^\(HTTP code \d+\) .*? - /, "")
    .trim()
    .slice(0, 1000);
}

/** Says whether to give up or to try again. `doing` completes "Docker could not …". */
export function translate(error: unknown, doing: string): HandoffError {
  if (error instanceof HandoffError) return error;
  const message = `Docker could not ${doing}: ${reasonOf(error)}`;
  if (hasCode(error, "EACCES")) return refused(`${message}; let the service's user open that socket`);
  // A daemon that is restarting also has no socket for a while.
  const fix = hasCode(error, "ENOENT", "ECONNREFUSED") ? '; start the daemon, or set the environment\'s "socket"' : "";
  return new HandoffError("provider_error", `${message}${fix}`, { cause: error });
}
