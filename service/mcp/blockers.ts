import { type HandoffClient, hasEnded, needsPerson, type Operation } from "../client/index.js";
import type { Call } from "./call.js";

const LISTED_BLOCKERS = 5;
/** Most operations have left the queue by then. One that has not may be waiting for a person. */
const FIRST_WAIT_SECONDS = 1;
/** A task has at most one operation in any of these, and it is at the front. */
const FRONT_STATES = ["awaiting_approval", "preparing", "running", "exporting"] as const;

/** The operations that keep this one from starting: held ones, or else the one at the front of its task. */
export async function blockersOf({ operations }: HandoffClient, operation: Operation): Promise<Operation[]> {
  const { id, workspace, task, blockedBy, waiting } = operation;
  if (blockedBy.length > 0) return Promise.all(blockedBy.slice(0, LISTED_BLOCKERS).map((held) => operations.get(held)));
  if (waiting?.code !== "in_line") return [];
  const pages = await Promise.all(
    FRONT_STATES.map((state) => operations.list({ workspace, task, state, limit: 1, brief: true })),
  );
  return pages.flatMap(({ items }) => items.filter((other) => other.id !== id)).slice(0, 1);
}

/** Waits as long as the call can, unless the operation needs a person or is queued behind one that does. */
export async function waitFor(client: HandoffClient, call: Call, id: string, seconds = Infinity): Promise<Operation> {
  const wait = (most: number): Promise<Operation> =>
    client.operations.wait(id, { timeoutSeconds: call.waitSeconds(most), signal: call.signal });
  const soon = await wait(Math.min(seconds, FIRST_WAIT_SECONDS));
  if (hasEnded(soon) || needsPerson(soon) || seconds <= FIRST_WAIT_SECONDS) return soon;
  return (await blockersOf(client, soon)).some(needsPerson) ? soon : wait(seconds - FIRST_WAIT_SECONDS);
}
