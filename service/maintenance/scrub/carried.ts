import type { ScrubReport } from "../../api/resources.js";
import type { Context } from "../../app/context.js";
import { isStored } from "../../sandboxes/carry/store.js";
import { sandboxOfTask } from "../../sandboxes/rows.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { discardIfCurrent } from "../../workspaces/carried.js";
import { lockWorkspace } from "../../workspaces/rows.js";

/** Goes by the damage that the scrub has recorded. A task that still has its sandbox gets a new copy from that. */
export async function discardDamagedCopies(context: Context): Promise<ScrubReport["carriedDiscarded"]> {
  const { ledger, journal } = context;
  const discarded: ScrubReport["carriedDiscarded"] = [];
  for (const copy of await ledger.db
    .selectFrom("carried")
    .selectAll()
    .orderBy("workspaceId")
    .orderBy("task")
    .execute()) {
    const { tenant, workspaceId, task } = copy;
    if (await isStored(context.content(tenant), copy)) continue;
    const workspace = await ledger.write("scrub.carried", async (tx) => {
      const locked = await lockWorkspace(tx, workspaceId);
      if (!(await discardIfCurrent(tx, copy))) return undefined;
      const sandbox = await tx.dialect.locked(sandboxOfTask(tx.db, copy)).executeTakeFirst();
      if (sandbox) await sandboxTransitions.scheduleCopyIfOpen(tx, sandbox, { at: tx.now });
      return locked;
    });
    if (workspace) discarded.push({ tenant, workspace: workspace.name, task });
    await journal.tryFlush(workspaceId);
  }
  return discarded;
}
