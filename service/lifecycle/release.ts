import { type Failure, failureOf, HandoffError, hasCode } from "../../common/errors.js";
import { auditTree } from "../../exporters/audit.js";
import { overLimitFailure } from "../../exporters/directory/scan/over-limit.js";
import { EMPTY_TREE } from "../../exporters/format/tree.js";
import type { SandboxAdapter, SandboxHandle } from "../../sandbox-adapters/adapter.js";
import type { Context } from "../app/context.js";
import { type Lease, leaseLost, type Slot, withLease } from "../ledger/leases.js";
import type { Tx } from "../ledger/ledger.js";
import type { SandboxRow } from "../ledger/tables.js";
import { wakeTask } from "../ledger/task-order.js";
import { saveDrift } from "../operations/salvage.js";
import { connect, viewOf } from "../sandboxes/connection.js";
import { loseProcesses } from "../sandboxes/processes/rows.js";
import { closeSandbox, heldSandboxes, lockSandbox } from "../sandboxes/rows.js";
import { exportDrift, hasDrift } from "../sandboxes/sync/drift.js";
import { Restorer } from "../sandboxes/sync/restore.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";
import { lockWorkspace, settingsOf, workspaceOf } from "../workspaces/rows.js";
import { scopeOf } from "../workspaces/scope.js";
import { storeLastCopy } from "./carried.js";
import { awaitsLastWrites, isWorthWaiting, releaseReason, stopForRelease } from "./last-writes.js";

/**
 * Releases a retired sandbox, destroying it only once the store has all that it holds (P4).
 * Each step is recorded, so any worker can carry on from where another died.
 */
export function releaseSandbox(context: Context, id: string, slot: Slot): Promise<void> {
  return withLease(context, "sandboxes", id, slot.stop, async (sandbox, lease) => {
    const release = new Release(context, sandbox, lease);
    try {
      await release.run();
    } catch (error) {
      if (lease.signal.aborted || hasCode(error, "lease_lost")) throw error;
      context.log.warn({ sandbox: id, error }, "a release has to wait");
      await release.write("sandbox.postpone", async (tx, locked) => {
        const failure = failureOf(error, "release_failed");
        const movesOn = locked.operationId === null && !(await isWorthWaiting(context, tx, locked, failure));
        if (movesOn) await loseProcesses(tx, locked, failure);
        await sandboxTransitions.postponeReleaseIfOpen(tx, locked, { failure, movesOn });
        await wakeTask(tx, locked);
      });
    }
  });
}

class Release {
  /** Names work that is over a limit. The rest is stored, and the sandbox is kept for it. */
  #leftOut: Failure | null = null;

  constructor(
    private readonly context: Context,
    private sandbox: SandboxRow,
    private readonly lease: Lease,
  ) {}

  async write(
    name: string,
    work: (tx: Tx, sandbox: SandboxRow, inWorkspace: boolean) => Promise<unknown>,
  ): Promise<void> {
    this.sandbox = await this.context.ledger.write(name, async (tx) => {
      const workspace = await lockWorkspace(tx, this.sandbox.workspaceId);
      const sandbox = await lockSandbox(tx, this.sandbox.id);
      if (sandbox?.leaseToken !== this.lease.token) throw leaseLost();
      await work(tx, sandbox, workspace !== undefined);
      return sandbox;
    });
  }

  async run(): Promise<void> {
    const { context } = this;
    // An operator who gave the sandbox up does not wait for it to answer.
    await stopForRelease(context, this.sandbox, this.lease.signal).catch((error: unknown) => {
      if (!this.sandbox.discard || this.lease.signal.aborted) throw error;
    });
    await this.write("sandbox.mark", async (tx, sandbox) => {
      const held = (await heldSandboxes(tx.db, [sandbox.id])).size > 0;
      const isFree = !held && !sandbox.operationId && !sandbox.attached && sandbox.open;
      if (!isFree || (await awaitsLastWrites(tx, sandbox)))
        await sandboxTransitions.declineReleaseIfNotFree(tx, sandbox);
      else if (sandbox.phase !== "destroying") await sandboxTransitions.beginReleaseIfUnused(tx, sandbox);
    });
    if (!this.sandbox.leaseToken) return;
    await context.journal.assertCurrent();

    if (this.sandbox.phase === "releasing") {
      try {
        await this.#storeWhatOnlyItHas();
        await storeLastCopy(context, this.sandbox, this.lease.signal);
        if (this.#leftOut) throw new HandoffError(this.#leftOut.code, this.#leftOut.message);
      } catch (error) {
        this.lease.signal.throwIfAborted();
        if (hasCode(error, "sandbox_gone")) return this.#close("gone");
        if (!this.sandbox.discard) throw error;
      }
      await context.journal.flush(this.sandbox.workspaceId);
      await this.write("sandbox.condemn", (tx, sandbox) => sandboxTransitions.destroyIfStored(tx, sandbox));
    }
    const adapter = await context.environments.adapter(this.sandbox.definition);
    const handle = this.sandbox.handle ?? (await findByName(adapter, context.installation, this.sandbox.id));
    if (handle) await adapter.destroy(handle);
    await this.#close("released");
  }

  async #storeWhatOnlyItHas(): Promise<void> {
    const { context, sandbox } = this;
    if (!sandbox.ready) return;
    const storedTree = sandbox.storedTree ?? EMPTY_TREE;
    const { signal } = this.lease;
    const content = context.content(sandbox.tenant);
    const connection = await connect(context, sandbox, signal);
    const view = viewOf(connection);
    const settings = settingsOf(await workspaceOf(context.ledger.db, sandbox));
    const isStored = async (): Promise<boolean> => (await auditTree(content, storedTree, "packs")).size === 0;
    const stored = await isStored();
    const scope = await scopeOf(content.reader, settings, [storedTree]).catch((error: unknown) => {
      // With the store's record of what is tracked lost, keep everything.
      if (hasCode(error, "content_missing")) return { exclude: [], include: [] };
      throw error;
    });
    const scan = () => view.scan({ ...scope, partial: true }, { stored: stored ? storedTree.digest : undefined });
    const first = await scan();
    // The ledger may have given a process up for lost, or never heard of it.
    if (first.alongside) await connection.call("stop", { reason: releaseReason(sandbox), ownsPause: true });
    const { tree, skipped } = first.alongside ? await scan() : first;
    this.#leftOut = overLimitFailure(skipped);
    if (stored && !(await hasDrift(new Restorer(content, connection, sandbox).reader(), sandbox, tree))) return;

    // Exporting from nothing also puts back whatever the store has lost.
    const verified = await exportDrift(context, sandbox, view, {
      base: stored ? storedTree : EMPTY_TREE,
      tree,
      signal,
    });
    if (tree.digest === storedTree.digest && (await isStored())) return;
    await this.write("sandbox.salvage", (tx, locked) => saveDrift(tx, locked, verified));
  }

  async #close(phase: "released" | "gone"): Promise<void> {
    await this.write("sandbox.close", (tx, sandbox, inWorkspace) =>
      inWorkspace
        ? closeSandbox(tx, sandbox, phase)
        : tx.db.deleteFrom("sandboxes").where("id", "=", sandbox.id).execute(),
    );
    await this.context.journal.tryFlush(this.sandbox.workspaceId);
  }
}

/** For a sandbox whose creator died before recording it. One that the list does not show yet is reclaimed later. */
async function findByName(adapter: SandboxAdapter, owner: string, name: string): Promise<SandboxHandle | undefined> {
  for await (const handle of adapter.list(owner)) if (handle.name === name) return handle;
  return undefined;
}
