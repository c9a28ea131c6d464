import type { Store } from "../../exporters/stores/store.js";
import type { OperationState } from "../api/operation.js";
import { hasEnded } from "../api/states.js";
import type { Tx } from "../ledger/ledger.js";
import type { Context } from "./context.js";
import type { Logger } from "./log.js";
import type { Metrics, MetricsSample } from "./metrics.js";

export function meteredStore(store: Store, metrics: Metrics): Store {
  return {
    location: store.location,
    async create(key, bytes) {
      await store.create(key, bytes);
      metrics.bytes("uploaded", bytes.length);
    },
    async read(key, range) {
      const bytes = await store.read(key, range);
      metrics.bytes("downloaded", bytes?.length ?? 0);
      return bytes;
    },
    createInParts: store.createInParts?.bind(store),
    size: (key) => store.size(key),
    list: (prefix, after) => store.list(prefix, after),
    delete: (key) => store.delete(key),
    close: () => store.close(),
  };
}

/** Logs and counts the events that this process has committed. */
export function observeEvents(events: Tx["events"], metrics: Metrics, log: Logger): void {
  for (const { type, tenant, workspace, operationId, data } of events) {
    const state = data.state as OperationState;
    const ended = type === `operation.${state}` && hasEnded({ state });
    if (ended) metrics.ended(String(data.kind), state);
    const usualLevel = ended || !type.startsWith("operation.") ? "info" : "debug";
    const level = type === "hold.opened" ? "warn" : usualLevel;
    log[level]({ tenant, workspace, operation: operationId, ...data }, type);
  }
}

export async function sampleMetrics({ ledger, queue, now }: Context): Promise<MetricsSample> {
  const holds = await ledger.db
    .selectFrom("holds")
    .select(({ fn }) => ["kind", fn.countAll<number>().as("count"), fn.min("openedAt").as("oldest")])
    .where("open", "=", 1)
    .groupBy("kind")
    .execute();
  return {
    // Holds matter most just when the queue is down.
    queueDepth: await queue.depth().catch(() => Number.NaN),
    holds: holds.map(({ kind, count, oldest }) => ({ kind, count, oldestSeconds: (now() - oldest) / 1000 })),
  };
}
