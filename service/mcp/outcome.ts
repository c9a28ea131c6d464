import { writersFirst } from "../api/killed.js";
import { type HandoffClient, hasEnded, needsPerson, type Operation } from "../client/index.js";
import { ANSWER_CHARACTERS, Excerpt } from "./excerpt.js";
import type { ToolResult } from "./toolbox.js";

const LISTED_ITEMS = 20;
const LISTED_CHARACTERS = 200;

const NOT_TEXT = "U+FFFD stands for bytes that are not UTF-8. For those, print to a file and read it as base64.";

/** How an operation stands, with what it printed. */
export async function answerOf(client: HandoffClient, operation: Operation): Promise<ToolResult> {
  const { id, state, effect, error, execution, handoff, hold, availability } = operation;
  const text = operation.request.kind === "exec" ? await printedBy(client, id) : "";
  const killed = writersFirst(execution?.killed).map(({ command, writing = [] }) => ({
    command: command.slice(0, LISTED_CHARACTERS),
    writing: listed(writing),
  }));
  const facts = {
    operation: id,
    state,
    effect,
    error: error ?? undefined,
    exitCode: execution?.exitCode ?? undefined,
    version: handoff?.version,
    availability: availability?.status,
    salvagedAs: operation.salvagedAs,
    killed: listed(killed),
    skipped: listed(execution?.skipped),
    hold: hold
      ? { kind: hold.kind, cause: hold.cause, conflicts: listed(hold.conflicts) ?? [], deadline: hold.deadline }
      : undefined,
    warning: text.includes("\ufffd") ? NOT_TEXT : undefined,
    next: adviceFor(operation),
  };
  const failed = state === "held" || (hasEnded(operation) && state !== "completed");
  return { facts, text, isError: failed || (availability !== null && availability.status !== "available") };
}

async function printedBy({ operations }: HandoffClient, id: string): Promise<string> {
  const streams = { stdout: new Excerpt(ANSWER_CHARACTERS / 2), stderr: new Excerpt(ANSWER_CHARACTERS / 2) };
  for await (const { stream, text } of operations.logs(id)) streams[stream].add(text);
  const printed = Object.entries(streams).filter(([, excerpt]) => String(excerpt) !== "");
  return printed.map(([stream, excerpt]) => `${stream}:\n${excerpt}`).join("\n");
}

function listed<T>(items: T[] = []): T[] | undefined {
  return items.length > 0 ? items.slice(0, LISTED_ITEMS) : undefined;
}

function adviceFor(operation: Operation): string | undefined {
  const { id, error, hold, blockedBy } = operation;
  if (error?.code === "target_changed") {
    return "The file changed since you last read or wrote it, so nothing was written. Read it again, then make your change to what it holds now.";
  }
  if (error?.code === "target_exists") return "Nothing was written. Read the file, then write it with overwrite.";
  if (operation.salvagedAs) return salvageAdvice(operation.salvagedAs);
  if (operation.approval?.stale) {
    return `It can no longer be approved: ${operation.approval.staleReason}. Call cancel, look at what changed, and submit it again if it still applies.`;
  }
  if (hasEnded(operation)) return operation.salvage ? salvageAdvice({ state: "stored", operation: id }) : undefined;
  if (!needsPerson(operation)) return "It is still going. Call check; do not run it again.";
  if (hold?.allowed.includes("recover")) {
    const urgency = hold.deadline ? ` before ${hold.deadline}, when the provider destroys its sandbox` : "";
    return `Call recover. If it stays held, ask a person${urgency}.`;
  }
  if (blockedBy.length > 0) {
    return `It is queued behind held ${blockedBy.join(", ")}. Call recover on that or ask a person, then check.`;
  }
  return `A person must decide (handoff show ${id}). Then call check; do not run it again.`;
}

function salvageAdvice({ state, operation }: NonNullable<Operation["salvagedAs"]>): string {
  if (state === "none") return "There is no salvage: nothing was stored from its sandbox.";
  if (state === "pending") return "What its sandbox holds is still to be stored as salvage. Call check again.";
  return `Its files are kept as salvage, not in the workspace. Call list, read or diff with operation ${operation}.`;
}
