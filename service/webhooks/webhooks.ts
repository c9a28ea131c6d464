import { randomBytes } from "node:crypto";
import { HandoffError } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import type { Page } from "../api/resources.js";
import type { CreatedWebhook, Delivery, Webhook, WebhookRequest } from "../api/webhooks.js";
import type { Context } from "../app/context.js";
import { usingReserve } from "../app/disk.js";
import type { Actor, Paging } from "../app/service.js";
import type { Db } from "../ledger/database.js";
import { newId } from "../ledger/ids.js";
import type { Tx } from "../ledger/ledger.js";
import { numericCursor, pageOf } from "../ledger/paging.js";
import { UNLEASED, type WebhookRow } from "../ledger/tables.js";

const MAX_WEBHOOKS_PER_TENANT = 50;
const SECRET_BYTES = 32;
export const SECRET_PREFIX = "whsec_";

/** The same for every attempt, so that a receiver can drop a repeat. */
export function messageId(webhookId: string, event: number): string {
  return `${webhookId}_${event}`;
}

/** It gets the events that come after it was made. */
export async function createWebhook(context: Context, actor: Actor, request: WebhookRequest): Promise<CreatedWebhook> {
  const { assertLiteralAllowed } = await import("./address.js");
  assertLiteralAllowed(new URL(request.url), context.config.webhooks.allowHosts);
  const { tenant } = actor;
  return context.ledger.write("webhook.create", async ({ db, dialect, now }) => {
    await dialect.exclusive(db, `webhooks ${tenant}`);
    const others = await db.selectFrom("webhooks").select("id").where("tenant", "=", tenant).execute();
    if (others.length >= MAX_WEBHOOKS_PER_TENANT) {
      throw new HandoffError(
        "limit_exceeded",
        `a tenant may have ${MAX_WEBHOOKS_PER_TENANT} webhooks; delete one first`,
      );
    }
    const row: WebhookRow = {
      ...UNLEASED,
      dueAt: now,
      id: newId("wh"),
      tenant,
      url: request.url,
      secret: SECRET_PREFIX + randomBytes(SECRET_BYTES).toString("base64"),
      types: request.types ?? null,
      workspace: request.workspace ?? null,
      cursor: await dialect.feed.end(db),
      sent: 0,
      createdBy: actor.name,
      createdAt: now,
    };
    await db.insertInto("webhooks").values(row).execute();
    return { ...viewWebhook(row), secret: row.secret };
  });
}

/** Oldest first. */
export async function listWebhooks({ ledger }: Context, { tenant }: Actor, paging: Paging): Promise<Page<Webhook>> {
  const own = ledger.db.selectFrom("webhooks").selectAll().where("tenant", "=", tenant);
  const page = await pageOf(own.where("id", ">", paging.cursor ?? "").orderBy("id"), paging, ({ id }) => id);
  return { ...page, items: page.items.map(viewWebhook) };
}

export function deleteWebhook({ ledger, settings }: Context, { tenant }: Actor, id: string): Promise<Webhook> {
  return usingReserve(settings, () =>
    ledger.write("webhook.delete", async (tx) => {
      const row = await findWebhook(tx.db, tenant, id);
      await eraseWebhooks(tx, [id]);
      return viewWebhook(row);
    }),
  );
}

export async function eraseWebhooks({ db, dialect }: Tx, ids: string[]): Promise<void> {
  await db.deleteFrom("webhooks").where("id", "in", dialect.among(ids)).execute();
  await db.deleteFrom("deliveries").where("webhookId", "in", dialect.among(ids)).execute();
}

/** Newest first. */
export async function listDeliveries(
  { ledger: { db } }: Context,
  { tenant }: Actor,
  id: string,
  paging: Paging,
): Promise<Page<Delivery>> {
  const { sent } = await findWebhook(db, tenant, id);
  const before = paging.cursor ? numericCursor(paging.cursor) : sent;
  const query = db.selectFrom("deliveries").selectAll().where("webhookId", "=", id).where("number", "<", before);
  const page = await pageOf(query.orderBy("number", "desc"), paging, ({ number }) => number);
  const items = page.items.map(({ event, type, attempt, at, status, error }) => {
    return { id: messageId(id, event), event: String(event), type, attempt, at: isoTime(at), status, error };
  });
  return { ...page, items };
}

/** Those that no worker has and that the tenant's feed has passed. */
export async function findDueWebhooks({ ledger, now }: Context): Promise<string[]> {
  const due = await ledger.db
    .selectFrom("webhooks")
    .select("id")
    .where("dueAt", "<=", now())
    .where(({ exists, selectFrom }) =>
      exists(
        selectFrom("events")
          .select("seq")
          .whereRef("events.tenant", "=", "webhooks.tenant")
          .whereRef("events.seq", ">", "webhooks.cursor"),
      ),
    )
    .execute();
  return due.map(({ id }) => id);
}

function findWebhook(db: Db, tenant: string, id: string): Promise<WebhookRow> {
  const query = db.selectFrom("webhooks").selectAll().where("id", "=", id).where("tenant", "=", tenant);
  return query.executeTakeFirstOrThrow(
    () =>
      new HandoffError("webhook_not_found", "there is no webhook with this id; `handoff webhooks list` shows the ids"),
  );
}

function viewWebhook(row: WebhookRow): Webhook {
  const { id, url, types, workspace, cursor, waiting, attempts, createdBy, createdAt } = row;
  const failing = waiting && { ...waiting, since: isoTime(waiting.since), attempts };
  return { id, url, types, workspace, cursor: String(cursor), failing, createdBy, createdAt: isoTime(createdAt) };
}
