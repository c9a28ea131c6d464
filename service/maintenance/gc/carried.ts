import type { Context } from "../../app/context.js";
import { copiesOf, discardIfCurrent } from "../../workspaces/carried.js";
import { lockWorkspace } from "../../workspaces/rows.js";

const DAY_MS = 86_400_000;

/** Under `keepDays`, a task's copy goes once the task has had no sandbox for that long. */
export async function discardUnusedCopies({ ledger }: Context): Promise<void> {
  const carrying = ledger.db.selectFrom("workspaces").select(["id", "settings"]);
  const workspaces = await carrying.where("id", "in", ledger.db.selectFrom("carried").select("workspaceId")).execute();
  for (const { id } of workspaces.filter(({ settings }) => settings.retention?.keepDays)) {
    await ledger.write("gc.carried", async (tx) => {
      const workspace = await lockWorkspace(tx, id);
      const keepDays = workspace?.settings.retention?.keepDays;
      if (!workspace || !keepDays) return;
      const since = Math.floor(tx.now - keepDays * DAY_MS);
      const recent = await tx.db
        .selectFrom("sandboxes")
        .select("task")
        .distinct()
        .where("workspaceId", "=", id)
        .where((row) => row.or([row("open", "=", 1), row("lastUsedAt", ">=", since)]))
        .execute();
      const active = new Set(recent.map(({ task }) => task));
      for (const copy of await copiesOf(tx.db, id)) {
        if (Math.max(copy.storedAt, workspace.createdAt) < since && !active.has(copy.task))
          await discardIfCurrent(tx, copy);
      }
    });
  }
}
