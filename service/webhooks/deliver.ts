import { setTimeout as sleep } from "node:timers/promises";
import type { Context } from "../app/context.js";
import { type Lease, leaseLost, parked, withLease } from "../ledger/leases.js";
import type { Ledger, Tx } from "../ledger/ledger.js";
import type { EventRow, WebhookRow } from "../ledger/tables.js";
import { viewEvent } from "../operations/events.js";
import { type Outcome, Sender } from "./send.js";
import { messageId } from "./webhooks.js";

const EVENTS_AT_ONCE = 100;
const DELIVERIES_KEPT = 1000;
/** Longer spares a dead receiver; shorter lets a repaired one catch up sooner. */
const LONGEST_DELAY_MS = 600_000;
/** A delay this short is waited out on the spot, since handing the lease back would take longer. */
const SHORT_DELAY_MS = 200;

/** Sends a webhook's events one at a time, in order, until there are no more or one has to wait for another attempt. */
export function deliverEvents(context: Context, id: string, stop: AbortSignal): Promise<void> {
  return withLease(context, "webhooks", id, stop, async (webhook, lease) => {
    const sender = new Sender(webhook, context.config.webhooks);
    try {
      for (;;) {
        const { events, newest } = await pendingEvents(context.ledger, webhook);
        for (const event of events) if (!(await deliverEvent(context, sender, webhook, lease, event))) return;
        if (events.length === EVENTS_AT_ONCE) continue;
        const idle = { cursor: Math.max(newest, webhook.cursor), attempts: 0, waiting: null };
        return await context.ledger.write("webhook.idle", (tx) =>
          changeIfLeased(tx, webhook, lease, { ...idle, ...parked(tx.now) }),
        );
      }
    } finally {
      sender.close();
    }
  });
}

/** None can appear later below `newest`. */
async function pendingEvents(
  { db, dialect }: Ledger,
  webhook: WebhookRow,
): Promise<{ events: EventRow[]; newest: number }> {
  const { tenant, cursor, workspace, types } = webhook;
  const newest = await dialect.feed.end(db);
  let query = db.selectFrom("events").selectAll().where("tenant", "=", tenant).where("seq", ">", cursor);
  query = query.where("seq", "<=", newest);
  if (workspace !== null) query = query.where("workspace", "=", workspace);
  if (types !== null) query = query.where("type", "in", types);
  return { events: await query.orderBy("seq").limit(EVENTS_AT_ONCE).execute(), newest };
}

/** Returns false if the event has to wait, and the lease was given back for that time. */
async function deliverEvent(
  { ledger, config }: Context,
  sender: Sender,
  webhook: WebhookRow,
  lease: Lease,
  row: EventRow,
): Promise<boolean> {
  const event = viewEvent(row);
  const message = { id: messageId(webhook.id, row.seq), body: JSON.stringify({ ...event, timestamp: event.at }) };
  for (;;) {
    const outcome = await sender.send(message, lease.signal);
    const { error } = outcome;
    const delayMs = Math.ceil(Math.min(config.webhooks.retrySeconds * 1000 * 2 ** webhook.attempts, LONGEST_DELAY_MS));
    const keepsLease = !error || delayMs <= SHORT_DELAY_MS;
    const changes = await ledger.write("webhook.attempt", async (tx) => {
      const since = webhook.waiting?.since ?? tx.now;
      const next = error
        ? { attempts: webhook.attempts + 1, waiting: { ...error, since } }
        : { attempts: 0, waiting: null, cursor: row.seq };
      const counted = { ...next, sent: webhook.sent + 1 };
      await changeIfLeased(tx, webhook, lease, { ...counted, ...(!keepsLease && parked(tx.now + delayMs)) });
      await recordDelivery(tx, webhook, row, outcome);
      return counted;
    });
    Object.assign(webhook, changes);
    if (!error || !keepsLease) return !error;
    await sleep(delayMs, undefined, { signal: lease.signal });
  }
}

async function changeIfLeased(
  { db }: Tx,
  { id }: WebhookRow,
  { token }: Lease,
  changes: Partial<WebhookRow>,
): Promise<void> {
  const update = db.updateTable("webhooks").set(changes).where("id", "=", id).where("leaseToken", "=", token);
  if ((await update.executeTakeFirstOrThrow()).numUpdatedRows === 0n) throw leaseLost();
}

async function recordDelivery({ db, now }: Tx, webhook: WebhookRow, event: EventRow, outcome: Outcome): Promise<void> {
  const { id: webhookId, sent: number, attempts } = webhook;
  await db
    .insertInto("deliveries")
    .values({ webhookId, number, event: event.seq, type: event.type, attempt: attempts + 1, at: now, ...outcome })
    .execute();
  const own = db.deleteFrom("deliveries").where("webhookId", "=", webhookId);
  await own.where("number", "<=", number - DELIVERIES_KEPT).execute();
}
