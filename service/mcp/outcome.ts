import { withoutTerminalCodes } from "../../common/terminal-codes.js";
import { writersFirst } from "../api/killed.js";
import { describeIncoming } from "../api/merge-words.js";
import { hasLog, startedProcess } from "../api/states.js";
import { type HandoffClient, hasEnded, type Operation } from "../client/index.js";
import { adviceFor, resolveAdvice } from "./advice.js";
import { blockersOf } from "./blockers.js";
import { ANSWER_CHARACTERS, Excerpt } from "./excerpt.js";
import { newSandboxLine } from "./known-sandboxes.js";
import { letsSubmitterResolve } from "./resolver.js";
import type { Toolbox, ToolResult } from "./toolbox.js";

const LISTED_ITEMS = 20;
const LISTED_CHARACTERS = 200;
/** Enough to see that an edit went where it was meant to. */
const CHANGE_CHARACTERS = 4000;

const NOT_TEXT = "U+FFFD stands for bytes that are not UTF-8. For those, print to a file and read it as base64.";

/** `answerOf`, after noting what the operation tells this client about its files and its sandbox. */
export async function reportOn(tools: Toolbox, client: HandoffClient, operation: Operation): Promise<ToolResult> {
  tools.files.observed(operation);
  const newSandbox = tools.sandboxes.observed(operation) ? await newSandboxLine(client, operation) : undefined;
  const answer = await answerOf(client, operation);
  if (answer.facts.resolvable) tools.offerResolve();
  return { ...answer, facts: { ...answer.facts, newSandbox } };
}

/** How an operation stands, with what it printed. */
export async function answerOf(client: HandoffClient, operation: Operation): Promise<ToolResult> {
  const { id, state, effect, error, execution, handoff, hold, availability } = operation;
  const answer = hasLog(operation) ? await printedBy(client, id) : await changesOf(client, operation);
  const text = ["start", "input"].includes(operation.request.kind) ? withoutTerminalCodes(answer) : answer;
  const blockers = await blockersOf(client, operation);
  const conflict = [operation, ...blockers].find(({ hold, approval }) => hold?.kind === "conflict" && !approval);
  const resolvable = conflict && (await letsSubmitterResolve(client, conflict.workspace)) ? conflict.id : undefined;
  const byLine = handoff?.merge?.notes.filter(({ rule }) => rule === "lines");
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
    process: startedProcess(operation)?.name,
    version: handoff?.version,
    availability: availability?.status,
    salvagedAs: operation.salvagedAs,
    incoming: operation.incoming && describeIncoming(operation.incoming),
    mergedByLine: listed(byLine?.map(({ path }) => path)),
    resolvable,
    killed: listed(killed),
    skipped: listed(execution?.skipped),
    hold: hold
      ? { kind: hold.kind, cause: hold.cause, conflicts: listed(hold.conflicts) ?? [], deadline: hold.deadline }
      : undefined,
    blockedBy: listed(blockers.map(blockerFacts)),
    waiting: (blockers.length === 0 && operation.waiting) || undefined,
    warning: text.includes("\ufffd") ? NOT_TEXT : undefined,
    next: resolvable ? resolveAdvice(operation, resolvable) : adviceFor(operation, blockers),
  };
  const failed = state === "held" || (hasEnded(operation) && state !== "completed");
  return { facts, text, isError: failed || (availability !== null && availability.status !== "available") };
}

async function printedBy({ operations }: HandoffClient, id: string): Promise<string> {
  const excerptOf = (stream: string): Excerpt =>
    new Excerpt(
      ANSWER_CHARACTERS / 2,
      (offset) => `call logs with operation ${id}, stream ${stream} and offset ${offset}`,
    );
  const streams = { stdout: excerptOf("stdout"), stderr: excerptOf("stderr") };
  for await (const { stream, text } of operations.logs(id)) streams[stream].add(text);
  return textOfStreams(streams);
}

export function textOfStreams(streams: Record<string, Excerpt>): string {
  const printed = Object.entries(streams).filter(([, excerpt]) => String(excerpt) !== "");
  return printed.map(([stream, excerpt]) => `${stream}:\n${excerpt}`).join("\n");
}

/** The diff of an edit or a patch, as it was really made. */
async function changesOf({ files }: HandoffClient, { id, request, state }: Operation): Promise<string> {
  if (state !== "completed" || (request.kind !== "edit" && request.kind !== "patch")) return "";
  const rest = `call diff with operation ${id}`;
  // The change is made, so a diff that cannot be had must not make the call look failed.
  const page = await files.diff({ operation: id }, { patch: true, limit: LISTED_ITEMS }).catch(() => undefined);
  const lines = page?.items.map(({ change, path, patch }) => patch ?? `${change} ${path}\n`) ?? [];
  const text = String(new Excerpt(CHANGE_CHARACTERS, () => rest).add(lines.join("")));
  return page && !page.nextCursor ? text : `${text}[for all of its changes, ${rest}]`;
}

function blockerFacts({ id, task, state, summary, hold }: Operation): Record<string, unknown> {
  const held = hold && { hold: hold.kind, cause: hold.cause.message };
  return { operation: id, task, state, request: summary.slice(0, LISTED_CHARACTERS), ...held };
}

function listed<T>(items: T[] = []): T[] | undefined {
  return items.length > 0 ? items.slice(0, LISTED_ITEMS) : undefined;
}
