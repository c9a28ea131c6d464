const MIB = 1024 * 1024;
/** Less costs more full collections; more is resident memory that holds only garbage. */
const HEADROOM_BYTES = 32 * MIB;
const LEAST_GROWTH_PERCENT = 30;
/** Left alone, the young generation grows to 32 MiB on Node 20 and further on 24. */
const YOUNG_BYTES = 8 * MIB;
/** Most commands and calls are over by then. */
const START_AFTER_MS = 400;
/** V8 complains on stderr about a flag it does not know. */
const NEWEST_NODE_TRIED = 24;

/**
 * Gives the heap about the same room between full collections, whatever its size. V8 gives it a multiple of its size
 * and counts buffers against that, so a small heap is collected for every pack and a large one may grow fourfold.
 * This affects the whole process, so it is for the command and the runner, never for the library.
 */
export async function steadyHeap(): Promise<void> {
  if (Number.parseInt(process.versions.node, 10) > NEWEST_NODE_TRIED) return;
  const [{ constants, PerformanceObserver }, v8] = await Promise.all([import("node:perf_hooks"), import("node:v8")]);
  v8.setFlagsFromString("--semi-space-growth-factor=1");
  new PerformanceObserver((list) => {
    const young = v8.getHeapSpaceStatistics().find(({ space_name }) => space_name === "new_space");
    v8.setFlagsFromString(`--semi-space-growth-factor=${young && young.space_size < YOUNG_BYTES ? 2 : 1}`);
    const kinds = list.getEntries().map((entry) => (entry as { detail?: { kind?: number } }).detail?.kind);
    if (!kinds.includes(constants.NODE_PERFORMANCE_GC_MAJOR)) return;
    const percent = Math.round((100 * HEADROOM_BYTES) / v8.getHeapStatistics().used_heap_size);
    v8.setFlagsFromString(`--heap-growing-percent=${Math.max(percent, LEAST_GROWTH_PERCENT)}`);
  }).observe({ entryTypes: ["gc"] });
}

/** For a process that may be short: once a flag is set, Node's own modules take twice as long to load. */
export function steadyHeapSoon(): void {
  setTimeout(steadyHeap, START_AFTER_MS).unref();
}

/**
 * Ends the process. Node deadlocks if, as it exits, a compiler thread waits for a collection
 * (https://github.com/nodejs/node/issues/54918). After a full one, none is due.
 */
export async function exitWithRoom(status: number): Promise<never> {
  const [v8, vm] = await Promise.all([import("node:v8"), import("node:vm")]);
  v8.setFlagsFromString("--expose-gc");
  vm.runInNewContext("globalThis.gc?.()");
  process.exit(status);
}
