import {
  existsSync,
  mkdirSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { type Failure, failureOf, HandoffError, hasCode } from "../../common/errors.js";
import { removeTree } from "../../exporters/directory/remove.js";
import type { RunnerConfig } from "./config.js";
import { bubblewrapProblem } from "./isolation/bubblewrap.js";
import { isInside } from "./isolation/mounts.js";
import { initSandbox, removeSandbox, stopSandbox } from "./lifecycle.js";
import { Lock, namesIn, removeIfEmpty } from "./state/lock.js";
import { Records } from "./state/records.js";
import { ensureVolatile, volatileFolder } from "./state/volatile.js";

// Keeps many sandboxes on one machine, under one root:
//   sandboxes/NAME/owner       a link whose text is the installation; attached sandboxes have none
//   sandboxes/NAME/attached    present if the workspace is a caller's
//   sandboxes/NAME/state       the runner's state
//   sandboxes/NAME/workspace   the workspace, or a link to the slot or the caller's folder that is
//   slots/SLOT                 a workspace whose path outlives its sandbox
//   slots/SLOT.holder          a link whose text is the sandbox that has the slot

export interface HostCalls {
  /** With `slot`, the workspace gets that slot's path if no other sandbox's files are there. */
  create: { request: { name: string; owner: string; slot?: string }; reply: { workspace: string } };
  /** `roots` is null if any folder may be attached. */
  attach: {
    request: { name: string; folder: string; create: boolean; roots: string[] | null };
    reply: { workspace: string };
  };
  inspect: { request: { name: string }; reply: { presence: "running" | "stopped" | "missing" } };
  start: { request: { name: string }; reply: Record<string, never> };
  stop: { request: { name: string }; reply: Record<string, never> };
  /** Never touches a caller's folder. With `attached`, refuses any other kind of sandbox. */
  remove: { request: { name: string; attached: boolean }; reply: Record<string, never> };
  list: { request: { owner: string }; reply: { sandboxes: { name: string; workspace: string }[] } };
  probe: { request: { bubblewrap: boolean; network: boolean }; reply: { node: string; problem?: string } };
}

export type HostRequest = {
  [K in keyof HostCalls]: HostCalls[K]["request"] & { call: K; root: string };
}[keyof HostCalls];
export type HostReply = HostCalls[keyof HostCalls]["reply"] | { error: Failure };

export function stateFolder(root: string, name: string): string {
  if (!/^[\w-][\w.-]{0,199}$/.test(name))
    throw new HandoffError("invalid_name", `${JSON.stringify(name)} cannot name a sandbox`);
  return join(root, "sandboxes", name, "state");
}

export async function manageHost(request: HostRequest): Promise<HostReply> {
  const host = new Host(request.root);
  try {
    switch (request.call) {
      case "create":
        return { workspace: await host.create(request) };
      case "attach":
        return { workspace: host.attach(request) };
      case "inspect":
        return { presence: host.inspect(request.name) };
      case "start":
        host.start(request.name);
        return {};
      case "stop":
        await host.stop(request.name);
        return {};
      case "remove":
        await host.remove(request);
        return {};
      case "list":
        return { sandboxes: host.list(request.owner) };
      case "probe":
        return { node: process.version, problem: request.bubblewrap ? bubblewrapProblem(request.network) : undefined };
    }
  } catch (error) {
    return { error: failureOf(error, "host_failed") };
  }
}

function linkText(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch (error) {
    if (hasCode(error, "ENOENT", "EINVAL", "ENOTDIR")) return undefined;
    throw error;
  }
}

/** Unlike `existsSync`, it throws when it cannot tell, so that a fault never passes for a loss. */
function isFolder(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;
}

/** Resolves links as far as the path exists. */
function resolved(path: string): string {
  try {
    return realpathSync.native(path);
  } catch (error) {
    if (!hasCode(error, "ENOENT") || linkText(path) !== undefined) throw error;
    return join(resolved(dirname(path)), basename(path));
  }
}

class Host {
  readonly #root: string;
  readonly #slots: string;

  constructor(root: string) {
    this.#root = root;
    this.#slots = join(root, "slots");
  }

  create({ name, owner, slot }: HostCalls["create"]["request"]): Promise<string> {
    const folder = this.#folderOf(name);
    return this.#exclusively(async () => {
      const link = join(folder, "workspace");
      if (this.#isAttached(name)) throw new HandoffError("attach_forbidden", `${name} is an attached sandbox`);
      mkdirSync(folder, { recursive: true, mode: 0o700 });
      if (linkText(join(folder, "owner")) === undefined) symlinkSync(owner, join(folder, "owner"));
      // The state is made last, so a sandbox that has it is complete, and is adopted as it is.
      if (isFolder(stateFolder(this.#root, name))) {
        this.start(name);
        return this.#configOf(name).workspace;
      }
      if (slot !== undefined && !existsSync(link)) {
        rmSync(link, { force: true });
        if (await this.#takeSlot(slot, name)) symlinkSync(join("..", "..", "slots", slot), link);
      }
      const config = this.#configOf(name);
      initSandbox(config);
      return config.workspace;
    });
  }

  attach({ name, folder, create, roots }: HostCalls["attach"]["request"]): string {
    const refuse = (why: string): never => {
      throw new HandoffError("attach_forbidden", `${JSON.stringify(folder)} cannot be attached: ${why}`);
    };
    const outside = "it is not within a folder that the environment's attach setting allows this tenant";
    if (!folder.startsWith("/")) refuse("it is not an absolute path");
    let workspace = "";
    try {
      workspace = resolved(folder);
    } catch {
      // The same answer as for any other forbidden path, so that trying paths reveals nothing.
      refuse(roots ? outside : "it is not a folder that can be reached");
    }
    if (roots && !roots.some((root) => isInside(workspace, resolved(root)))) refuse(outside);
    const own = resolved(this.#root);
    if (isInside(workspace, own) || isInside(own, workspace)) refuse("it overlaps Handoff's own folder");
    if ((existsSync(workspace) || !create) && !isFolder(workspace)) refuse("it is not a folder");
    const sandbox = this.#folderOf(name);
    if (
      existsSync(join(sandbox, "workspace")) &&
      (!this.#isAttached(name) || this.#configOf(name).workspace !== workspace)
    ) {
      refuse(`${name} is already another sandbox's name`);
    }
    mkdirSync(sandbox, { recursive: true, mode: 0o700 });
    writeFileSync(join(sandbox, "attached"), "");
    if (linkText(join(sandbox, "workspace")) === undefined) symlinkSync(workspace, join(sandbox, "workspace"));
    initSandbox(this.#configOf(name));
    return workspace;
  }

  inspect(name: string): HostCalls["inspect"]["reply"]["presence"] {
    const config = this.#configOf(name);
    if (!isFolder(join(config.state, "records")) || !isFolder(config.workspace)) return "missing";
    return new Records(config).has("stopped") ? "stopped" : "running";
  }

  start(name: string): void {
    if (this.inspect(name) === "missing") throw new HandoffError("sandbox_missing", `sandbox ${name} does not exist`);
    new Records(this.#configOf(name)).remove("stopped");
  }

  stop(name: string): Promise<void> {
    return stopSandbox(this.#configOf(name), { refuseCalls: true });
  }

  async remove({ name, attached }: HostCalls["remove"]["request"]): Promise<void> {
    const folder = this.#folderOf(name);
    if (existsSync(folder) && this.#isAttached(name) !== attached) {
      const why = attached ? "was not attached, so it cannot be detached" : "is attached: it can only be detached";
      throw new HandoffError("attach_forbidden", `sandbox ${name} ${why}`);
    }
    await this.stop(name);
    // The files move home first, so that they are deleted under a path that no later sandbox can be given.
    if (!attached) await this.#exclusively(() => this.#vacateSlot(name));
    await removeSandbox(this.#configOf(name));
    await removeTree(folder);
  }

  list(owner: string): HostCalls["list"]["reply"]["sandboxes"] {
    const sandboxes = join(this.#root, "sandboxes");
    return namesIn(sandboxes)
      .filter((name) => linkText(join(sandboxes, name, "owner")) === owner)
      .map((name) => ({ name, workspace: this.#configOf(name).workspace }));
  }

  /** Covers making sandboxes and handing slots over. The lock is in memory, so that a full disk can be cleared. */
  async #exclusively<T>(work: () => Promise<T>): Promise<T> {
    const place = { state: this.#slots };
    try {
      return await new Lock(() => ensureVolatile(place)).hold(work);
    } finally {
      removeIfEmpty(volatileFolder(place));
    }
  }

  #folderOf(name: string): string {
    return dirname(stateFolder(this.#root, name));
  }

  #isAttached(name: string): boolean {
    return existsSync(join(this.#folderOf(name), "attached"));
  }

  #configOf(name: string): RunnerConfig {
    const folder = this.#folderOf(name);
    const own = join(folder, "workspace");
    const link = linkText(own);
    const workspace = link === undefined ? own : resolve(folder, link);
    return { workspace, state: stateFolder(this.#root, name), attached: this.#isAttached(name) };
  }

  /** A slot is free only if its folder is gone, so that no sandbox's files are ever taken over. */
  async #takeSlot(slot: string, name: string): Promise<boolean> {
    const path = join(this.#slots, slot);
    if (!/^[0-9a-f]{1,128}$/.test(slot) || existsSync(path)) return false;
    const holder = linkText(`${path}.holder`);
    if (holder !== undefined && holder !== name) {
      // It lost its workspace. It must not come back to life on its successor's.
      await this.stop(holder);
      await this.#vacateSlot(holder);
    }
    rmSync(`${path}.holder`, { force: true });
    mkdirSync(this.#slots, { recursive: true, mode: 0o700 });
    symlinkSync(name, `${path}.holder`);
    return true;
  }

  async #vacateSlot(name: string): Promise<void> {
    const folder = this.#folderOf(name);
    const { workspace } = this.#configOf(name);
    if (dirname(workspace) !== this.#slots) return;
    if (linkText(`${workspace}.holder`) === name) {
      await moveAside(workspace, join(folder, "discarded"));
      rmSync(`${workspace}.holder`);
    }
    rmSync(join(folder, "workspace"));
  }
}

async function moveAside(from: string, to: string): Promise<void> {
  try {
    renameSync(from, to);
  } catch {
    // It is absent, read-only or on another disk.
    await removeTree(from);
  }
}
