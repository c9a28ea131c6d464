import type { Frame } from "../../exporters/format/frame.js";
import {
  type AttachSpec,
  type SandboxAdapter,
  type SandboxHandle,
  type SandboxPresence,
  SandboxRefused,
  type SandboxSpec,
} from "../adapter.js";
import { ConnectionPool } from "./connection-pool.js";

/** The rules of `SandboxAdapter` that hold whatever a sandbox is made of. */
export abstract class BaseAdapter implements SandboxAdapter {
  abstract readonly isolation: string;
  abstract readonly missingSpacingMs: number;
  protected readonly connections = new ConnectionPool();

  abstract create(name: string, spec: SandboxSpec): Promise<SandboxHandle>;
  abstract attach(name: string, spec: AttachSpec): Promise<SandboxHandle>;
  abstract detach(sandbox: SandboxHandle): Promise<void>;
  abstract start(sandbox: SandboxHandle): Promise<void>;
  abstract stop(sandbox: SandboxHandle): Promise<void>;
  abstract list(owner: string): AsyncIterable<SandboxHandle>;
  abstract call(sandbox: SandboxHandle, request: Frame, signal: AbortSignal): Promise<Frame>;
  abstract check(): Promise<string>;

  /** Throws when in doubt. */
  protected abstract presenceOf(sandbox: SandboxHandle): Promise<SandboxPresence>;
  /** Never gets an attached sandbox. */
  protected abstract destroyCreated(sandbox: SandboxHandle): Promise<void>;

  inspect(sandbox: SandboxHandle): Promise<SandboxPresence> {
    return this.presenceOf(sandbox).catch(() => "unreachable");
  }

  async destroy(sandbox: SandboxHandle): Promise<void> {
    assertCreated(sandbox);
    await this.destroyCreated(sandbox);
  }

  close(): Promise<void> {
    return this.connections.close();
  }
}

export function assertCreated({ name, data }: SandboxHandle): void {
  if (data?.attached) throw forbidden(`sandbox ${name} is attached: it can only be detached`);
}

export function forbidden(message: string): SandboxRefused {
  return new SandboxRefused("attach_forbidden", message);
}
