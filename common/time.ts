import { setTimeout as sleep } from "node:timers/promises";

export function isoTime(ms: number): string {
  return new Date(ms).toISOString();
}

/** Waits for `work` to end, well or badly, but no longer than `ms`. */
export async function within(ms: number, work: Promise<unknown>): Promise<void> {
  const done = new AbortController();
  await Promise.race([work, sleep(ms, undefined, { signal: done.signal })]).catch(() => {});
  done.abort();
}
