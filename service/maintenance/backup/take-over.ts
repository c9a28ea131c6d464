import type { Failure } from "../../../common/errors.js";
import { SERVICE_IDENTITY } from "../../app/service.js";
import type { Tx } from "../../ledger/ledger.js";
import { UNLEASED } from "../../ledger/tables.js";
import { openHold, resolveHold } from "../../operations/holds/holds.js";
import { operationTransitions } from "../../operations/transitions.js";
import { loseProcesses } from "../../sandboxes/processes/rows.js";
import { processTransitions } from "../../sandboxes/processes/transitions.js";
import { announceSandbox, recordSandbox } from "../../sandboxes/rows.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { rebuildTransitions } from "../rebuild/transitions.js";

const MAY_HAVE_RUN: Failure = {
  code: "restored",
  message: "it was open when the backup was taken, so the original installation may have run it since",
};
const LEFT_BEHIND: Failure = { code: "restored", message: "it stayed with the installation that was backed up" };
/** These are ended only by a person, and need no sandbox. */
const KEPT_HOLDS = ["conflict", "restored"];

export interface TakenOver {
  /** Operations that wait for a person. */
  held: number;
  /** Sandboxes of the original, which this installation never touches. */
  sandboxesLeft: { id: string; environment: string }[];
}

/**
 * Makes a backup's ledger that of a new installation. The original may have gone on, and may be running still, so
 * nothing that was open goes on by itself (P2) and its sandboxes are left alone (P4). Repeating it changes nothing more.
 */
export async function takeOver(tx: Tx, installation: string): Promise<TakenOver> {
  const { db, now } = tx;
  // Under the original's id, its later sandboxes would pass for orphans here, and be destroyed.
  await db.updateTable("meta").set({ value: installation }).where("key", "=", "installation").execute();
  // Followers of the feed may have seen later events of the original.
  await db.updateTable("sequence").set({ event: now }).where("event", "<", now).execute();
  await db.updateTable("packs").set({ suspect: null }).where("suspect", "is not", null).execute();
  const sending = db.updateTable("webhooks").where("leaseToken", "is not", null);
  await sending.set({ ...UNLEASED, dueAt: now }).execute();
  const sandboxesLeft = await leaveSandboxes(tx);
  return { held: await holdOpenOperations(tx), sandboxesLeft };
}

async function leaveSandboxes(tx: Tx): Promise<TakenOver["sandboxesLeft"]> {
  const { db } = tx;
  const left = await db.selectFrom("sandboxes").select(["id", "environment"]).where("open", "=", 1).execute();
  // Those of a deleted workspace must get no record.
  await db.deleteFrom("sandboxes").where("workspaceId", "not in", db.selectFrom("workspaces").select("id")).execute();
  for (const sandbox of await db.selectFrom("sandboxes").selectAll().where("open", "=", 1).execute()) {
    await loseProcesses(tx, sandbox, LEFT_BEHIND);
    await sandboxTransitions.detachIfRestored(tx, sandbox);
    recordSandbox(tx, sandbox);
    announceSandbox(tx, sandbox, "sandbox.detached");
  }
  for (const process of await db.selectFrom("processes").selectAll().where("restartDue", "=", 1).execute()) {
    await processTransitions.clearRestartIfEnded(tx, process);
  }
  return left;
}

async function holdOpenOperations(tx: Tx): Promise<number> {
  const { db, now } = tx;
  let held = 0;
  for (const { id } of await db.selectFrom("operations").select("id").where("open", "=", 1).orderBy("id").execute()) {
    const operation = await db.selectFrom("operations").selectAll().where("id", "=", id).executeTakeFirstOrThrow();
    if (operation.outcome) {
      // Its result is committed, and a worker has only to say so.
      await rebuildTransitions.resumeIfOpen(tx, operation, { position: operation.position, dueAt: now });
      continue;
    }
    held++;
    const holds = db.selectFrom("holds").select(["digest", "kind"]).where("operationId", "=", id);
    const hold = await holds.where("open", "=", 1).executeTakeFirst();
    if (hold && KEPT_HOLDS.includes(hold.kind)) continue;
    if (hold) await resolveHold(tx, operation, { hold: hold.digest, action: "recover", by: SERVICE_IDENTITY });
    await operationTransitions.doubtIfRestored(tx, operation);
    await openHold(tx, operation, "restored", MAY_HAVE_RUN);
  }
  return held;
}
