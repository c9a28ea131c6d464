export interface Metrics {
  step(name: string, seconds: number): void;
  bytes(direction: "uploaded" | "downloaded", count: number): void;
  ended(kind: string, state: string): void;
}

export interface RenderedMetrics extends Metrics {
  render(): Promise<{ contentType: string; body: string }>;
}

/** What is true of the whole installation, read at each scrape. */
export interface MetricsSample {
  queueDepth: number;
  holds: { kind: string; count: number; oldestSeconds: number }[];
}

const STEP_BUCKETS_SECONDS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800];
/** Always shown, so that an alert on one of them has a series before the first hold opens. */
const HOLD_KINDS = ["export_failed", "outcome_unknown", "artifact_lost", "conflict", "restored"];

const ignore = (): void => {};

export const noMetrics: Metrics = { step: ignore, bytes: ignore, ended: ignore };

/** Counts in a registry of its own, so that a program which embeds the service keeps the global one. */
export async function openMetrics(sample: () => Promise<MetricsSample>): Promise<RenderedMetrics> {
  const { Counter, Gauge, Histogram, Registry } = (await import("prom-client")).default;
  const counted = new Registry();
  const steps = new Histogram({
    name: "handoff_step_seconds",
    help: "Time this process spent in each step of an operation",
    labelNames: ["step"],
    buckets: STEP_BUCKETS_SECONDS,
    registers: [counted],
  });
  const bytes = new Counter({
    name: "handoff_store_bytes_total",
    help: "Bytes this process moved to and from the store",
    labelNames: ["direction"],
    registers: [counted],
  });
  const ended = new Counter({
    name: "handoff_operations_ended_total",
    help: "Operations this process ended",
    labelNames: ["kind", "state"],
    registers: [counted],
  });
  for (const direction of ["uploaded", "downloaded"]) bytes.inc({ direction }, 0);

  /** Made anew for each scrape, so that a failed sample shows no stale numbers. */
  const renderSample = (now: MetricsSample | undefined): Promise<string> => {
    const sampled = new Registry();
    const gauge = (name: string, help: string, labelNames: string[] = []) =>
      new Gauge({ name, help, labelNames, registers: [sampled] });
    gauge("handoff_sample_ok", "1 if the ledger answered this scrape").set(now ? 1 : 0);
    gauge("process_resident_memory_bytes", "Resident memory of this process").set(process.memoryUsage.rss());
    if (now) {
      gauge("handoff_queue_depth", "Wake-ups waiting for a worker").set(now.queueDepth);
      const open = gauge("handoff_holds_open", "Open holds", ["kind"]);
      const oldest = gauge("handoff_hold_oldest_seconds", "Age of the oldest open hold", ["kind"]);
      const none = HOLD_KINDS.map((kind) => ({ kind, count: 0, oldestSeconds: 0 }));
      for (const { kind, count, oldestSeconds } of [...none, ...now.holds]) {
        open.set({ kind }, count);
        oldest.set({ kind }, oldestSeconds);
      }
    }
    return sampled.metrics();
  };

  return {
    step: (step, seconds) => steps.observe({ step }, seconds),
    bytes: (direction, count) => bytes.inc({ direction }, count),
    ended: (kind, state) => ended.inc({ kind, state }),
    async render() {
      // An outage is when the other numbers are wanted most.
      const now = await sample().catch(() => undefined);
      return { contentType: counted.contentType, body: `${await counted.metrics()}\n${await renderSample(now)}` };
    },
  };
}
