import { sql } from "kysely";
import type { SandboxAdapter, SandboxHandle } from "../../sandbox-adapters/adapter.js";
import type { Context } from "../app/context.js";
import type { SandboxRow } from "../ledger/tables.js";
import { isExpiring } from "../sandboxes/expiry.js";
import { sandboxesWithProcesses } from "../sandboxes/processes/rows.js";
import { lockSandbox } from "../sandboxes/rows.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";

/**
 * Retires sandboxes that have long been idle, or that their provider will soon destroy.
 * An operation that uses or holds a sandbox keeps it; the release itself stores any drift.
 */
export async function retireIdleSandboxes({ ledger, config, now }: Context): Promise<void> {
  const cutoff = now() - config.limits.idleSeconds * 1000;
  const serving = new Set((await sandboxesWithProcesses(ledger.db).execute()).map(({ sandboxId }) => sandboxId));
  const servingCutoff = Math.min(cutoff, now() - config.limits.processIdleSeconds * 1000);
  const isDue = (sandbox: Pick<SandboxRow, "id" | "handle" | "createdAt" | "lastUsedAt">): boolean =>
    sandbox.lastUsedAt <= (serving.has(sandbox.id) ? servingCutoff : cutoff) || isExpiring(sandbox, now());
  const idle = await ledger.db
    .selectFrom("sandboxes")
    .select(["id", "handle", "createdAt", "lastUsedAt"])
    .where("open", "=", 1)
    .where((row) => row.and({ attached: 0, retire: 0 }))
    .where("operationId", "is", null)
    .where((row) => row.or([row("lastUsedAt", "<=", Math.floor(cutoff)), sql<boolean>`handle like '%"expiresAt"%'`]))
    .execute();
  for (const { id } of idle.filter(isDue)) {
    await ledger.write("sandbox.idle", async (tx) => {
      const sandbox = await lockSandbox(tx, id);
      if (sandbox?.open && !sandbox.operationId && isDue(sandbox)) await sandboxTransitions.retireIfOpen(tx, sandbox);
    });
  }
}

/** Destroys this installation's sandboxes that the ledger has finished with, or has never let any action into. */
export async function reclaimOrphans(context: Context, signal: AbortSignal): Promise<void> {
  const swept = await Promise.allSettled(
    Object.values(context.config.environments).map(async (definition) => {
      const adapter = await context.environments.adapter(definition);
      for await (const handle of adapter.list(context.installation)) {
        signal.throwIfAborted();
        await reclaim(context, adapter, handle);
      }
    }),
  );
  for (const sweep of swept) if (sweep.status === "rejected") throw sweep.reason;
}

async function reclaim(
  { ledger, journal, log }: Context,
  adapter: SandboxAdapter,
  handle: SandboxHandle,
): Promise<void> {
  const known = await ledger.db
    .selectFrom("sandboxes")
    .select("phase")
    .where("id", "=", handle.name)
    .executeTakeFirst();
  if (known?.phase === "gone") {
    if ((await adapter.inspect(handle)) === "missing") return;
    // It is back, perhaps with work in it, so it goes the way of any other release.
    await ledger.write("sandbox.returned", async (tx) => {
      const sandbox = await lockSandbox(tx, handle.name);
      if (sandbox?.phase === "gone") await sandboxTransitions.releaseIfReturned(tx, sandbox);
    });
  } else if (!known || known.phase === "released") {
    // Every start is recorded in the store with its sandbox, so a ledger that is not behind knows each that has work.
    await journal.assertCurrent();
    await adapter.destroy(handle);
    log.info({ sandbox: handle.name }, "reclaimed an orphaned sandbox");
  }
}
