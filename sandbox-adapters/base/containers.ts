import type { SandboxHandle, SandboxPresence } from "../adapter.js";
import type { StreamShell, TextShell } from "./shell.js";

/** Set on every container that Handoff creates. Its value identifies the installation. */
export const OWNER_LABEL = "handoff.owner";
export const TENANT_LABEL = "handoff.tenant";

/** A provider's container, pod or virtual machine, as it was when the provider answered. */
export interface Container {
  id: string;
  /** The name that `create` was given. */
  name: string;
  labels: Record<string, string>;
  /** `stopped` means that the disk is kept and `start` will succeed, at once or after waiting. */
  presence: Exclude<SandboxPresence, "missing">;
  /** Whether the provider says that it blocks the container's network. */
  offline: boolean;
  /** If it is broken: the provider's reason, and what to do. */
  problem?: string;
  /** When the provider will destroy it by itself, in ISO 8601. */
  expiresAt?: string;
  /** Comes back in the handle. It holds no credentials. */
  data?: SandboxHandle["data"];
  shell(): StreamShell | TextShell;
}

/**
 * A provider that gives each sandbox a container of its own. It only translates; `ContainerAdapter` has the rules.
 * It throws `SandboxBusy`, `SandboxQuota` and `SandboxRefused` as an adapter does.
 */
export interface Containers {
  /** The provider's name in messages. */
  readonly title: string;
  readonly isolation: string;
  readonly missingSpacingMs: number;

  /** Returns it running. Throws if the name is in use, which a provider without names has to find out first. */
  create(name: string, labels: Record<string, string>): Promise<Container>;
  /** Undefined proves nothing. */
  lookUp(idOrName: string): Promise<Container | undefined>;
  /** Undefined only if the container is deleted or is being deleted. Throws when in doubt. */
  find(handle: SandboxHandle): Promise<Container | undefined>;
  /** Returns it running, which it may be already. */
  start(handle: SandboxHandle): Promise<Container>;
  /** Ends every process, empties `/dev/shm` and keeps the disk. It may be stopped already. */
  stop(handle: SandboxHandle): Promise<void>;
  /** Someone else may be deleting it too. */
  destroy(handle: SandboxHandle): Promise<void>;
  /** It may lag, and may include others. */
  list(labels: Record<string, string>): AsyncIterable<Container>;
  check(): Promise<string>;
  warnings?(): Promise<string[]>;
  close?(): Promise<void>;
}
