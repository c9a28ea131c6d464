import { cpus } from "node:os";
import { type EventLoopUtilization, performance } from "node:perf_hooks";

/** The system counts processor time in ticks of 10 ms, so a shorter span says little. */
const SPAN_MS = 250;
const FULL = 0.85;

interface Reading {
  at: number;
  busyMs: number;
  totalMs: number;
  loop: EventLoopUtilization;
}

function read(): Reading {
  const reading = { at: performance.now(), busyMs: 0, totalMs: 0, loop: performance.eventLoopUtilization() };
  // What runs at a low priority gives way, so it counts as spare time.
  for (const { user, sys, irq, nice, idle } of cpus().map(({ times }) => times)) {
    reading.busyMs += user + sys + irq;
    reading.totalMs += user + sys + irq + nice + idle;
  }
  return reading;
}

/** Returns a function that says whether this machine's processors, or this process, have lately had no time to spare. */
export function watchLoad(): () => boolean {
  let last: Reading | undefined;
  let isFull = false;
  return () => {
    if (last && performance.now() - last.at < SPAN_MS) return isFull;
    const now = read();
    isFull =
      last !== undefined &&
      (now.busyMs - last.busyMs > FULL * (now.totalMs - last.totalMs) ||
        performance.eventLoopUtilization(now.loop, last.loop).utilization > FULL);
    last = now;
    return isFull;
  };
}
