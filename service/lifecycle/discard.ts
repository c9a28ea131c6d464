import { HandoffError } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import type { Context } from "../app/context.js";
import type { Actor } from "../app/service.js";
import type { Db } from "../ledger/database.js";
import type { SandboxRow } from "../ledger/tables.js";
import { recordEndedCheckpoint } from "../operations/salvage.js";
import { closeSandbox, heldSandboxes, lockSandbox, recordSandbox } from "../sandboxes/rows.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";
import { lockWorkspace } from "../workspaces/rows.js";

/** What discarding it would lose, in sentences. Undefined unless its release is stuck on the sandbox itself. */
export async function lossesOf(db: Db, sandbox: SandboxRow): Promise<string[] | undefined> {
  const { open, attached, operationId, waiting, phase, lastUsedAt, carryDueAt } = sandbox;
  // With the store or the ledger back, the release finishes by itself and loses nothing.
  if (!open || attached || operationId || !waiting || /^(store|ledger|disk)_/.test(waiting.code)) return undefined;
  if (phase === "destroying") return ["No work. The provider may keep the sandbox, and go on charging for it."];
  if (waiting.code === "limit_exceeded") return [`What could not be stored: ${waiting.message}`];
  // Those that the release gave up for lost may still have written.
  const writers = await db
    .selectFrom("processes")
    .select("name")
    .where((row) => row.and({ workspaceId: sandbox.workspaceId, sandboxId: sandbox.id }))
    .where((row) => row.or([row("unstored", "=", 1), row("endedAt", ">=", waiting.since).and("state", "=", "lost")]))
    .orderBy("name")
    .execute();
  return [
    `Any file that was changed in it by hand since its last turn, at ${isoTime(lastUsedAt)}.`,
    ...writers.map(({ name }) => `What process ${name} wrote after version ${sandbox.syncedVersion}.`),
    ...(carryDueAt === null ? [] : ["What its carried paths gained since they were last stored."]),
  ];
}

/** Gives up a sandbox whose release is stuck. This is an `abandon`, and is recorded as one (P4). */
export async function discardSandbox(context: Context, actor: Actor, found: SandboxRow): Promise<void> {
  await context.ledger.write("sandbox.discard", async (tx) => {
    const workspace = await lockWorkspace(tx, found.workspaceId);
    const sandbox = await lockSandbox(tx, found.id);
    if (!sandbox?.open) return;
    await assertNotHeld(tx.db, sandbox);
    const losses = await lossesOf(tx.db, sandbox);
    if (!losses) throw notStuck(sandbox);
    if (!workspace) {
      await tx.db.deleteFrom("sandboxes").where("id", "=", sandbox.id).execute();
      return;
    }
    // Only one that answers is worth another attempt, which stores what it can and then destroys it.
    const answers = sandbox.phase !== "destroying" && sandbox.waiting?.code === "limit_exceeded";
    if (!sandbox.discard) {
      const message = `${actor.name} discarded sandbox ${sandbox.id}. Given up: ${losses.join(" ")}`;
      await recordEndedCheckpoint(tx, sandbox, actor.name, {
        state: "abandoned",
        error: { code: "abandoned", message },
      });
    }
    await sandboxTransitions.discardIfReleaseIsStuck(tx, sandbox);
    if (answers) recordSandbox(tx, sandbox);
    // As `gone`, it is still searched for work if it ever comes back.
    else await closeSandbox(tx, sandbox, "gone");
  });
  await context.journal.tryFlush(found.workspaceId);
}

export async function assertNotHeld(db: Db, { id, operationId }: SandboxRow): Promise<void> {
  if ((await heldSandboxes(db, [id])).size === 0) return;
  const message = `sandbox ${id} may have the only copy of ${operationId}; resolve that hold first`;
  throw new HandoffError("sandbox_held", message, { details: { operation: operationId } });
}

function notStuck({ id, waiting }: SandboxRow): HandoffError {
  const message = waiting
    ? `the release of sandbox ${id} finishes by itself once this is mended: ${waiting.message}`
    : `no release of sandbox ${id} has failed; replace it, which first stores all that it holds`;
  return new HandoffError("invalid_state", message);
}
