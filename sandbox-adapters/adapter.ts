import { HandoffError, PublicError } from "../common/errors.js";
import type { Frame } from "../exporters/format/frame.js";

/** What an adapter needs to find a sandbox again. It is stored as JSON, so it holds no credentials. */
export interface SandboxHandle {
  /** Handoff's name for the sandbox. Never reused. */
  name: string;
  /** The provider's name for it. */
  externalId: string;
  /** The workspace folder on this machine, if it is here. */
  path?: string;
  /** When the provider will destroy the sandbox by itself, in ISO 8601. The service releases it before then. */
  expiresAt?: string;
  /** Anything else the adapter wants back. */
  data?: Record<string, string | number | boolean>;
}

export interface SandboxSpec {
  /** Identifies this installation. `list(owner)` finds only its sandboxes. */
  owner: string;
  tenant: string;
  /** Equal for all sandboxes of one task, so that the workspace can keep its absolute path. `[0-9a-f]+`. */
  slot: string;
}

/** What the operator lets one tenant attach. */
export interface AttachGrant {
  /** The workspace folder must be within one of these, after links are resolved. */
  roots: string[];
  /** Where the provider has labels, the sandbox must carry all of these, and there must be at least one. */
  labels: Record<string, string>;
}

export interface AttachSpec {
  owner: string;
  externalId?: string;
  /** The workspace folder inside the sandbox. */
  root: string;
  /** Whether to make that folder if it is absent. Otherwise refuse: a mistyped root would checkpoint nothing. */
  create: boolean;
  /** Null only for the machine's own user, who could reach the sandbox anyway. */
  grant: AttachGrant | null;
}

export type SandboxPresence = "running" | "stopped" | "missing" | "unreachable";

/**
 * Manages the sandboxes of one environment and carries calls to their runner. It guards nothing itself.
 * Throw `SandboxBusy` to make the service wait, `SandboxRefused` to make it give up; anything else is tried again.
 */
export interface SandboxAdapter {
  /** What confines an action, for the receipt: `bubblewrap`, `daytona`, `none`. */
  readonly isolation: string;
  /** How long to wait between the repeated `missing` answers that prove a sandbox gone. */
  readonly missingSpacingMs: number;

  /** Returns a running sandbox with a working runner and an empty workspace. Adopts one that has this name. */
  create(name: string, spec: SandboxSpec): Promise<SandboxHandle>;
  /** Installs the runner beside a caller's workspace, changing nothing in it. Repeating it is harmless. */
  attach(name: string, spec: AttachSpec): Promise<SandboxHandle>;
  /** Removes what `attach` installed, and nothing else. */
  detach(sandbox: SandboxHandle): Promise<void>;
  /** Never throws. `missing` is one answer of the provider, not a verdict; when in doubt, `unreachable`. */
  inspect(sandbox: SandboxHandle): Promise<SandboxPresence>;
  /** Resolves once calls can be made. Starting a running sandbox succeeds. */
  start(sandbox: SandboxHandle): Promise<void>;
  /** Ends every process and keeps the disk. Stopping a stopped sandbox succeeds. */
  stop(sandbox: SandboxHandle): Promise<void>;
  /** Destroying twice succeeds. Refuses an attached sandbox. */
  destroy(sandbox: SandboxHandle): Promise<void>;
  /** Created sandboxes only, never attached ones. Advisory: it may lag. */
  list(owner: string): AsyncIterable<SandboxHandle>;
  /**
   * Delivers a request to the runner, perhaps twice, and returns its reply whole. A throw means the outcome is
   * unknown. Calls may overlap. A header with `secrets` must reach no disk and no argument list.
   */
  call(sandbox: SandboxHandle, request: Frame, signal: AbortSignal): Promise<Frame>;
  /** For `handoff doctor`: describes a usable environment, or throws saying how to fix it. Leaves no sandbox. */
  check(): Promise<string>;
  /** For `handoff doctor`, once `check` has passed: what works but may surprise, each with its fix. */
  warnings?(): Promise<string[]>;
  /** Drops connections. Sandboxes and their actions keep running. */
  close(): Promise<void>;
}

export interface AdapterContext {
  /** A folder on this machine that the adapter may keep state under. */
  home: string;
  /** The service's variables, for credentials. They must not reach an action. */
  env: Record<string, string | undefined>;
}

/** A quota or rate limit. The service waits and spends nothing. */
export class SandboxBusy extends HandoffError {
  readonly retryAfterMs: number;

  constructor(message: string, retryAfterMs: number, cause?: unknown) {
    super("provider_busy", message, { cause });
    this.retryAfterMs = retryAfterMs;
  }
}

/** A limit on what may exist at once. While it waits, the service releases an idle sandbox to make room. */
export class SandboxQuota extends SandboxBusy {}

/** Trying again cannot help: `node_missing`, `environment_invalid`, `attach_forbidden`. The message names the fix. */
export class SandboxRefused extends PublicError {}
