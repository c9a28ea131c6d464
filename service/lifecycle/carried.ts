import { eachAhead } from "../../common/concurrency.js";
import { HandoffError, hasCode } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import { labelled } from "../../exporters/format/digest.js";
import type { CarriedCopy } from "../api/carried.js";
import type { Context } from "../app/context.js";
import type { Service } from "../app/service.js";
import type { Tx } from "../ledger/ledger.js";
import { pageOf } from "../ledger/paging.js";
import type { CarriedRow, SandboxRow } from "../ledger/tables.js";
import type { TaskOf } from "../ledger/task-order.js";
import { latestSandbox, storeCopy } from "../sandboxes/carry/store.js";
import { processesIn } from "../sandboxes/processes/rows.js";
import { lockSandbox, recordSandbox } from "../sandboxes/rows.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";
import { digestOfCopy, findCopy, recordCopy } from "../workspaces/carried.js";
import { findWorkspace, lockWorkspace } from "../workspaces/rows.js";

const STORES_AT_ONCE = 2;
const DUE_AT_ONCE = 16;
/** How long other workers leave a copy to the one that took it, and so how soon a failed one is tried again. */
const RETRY_MS = 5 * 60_000;
const RELEASE_ATTEMPTS = 3;
/** After this long a fork starts from the older copy, so that its request does not outlast a proxy's patience. */
const FORK_PATIENCE_MS = 30_000;

function withUnstoredPaths({ ledger }: Context) {
  return ledger.db
    .selectFrom("sandboxes")
    .selectAll()
    .where((row) => row.and({ open: 1, phase: "live" }))
    .where("operationId", "is", null)
    .where("carryDueAt", "is not", null);
}

/** Stores the carried paths of sandboxes that have had a turn since their last copy, and are now idle. */
export async function storeIdleCopies(context: Context, signal: AbortSignal): Promise<void> {
  const { ledger, config, log } = context;
  const due = await withUnstoredPaths(context)
    .where("retire", "=", 0)
    .where("carryDueAt", "<=", context.now())
    .where("lastUsedAt", "<=", Math.floor(context.now() - config.limits.carryIdleSeconds * 1000))
    .orderBy("lastUsedAt")
    .limit(DUE_AT_ONCE)
    .execute();
  // A turn that starts meanwhile makes it due afresh, and then these writes change nothing.
  const moveIfUnchanged = (name: string, { id, carryDueAt }: SandboxRow, to: number | null) =>
    ledger.write(name, async (tx) => {
      const sandbox = await lockSandbox(tx, id);
      if (!sandbox?.open || sandbox.carryDueAt !== carryDueAt) return undefined;
      await sandboxTransitions.scheduleCopyIfOpen(tx, sandbox, { at: to });
      return sandbox;
    });
  await eachAhead(due, STORES_AT_ONCE, async (seen) => {
    const sandbox = !signal.aborted && (await moveIfUnchanged("carried.claim", seen, context.now() + RETRY_MS));
    if (!sandbox) return;
    try {
      // A process can go on changing them with no turn, so its sandbox stays due.
      const isStill = (await processesIn(ledger.db, sandbox)).length === 0;
      await storeCopy(context, sandbox, { signal });
      if (isStill) await moveIfUnchanged("carried.done", sandbox, null);
    } catch (error) {
      if (signal.aborted) await moveIfUnchanged("carried.return", sandbox, context.now());
      else if (!hasCode(error, "claimed")) log.warn({ sandbox: sandbox.id, error }, "carried paths were not stored");
    }
  });
}

/** A copy is a convenience, so failing to store it keeps no sandbox from being released. */
export async function storeLastCopy(context: Context, sandbox: SandboxRow, signal: AbortSignal): Promise<void> {
  for (let attempt = 1; attempt <= RELEASE_ATTEMPTS; attempt++) {
    try {
      return await storeCopy(context, sandbox, { signal, last: true });
    } catch (error) {
      if (signal.aborted || hasCode(error, "sandbox_gone")) throw error;
      context.log.warn({ sandbox: sandbox.id, error }, "carried paths were not stored");
    }
  }
}

/** Lets a fork that follows an install at once start with what was installed. */
export async function storeBeforeFork(context: Context, workspaceId: string): Promise<void> {
  const signal = AbortSignal.timeout(FORK_PATIENCE_MS);
  const idle = await withUnstoredPaths(context).where("workspaceId", "=", workspaceId).execute();
  await eachAhead(idle, STORES_AT_ONCE, (sandbox) =>
    storeCopy(context, sandbox, { signal }).catch((error: unknown) => {
      context.log.warn({ sandbox: sandbox.id, error }, "carried paths were not stored before a fork");
    }),
  );
}

/** Discards a task's copy, and keeps `sandbox` from making another. The workspace must be locked. */
export async function discardCopy(tx: Tx, task: TaskOf, sandbox: SandboxRow | undefined): Promise<void> {
  if (await findCopy(tx.db, task)) await recordCopy(tx, task, null);
  if (!sandbox?.open || sandbox.attached) return;
  await sandboxTransitions.discardCopyIfOpen(tx, sandbox);
  recordSandbox(tx, sandbox);
}

export function carriedOf(context: Context): Service["carried"] {
  const { ledger, journal } = context;
  return {
    async list({ tenant }, name, paging) {
      const { id } = await findWorkspace(ledger.db, tenant, name);
      const copies = ledger.db.selectFrom("carried").selectAll().where("workspaceId", "=", id);
      const after = copies.where("task", ">", paging.cursor ?? "").orderBy("task");
      const page = await pageOf(after, paging, (row) => row.task);
      return { ...page, items: page.items.map((copy) => viewCopy(name, copy)) };
    },

    async discard({ tenant }, name, task) {
      const { id: workspaceId } = await findWorkspace(ledger.db, tenant, name);
      const discarded = await ledger.write("carried.discard", async (tx) => {
        await lockWorkspace(tx, workspaceId);
        const copy = await findCopy(tx.db, { workspaceId, task });
        const latest = await lockSandbox(tx, (await latestSandbox(tx.db, { workspaceId, task }))?.id ?? null);
        const sandbox = latest?.open ? latest : undefined;
        if (!copy && !sandbox) {
          throw new HandoffError("carried_not_found", `task ${task} of workspace ${name} has no carried copy`);
        }
        await discardCopy(tx, { workspaceId, task }, sandbox);
        return { copy: copy ? viewCopy(name, copy) : null, sandbox: sandbox?.id ?? null };
      });
      await journal.tryFlush(workspaceId);
      return discarded;
    },
  };
}

function viewCopy(workspace: string, copy: CarriedRow): CarriedCopy {
  const { task, tree, homeTree, environment, storedAt } = copy;
  return {
    workspace,
    task,
    digest: labelled(digestOfCopy(copy)),
    files: tree.count + homeTree.count,
    bytes: tree.size + homeTree.size,
    environment,
    storedAt: isoTime(storedAt),
  };
}
