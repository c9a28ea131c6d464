import type { Sandbox } from "@daytonaio/sdk";
import type { Container } from "../base/containers.js";

/** Nothing runs, and Daytona accepts a start. An archiving can take many minutes, and a start cuts it short. */
const STARTABLE = ["stopped", "archiving", "archived", "paused"];
/** A start succeeds once these are over. */
const CHANGING = ["stopping", "pausing", "starting", "restoring", "resuming"];
const BROKEN = ["error", "build_failed"];
const DELETED = ["destroying", "destroyed"];

export function isStartable(sandbox: Sandbox): boolean {
  return isIn(sandbox, STARTABLE);
}

/** A delete renames the sandbox and sets `desiredState` at once, but its `state` may follow much later. */
export function isDeleted(sandbox: Sandbox): boolean {
  return sandbox.desiredState === "destroyed" || isIn(sandbox, DELETED);
}

export function presenceOf(sandbox: Sandbox): Container["presence"] {
  if (sandbox.state === "started") return "running";
  return isIn(sandbox, [...STARTABLE, ...CHANGING]) ? "stopped" : "unreachable";
}

export function problemOf(sandbox: Sandbox): string | undefined {
  if (!isIn(sandbox, BROKEN)) return undefined;
  return `sandbox ${sandbox.id} is in state ${sandbox.state} (${reasonOf(sandbox)}); recover it in Daytona`;
}

export function reasonOf({ errorReason }: { errorReason?: string | null }): string {
  return errorReason?.slice(0, 1000) || "no reason given";
}

function isIn(sandbox: Sandbox, states: string[]): boolean {
  return states.includes(sandbox.state ?? "unknown");
}
