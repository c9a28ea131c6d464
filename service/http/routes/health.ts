import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { failureOf, HandoffError } from "../../../common/errors.js";
import type { Context } from "../../app/context.js";
import { assertRoom } from "../../app/disk.js";
import { assertOwnStore } from "../../ledger/installation.js";
import { type Route, route } from "../route.js";

/** A store keeps resending for longer than a load balancer waits for its probe. */
const PROBE_DEADLINE_MS = 4000;
const RECENT_PACK_MS = 600_000;

type Checks = Record<string, string>;

/** These routes need no key, so however many ask at once, the parts behind them are asked once. */
function shared<T>(work: (context: Context) => Promise<T>): (context: Context) => Promise<T> {
  const running = new WeakMap<Context, Promise<T>>();
  return (context) => {
    const result = running.get(context) ?? work(context).finally(() => running.delete(context));
    running.set(context, result);
    return result;
  };
}

/** "ok" or a code, never a message: that could name a host or a bucket. */
async function outcomeOf(work: Promise<unknown>): Promise<string> {
  const outcome = work.then(
    () => "ok",
    (error: unknown) => failureOf(error, "unavailable").code,
  );
  return Promise.race([outcome, sleep(PROBE_DEADLINE_MS, "timeout", { ref: false })]);
}

/** Whether a record or a recent pack has not reached the store. */
async function hasUnfinishedWrites({ ledger: { db }, now }: Context): Promise<boolean> {
  const record = db.selectFrom("journal").select("seq").where("body", "is not", null);
  const pending = db.selectFrom("packs").select("id").where("state", "=", "pending");
  const pack = pending.where("createdAt", ">", now() - RECENT_PACK_MS);
  return Boolean((await record.limit(1).executeTakeFirst()) ?? (await pack.limit(1).executeTakeFirst()));
}

async function checkStore(context: Context): Promise<void> {
  const { store, installation, settings } = context;
  await assertOwnStore(store, installation);
  assertRoom(settings, "store");
  // A bucket may keep and bill every write, so it gets one only when there is a doubt.
  if (!settings.storeUrl || !(await hasUnfinishedWrites(context).catch(() => false))) return;
  const key = `probes/${randomUUID()}`;
  await store.create(key, Buffer.from("ready"));
  await store.delete(key);
}

const probe = shared(async (context): Promise<Checks> => {
  const { journal, queue, settings } = context;
  const parts = {
    ledger: journal.isFrozen().then(() => assertRoom(settings, "ledger")),
    queue: queue.depth(),
    store: checkStore(context),
    journal: journal.assertCurrent(),
  };
  const outcomes = Object.entries(parts).map(async ([name, work]) => [name, await outcomeOf(work)]);
  return Object.fromEntries(await Promise.all(outcomes));
});

const scrape = shared(async ({ metrics }) => (await metrics.render?.()) ?? { contentType: "text/plain", body: "" });

export const healthRoutes: Route[] = [
  route({
    method: "GET",
    path: "/healthz",
    id: "getHealth",
    summary: "Answer for as long as the process lives",
    access: "public",
    answer: z.object({ ok: z.boolean() }),
    handle: async () => ({ ok: true }),
  }),
  route({
    method: "GET",
    path: "/readyz",
    id: "getReadiness",
    summary: "Say whether ledger, queue and store answer and have room, and the ledger is not behind the store",
    access: "public",
    answer: z.object({ ok: z.boolean(), checks: z.record(z.string(), z.string()) }),
    async handle({ service }) {
      const checks = await probe(service.context);
      const failed = Object.entries(checks).filter(([, outcome]) => outcome !== "ok");
      if (failed.length === 0) return { ok: true, checks };
      const message = `${failed.map((check) => check.join(": ")).join(", ")}; \`handoff doctor\` says how to fix it`;
      throw new HandoffError("service_unavailable", message, { details: { ok: false, checks } });
    },
  }),
  route({
    method: "GET",
    path: "/metrics",
    id: "getMetrics",
    summary: "Report counts for Prometheus; they name no tenant, workspace or path",
    access: "public",
    downloads: "text/plain",
    async handle({ service }) {
      const { contentType, body } = await scrape(service.context);
      return new Response(body, { headers: { "content-type": contentType } });
    },
  }),
];
