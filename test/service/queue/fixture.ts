import { randomUUID } from "node:crypto";
import { onTestFinished, vi } from "vitest";
import { silentLog } from "../../../service/app/log.js";
import { openQueue } from "../../../service/queue/open.js";
import type { Wakeup } from "../../../service/queue/queue.js";

export const wakeup = (id: string): Wakeup => ({ kind: "operation", id });

export const until = (condition: () => unknown) => vi.waitUntil(condition, { timeout: 90_000, interval: 10 });

export async function queueAt(url: string | undefined, namespace: string = randomUUID()) {
  const queue = await openQueue({ url, namespace, log: silentLog });
  onTestFinished(() => queue.close());
  return queue;
}

/** A handler that returns only once the test opens its gate. */
export function gatedHandler() {
  const [started, finished]: string[][] = [[], []];
  let open = () => {};
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  onTestFinished(() => open());
  const handler = async ({ id }: Wakeup) => {
    started.push(id);
    await opened;
    finished.push(id);
  };
  return { started, finished, open, handler };
}
