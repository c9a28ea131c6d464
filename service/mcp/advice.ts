import type { AnyErrorCode } from "../../common/codes.js";
import { type Hold, hasEnded, type Operation } from "../client/index.js";

const NOT_STORED = "Use glob to find it. An excluded or carried file is not stored, so only run reaches it.";
const IN_THE_WAY = "No file was changed. An excluded or carried file is in the way; look at it with run.";

const AFTER_ERROR: Partial<Record<AnyErrorCode, string>> = {
  target_changed:
    "The file changed since you last read or wrote it, so nothing was written. Read it again, then make your change to what it holds now.",
  target_exists: "Nothing was written. Read the file, then write it with overwrite.",
  edit_not_found: "Nothing was changed. Read those lines again, and copy the old text exactly, without line numbers.",
  edit_ambiguous: "Nothing was changed. Add a neighbouring line to the old and the new text, or set all.",
  patch_rejected: "No file was changed. Read the file again and correct the patch, or use edit.",
  head_moved: "Nothing was merged. Call resolve without choices to see the sides as they are now, and choose again.",
  unresolved_conflict: "Nothing was merged. Call resolve without choices to see every conflict, and choose for each.",
  process_exists: "Nothing was started. Use the one that runs, call stop on it first, or choose another name.",
  port_in_use: "Nothing was started. Call ps to see whether it is your own process; otherwise use another port.",
  process_not_found: "Call ps to see your processes, or start to begin one.",
  process_ended: "Call tail for what it last printed, and start to begin it again.",
  source_missing: NOT_STORED,
  path_not_found: NOT_STORED,
  invalid_path: "Paths are relative to the workspace, or begin with /workspace. Only run reaches other files.",
};

export function adviceAfter(code: AnyErrorCode | undefined): string | undefined {
  return code === undefined ? undefined : AFTER_ERROR[code];
}

/** What the agent should do now. `blockers` are the operations that keep this one from starting. */
export function adviceFor(operation: Operation, blockers: Operation[]): string | undefined {
  const { id, error, hold, waiting } = operation;
  // Only a write can be told to replace what is in its way.
  const afterError =
    error?.code === "target_exists" && operation.request.kind === "patch" ? IN_THE_WAY : adviceAfter(error?.code);
  if (afterError) return afterError;
  if (operation.salvagedAs) return salvageAdvice(operation.salvagedAs);
  if (hasEnded(operation)) return operation.salvage ? salvageAdvice({ state: "stored", operation: id }) : undefined;
  if (operation.approval?.stale) {
    return `It can no longer be approved: ${operation.approval.staleReason}. Call cancel, look at what changed, and submit it again if it still applies.`;
  }
  if (hold) return `${holdAdvice(hold)} Then call check; do not run it again.`;
  if (blockers.length > 0) {
    const meanwhile = "Until then read, grep and glob still work, and cancel withdraws this one.";
    return `It has not started. ${blockers.map(blockerAdvice).join(" ")} It then starts by itself: call check, and do not run it again. ${meanwhile}`;
  }
  if (operation.state === "awaiting_approval") {
    return `It needs approval, which you cannot give. Ask a person to decide (handoff show ${id}). Then call check; do not run it again. Your later commands and changes wait behind it, unless you call cancel.`;
  }
  const why = waiting ? `It is waiting, and goes on by itself: ${waiting.message}.` : "It is still going.";
  return `${why} Call check; do not run it again.`;
}

/** For an operation that is in a conflict that the agent may end, or is queued behind one. */
export function resolveAdvice({ id }: Operation, held: string): string {
  const how = `Other work changed paths that it changed or relied on. Call resolve on ${held} to see both sides and choose`;
  return id === held ? `${how}; do not run it again.` : `It is queued behind held ${held}. ${how}. Then call check.`;
}

function holdAdvice({ operation, allowed, deadline }: Hold): string {
  const urgency = deadline ? ` before ${deadline}, when the provider destroys its sandbox` : "";
  if (!allowed.includes("recover")) return `A person must decide (handoff show ${operation}).`;
  return `Call recover on ${operation}. If it stays held, ask a person${urgency} (handoff show ${operation}).`;
}

function blockerAdvice({ id, state, hold }: Operation): string {
  if (hold) return `It is queued behind held ${id}. ${holdAdvice(hold)}`;
  if (state === "awaiting_approval") {
    return `It is queued behind ${id}, which needs approval. Ask a person to decide (handoff show ${id}), or cancel that one.`;
  }
  return `It is queued behind ${id}, because a task runs one operation at a time. Let that one end, or cancel it.`;
}

function salvageAdvice({ state, operation }: NonNullable<Operation["salvagedAs"]>): string {
  if (state === "none") return "There is no salvage: nothing was stored from its sandbox.";
  if (state === "pending") return "What its sandbox holds is still to be stored as salvage. Call check again.";
  return `Its files are kept as salvage, not in the workspace. Call list, read or diff with operation ${operation}.`;
}
