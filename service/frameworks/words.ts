import { PublicError } from "../../common/errors.js";
import { hasEnded, type Operation } from "../client/index.js";
import type { Turn } from "./turns.js";

const REPEAT = "Making the same call again later gives its result, and does not run it twice.";

/** What a model must know about a turn, beyond its output and exit code. */
export function notesOn({ operation, blockers, repeated }: Turn): string[] {
  const { id } = operation;
  if (!hasEnded(operation))
    return [`${whyOpen(operation, blockers)} Tell the user, and do not try another way. ${REPEAT}`];
  const earlier = `This is the result of ${id}, from your earlier call. Nothing was run again; one more call would run it anew.`;
  return [repeated ? earlier : undefined, whyFailed(operation)].filter((note) => note !== undefined);
}

function whyOpen({ id, state, hold }: Operation, blockers: Operation[]): string {
  if (hold)
    return `${id} is held until a person decides (handoff show ${id}), and may have run: ${hold.cause.message}.`;
  if (state === "awaiting_approval") return `${id} has not run. It needs a person's approval (handoff show ${id}).`;
  const ahead = blockers.map((blocker) => blocker.id).join(", ");
  return `${id} has not run. It is queued behind ${ahead}, which needs a person, and then starts by itself.`;
}

function whyFailed(operation: Operation): string | undefined {
  const { id, state, error, effect } = operation;
  if (state === "completed" || exitCodeOf(operation) !== null) return undefined;
  const ran = { none: "Nothing was changed.", possible: "It may have run.", occurred: "It ran." }[effect];
  return `${id} ${state === "failed" ? "failed" : `is ${state}`}${error ? `: ${error.message} [${error.code}]` : ""}. ${ran}`;
}

/** Zero only if it completed, since a command that exited with 0 may still have files that are not stored. */
export function exitCodeOf({ state, execution }: Operation): number | null {
  if (state === "completed") return execution?.exitCode ?? null;
  return (state === "failed" && execution?.exitCode) || null;
}

/** Throws unless the turn completed. The message is written for a model. */
export function completed(turn: Turn): Operation {
  const { id, state } = turn.operation;
  const error = hasEnded(turn.operation) ? turn.operation.error : null;
  if (state === "completed") return turn.operation;
  const message = notesOn(turn).join(" ") || `${id} failed: ${error?.message}`;
  throw new PublicError(error?.code ?? "invalid_state", message, { details: { operation: id, state } });
}

/** Notes come first, where no framework's truncation takes them. */
export function withNotes(notes: string[], text: string): string {
  return notes.map((note) => `[Handoff: ${note}]\n`).join("") + text;
}
