import type { Logger } from "../app/log.js";
import { InProcessQueue } from "./in-process.js";
import type { Queue } from "./queue.js";

export interface QueueSettings {
  /** `redis://` or `rediss://`. Without it, wake-ups stay in this process. */
  url?: string;
  /** Keeps apart the installations that share one Redis. */
  namespace: string;
  log: Logger;
}

/** Succeeds while Redis is down, and starts working when it answers. */
export async function openQueue({ url, namespace, log }: QueueSettings): Promise<Queue> {
  if (!url) return new InProcessQueue(log);
  const { BullQueue } = await import("./bullmq.js");
  return new BullQueue(url, namespace, log);
}
