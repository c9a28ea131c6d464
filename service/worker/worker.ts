import { setMaxListeners } from "node:events";
import pLimit, { type LimitFunction } from "p-limit";
import { within } from "../../common/time.js";
import type { Context } from "../app/context.js";
import type { Slot } from "../ledger/leases.js";
import { releaseSandbox } from "../lifecycle/release.js";
import { advanceOperation } from "../operations/steps/advance.js";
import type { Wakeup } from "../queue/queue.js";
import { Rotation } from "./rotation.js";
import { startUpkeep } from "./upkeep.js";

export interface WorkerOptions {
  concurrency: number;
  /** Whether it also asks providers for orphans, which a short-lived command has no time for. */
  daemon: boolean;
}

/** How long stopping waits for work in a slot. Longer finishes more exports; shorter only makes another worker resume them. */
const DAEMON_GRACE_MS = 8000;
const COMMAND_GRACE_MS = 2000;
/** After that, how long it waits for leases to be handed back. */
const HAND_BACK_MS = 3000;

/** Does whatever the ledger says is due for one wake-up. Harmless when nothing is. */
export function handleWakeup(context: Context, { kind, id }: Wakeup, slot: Slot): Promise<void> {
  return kind === "operation" ? advanceOperation(context, id, slot) : releaseSandbox(context, id, slot);
}

/** Waits for a place, and returns the function that gives it back. */
function takePlace(places: LimitFunction): Promise<() => void> {
  return new Promise((taken) => places(() => new Promise<void>((giveBack) => taken(giveBack))));
}

/** Returns the function that stops it. Stopping leaves actions running, for the next worker to attach to. */
export async function startWorker(context: Context, options: WorkerOptions): Promise<() => Promise<void>> {
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const running = new Set<Promise<void>>();
  const rotation = new Rotation(context);
  // A setup can take minutes, so in a slot it would hold up exports.
  const setups = pLimit(options.concurrency);
  const serve = (wakeup: Wakeup, leaveQueue: () => void): Promise<void> =>
    rotation.serve(wakeup, (chosen, leaveRotation) => {
      let leaveSetup = (): void => {};
      const leave = (): void => {
        leaveRotation();
        leaveQueue();
        leaveSetup();
      };
      const moveToSetup = async (): Promise<void> => {
        leave();
        leaveSetup = await takePlace(setups);
      };
      return handleWakeup(context, chosen, { stop: stopping.signal, leave, moveToSetup }).finally(() => leaveSetup());
    });
  const consumer = await context.queue.consume(
    (wakeup) =>
      new Promise((leave) => {
        const work: Promise<void> = serve(wakeup, leave)
          .catch((error: unknown) => context.log.error({ ...wakeup, error }, "work was interrupted"))
          .finally(() => {
            running.delete(work);
            leave();
          });
        running.add(work);
      }),
    options.concurrency,
  );
  const stopUpkeep = startUpkeep(context, options.daemon, stopping.signal);

  return async () => {
    const upkeepStopped = stopUpkeep();
    await within(options.daemon ? DAEMON_GRACE_MS : COMMAND_GRACE_MS, consumer.stop());
    stopping.abort(new Error("the worker is stopping"));
    await within(HAND_BACK_MS, Promise.all([...running, upkeepStopped]));
  };
}
