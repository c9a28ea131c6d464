import { type Failure, failureOf, hasCode } from "../../../common/errors.js";
import { SERVICE_IDENTITY } from "../../app/service.js";
import type { OperationRow, SandboxRow } from "../../ledger/tables.js";
import type { SandboxView } from "../../sandboxes/connection.js";
import { filled } from "../filled.js";
import type { LeasedOperation } from "../leased.js";
import { appendLogs, logOffsets, previewOf } from "../logs.js";
import { handOff } from "../steps/hand-off.js";
import { endUnstarted, NO_TRACE, recordSeal, unsealedKind, watchingOf } from "../steps/supervise.js";
import { operationTransitions } from "../transitions.js";
import type { Resolving } from "./holds.js";
import { allowedFor, FIRST_RECOVERY_MS, type HoldKind, openHold, resolveHold } from "./holds.js";

/** The longest pause between background recoveries. Shorter heals sooner, and asks more of whatever is down. */
const LONGEST_DELAY_MS = 15_000;
const STILL_RUNNING: Failure = {
  code: "still_running",
  message: "the action is still running; it is stored when it ends",
};

interface Diagnosis {
  kind: HoldKind;
  cause: Failure;
}

/** The hold that a failed export calls for. */
export function diagnoseExport(error: unknown): Diagnosis {
  const kind = hasCode(error, "sandbox_gone", "artifact_lost", "content_missing") ? "artifact_lost" : "export_failed";
  return { kind, cause: failureOf(error, "export_failed") };
}

/** Looks for a held operation's bytes. It is given a view of the sandbox, and with that nothing can be launched. */
export async function recover(
  leased: LeasedOperation,
  sandbox: SandboxRow,
  openView: () => Promise<SandboxView>,
): Promise<void> {
  const { context, operation } = leased;
  const digest = filled(operation.holdDigest, "hold");
  const hold = await context.ledger.db
    .selectFrom("holds")
    .select("kind")
    .where("digest", "=", digest)
    .executeTakeFirstOrThrow();
  if (!allowedFor(hold.kind).includes("recover")) {
    return leased.write("hold.leave", (tx, locked) => operationTransitions.stopRecoveringIfHeld(tx, locked));
  }
  const resolving: Resolving = { hold: digest, action: "recover", by: operation.recovery?.by ?? SERVICE_IDENTITY };
  let found: Diagnosis | undefined;
  try {
    found = await findResult(leased, sandbox, await openView(), resolving);
  } catch (error) {
    if (leased.signal.aborted || hasCode(error, "lease_lost")) throw error;
    const ran = leased.operation.effect !== "possible";
    found = ran ? diagnoseExport(error) : { kind: "outcome_unknown", cause: failureOf(error, "recovery_failed") };
    // A store or a sandbox that is merely down does not show that the lost bytes are back.
    if (hold.kind === "artifact_lost") found.kind = hold.kind;
  }
  if (found) await conclude(leased, hold.kind, found, resolving, operation.recovery);
}

async function findResult(
  leased: LeasedOperation,
  sandbox: SandboxRow,
  view: SandboxView,
  resolving: Resolving,
): Promise<Diagnosis | undefined> {
  const { context, operation } = leased;
  let preview: Buffer | undefined;
  if (!operation.seal) {
    const offsets = await logOffsets(context.ledger.db, operation.id);
    const answer = await view.withdraw(watchingOf(operation, offsets));
    const { status } = answer.reply;
    const ran = operation.effect === "occurred";
    if (status.state === "withdrawn" && !ran) {
      return leased.write("hold.unstarted", async (tx, locked) => {
        await resolveHold(tx, locked, resolving);
        await endUnstarted(tx, locked);
        return undefined;
      });
    }
    await leased.write("hold.learned", async (tx, locked) => {
      await appendLogs(tx, locked.id, offsets, answer);
      if (status.state === "sealed") await recordSeal(tx, locked, status.seal, sandbox);
      if (status.state === "unsealed") await operationTransitions.noteEffectIfStarted(tx, locked);
    });
    if (status.state === "running") return { kind: "outcome_unknown", cause: STILL_RUNNING };
    if (status.state === "unsealed") return { kind: unsealedKind(status.problem), cause: status.problem };
    if (status.state !== "sealed") return { kind: ran ? "artifact_lost" : "outcome_unknown", cause: NO_TRACE };
    preview = previewOf(answer);
  }
  await handOff(leased, view, { preview, resolving });
  return undefined;
}

/** A recovery that finds nothing resolves nothing, unless it shows that the hold is of the wrong kind. */
function conclude(
  leased: LeasedOperation,
  kind: string,
  found: Diagnosis,
  resolving: Resolving,
  asked: OperationRow["recovery"],
): Promise<void> {
  return leased.write("hold.recovered", async (tx, locked) => {
    // The commit went through and only its reply was lost. Parking now would leave nobody to finish it.
    if (locked.outcome) return;
    if (found.kind !== kind) {
      await resolveHold(tx, locked, resolving);
      return openHold(tx, locked, found.kind, found.cause);
    }
    const lastLook = { ...found.cause, at: tx.now };
    await tx.db.updateTable("holds").set({ lastLook }).where("digest", "=", resolving.hold).execute();
    tx.topics.add(locked.workspaceId);
    if (locked.recovery && locked.recovery.id !== asked?.id) {
      // Someone asked while this recovery was under way, perhaps having just repaired something.
      tx.wake({ kind: "operation", id: locked.id });
      return operationTransitions.recoverAgainNowIfHeld(tx, locked);
    }
    const again = kind === "export_failed" || found.cause === STILL_RUNNING;
    if (!again) return operationTransitions.stopRecoveringIfHeld(tx, locked);
    const delay = { soonestMs: FIRST_RECOVERY_MS, longestMs: LONGEST_DELAY_MS };
    return operationTransitions.recoverAgainLaterIfHeld(tx, locked, { cause: found.cause, ...delay });
  });
}
