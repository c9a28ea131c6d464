import { setTimeout as sleep } from "node:timers/promises";
import { InvalidArgumentError, type Option } from "commander";
import { messageOf } from "../../common/errors.js";
import type { Operation } from "../api/operation.js";
import type { OperationInput } from "../api/requests.js";
import { hasLog, isSettled } from "../api/states.js";
import type { HandoffClient } from "../client/client.js";
import { option } from "./define.js";
import { printableLog } from "./log.js";
import type { Session } from "./session.js";
import { EXIT, exitStatusOf } from "./status.js";
import { note, textOf, writeIfRead } from "./terminal.js";
import { outcomeLines } from "./views/operation.js";

export interface SubmitFlags {
  task?: string;
  requireApproval?: boolean;
  idempotencyKey?: string;
}

/** It travels in a header, so a bad one would fail as a broken connection before the service could refuse it. */
function headerValue(text: string): string {
  if (!/^[ -~]{1,255}$/.test(text)) throw new InvalidArgumentError("It must be 1 to 255 printable ASCII characters.");
  return text;
}

export const submitOptions = (): Option[] => [
  option("--task <name>", "the line of work; tasks run in parallel (default: main)"),
  option("--require-approval", "wait for someone else to approve it first"),
  option("--idempotency-key <key>", "repeating the command with this key gives the same operation", headerValue),
];

export const environmentOption = (): Option => option("--environment <name>", "instead of the workspace's own");

const NO_ISOLATION =
  "Note: isolation: none. The command ran as a plain process, with access to everything its user has. " +
  "On Linux, install bubblewrap to confine it.";
/** How often a silent wait looks for a reason to give. */
const EXPLAIN_EVERY_MS = 3000;
/** Too short leaves a person to ask again where the files are; too long hangs on a sandbox that does not answer. */
const SALVAGE_WAIT_SECONDS = 30;
const SALVAGE_POLL_MS = 200;

export async function submit(
  session: Session,
  workspace: string,
  request: OperationInput,
  { task, requireApproval, idempotencyKey }: SubmitFlags,
): Promise<Operation> {
  const { operations } = await session.client();
  return session.creating(workspace, () =>
    operations.submit(workspace, { ...request, task, requireApproval }, { idempotencyKey }),
  );
}

/** Submits, follows to the end, and reports. The first Ctrl-C cancels. */
export async function carryOut(session: Session, request: OperationInput, flags: SubmitFlags): Promise<number> {
  const { workspace } = session;
  const client = await session.workingClient();
  const submitting = submit(session, workspace, request, flags);
  session.intercept(["SIGINT"], () => {
    note("Cancelling. Press Ctrl-C again to leave without waiting.");
    submitting
      .then(({ id }) => client.operations.cancel(id))
      .catch((error) => note(`It was not cancelled: ${messageOf(error)}`));
  });
  return follow(session, client, await submitting);
}

/** Waits for an operation that this command started, passing an action's log through, and reports. */
export async function follow(session: Session, client: HandoffClient, started: Operation): Promise<number> {
  const { id } = started;
  if (!hasLog(started)) return conclude(session, await settle(client, started));
  if (!isSettled(started)) note(`Submitted ${id}`);
  let lineIsOpen = false;
  await explaining(client, id, async () => {
    const stdout = session.json ? process.stderr : process.stdout;
    for await (const { to, content } of printableLog(client.operations.logBytes(id, { follow: true }), stdout)) {
      await writeIfRead(to, content);
      lineIsOpen = content.lastIndexOf("\n") < content.length - 1;
    }
  });
  const operation = await settle(client, started);
  if (lineIsOpen) note("");
  if (operation.execution?.isolation === "none") note(NO_ISOLATION);
  // Stdout carries the action's own output and nothing else, so that it can be piped.
  if (session.json) return conclude(session, operation);
  await writeIfRead(process.stderr, textOf(outcomeLines(operation)));
  return exitStatusOf(operation);
}

export async function settle(client: HandoffClient, operation: Operation): Promise<Operation> {
  return isSettled(operation)
    ? operation
    : explaining(client, operation.id, () => client.operations.wait(operation.id));
}

/** Gives the sandbox of an operation that was given up a short time to be stored, so as to say where its files are. */
export async function withSalvage(
  session: Session,
  operation: Operation,
  seconds = SALVAGE_WAIT_SECONDS,
): Promise<Operation> {
  const deadline = Date.now() + Math.min(seconds, SALVAGE_WAIT_SECONDS) * 1000;
  let latest = operation;
  while (latest.salvagedAs?.state === "pending" && Date.now() < deadline) {
    const { operations } = await session.workingClient();
    await sleep(SALVAGE_POLL_MS);
    latest = await operations.get(operation.id);
  }
  return latest;
}

/** Prints how an operation stands. `goal` is a state besides `completed` that the command set out to reach. */
export async function conclude(session: Session, operation: Operation, goal?: Operation["state"]): Promise<number> {
  await session.print(operation, () => outcomeLines(operation));
  if (session.json) note(...outcomeLines(operation));
  return operation.state === goal ? EXIT.done : exitStatusOf(operation);
}

/** While `work` waits, says what the operation is waiting out, if anything. */
export async function explaining<T>(client: HandoffClient, id: string, work: () => Promise<T>): Promise<T> {
  let told: string | undefined;
  const timer = setInterval(async () => {
    const operation = await client.operations.get(id).catch(() => undefined);
    const queued = operation?.state === "queued" ? "for its turn and a free worker" : undefined;
    const reason = operation?.waiting ? `${operation.waiting.message} [${operation.waiting.code}]` : queued;
    if (reason && reason !== told) note(`Waiting: ${reason}`);
    told = reason;
  }, EXPLAIN_EVERY_MS);
  try {
    return await work();
  } finally {
    clearInterval(timer);
  }
}
