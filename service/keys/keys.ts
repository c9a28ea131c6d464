import { randomBytes } from "node:crypto";
import { HandoffError } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import { sha256 } from "../../exporters/format/digest.js";
import type { CreatedKey, KeyRequest } from "../api/access.js";
import type { ApiKey, Page } from "../api/resources.js";
import type { Context } from "../app/context.js";
import { type Actor, DEFAULT_TENANT, isAdministrator, type Paging } from "../app/service.js";
import { newId } from "../ledger/ids.js";
import type { Tx } from "../ledger/ledger.js";
import { pageOf } from "../ledger/paging.js";
import type { ApiKeyRow } from "../ledger/tables.js";
import { DAY_MS } from "../ledger/usage.js";

/** Too many to guess, so a fast hash is enough to store a key under. */
const KEY_BYTES = 32;

/** A key's last use is written at most this often, so that reading does not become writing. */
const LAST_USE_STEP_MS = 60_000;

function describe({ id, name, tenant, role, createdAt, revokedAt, expiresAt, lastUsedAt }: ApiKeyRow): ApiKey {
  return {
    id,
    name,
    tenant,
    role,
    createdAt: isoTime(createdAt),
    revokedAt: revokedAt === null ? null : isoTime(revokedAt),
    expiresAt: expiresAt === null ? null : isoTime(expiresAt),
    lastUsedAt: lastUsedAt === null ? null : isoTime(lastUsedAt),
  };
}

function managedTenant(actor: Actor, tenant = actor.tenant): string {
  if (tenant === actor.tenant || isAdministrator(actor)) return tenant;
  throw new HandoffError("forbidden", "only an operator of the default tenant manages another tenant's keys");
}

async function insertKey(
  { db, now }: Tx,
  tenant: string,
  { role, name, expiresInDays }: KeyRequest,
): Promise<CreatedKey> {
  const id = newId("key");
  const key = `hk_${randomBytes(KEY_BYTES).toString("hex")}`;
  const expiresAt = expiresInDays === undefined ? null : now + Math.ceil(expiresInDays * DAY_MS);
  const times = { createdAt: now, revokedAt: null, expiresAt, lastUsedAt: null };
  const row = { id, tenant, name: name ?? id, role, hash: sha256(key), ...times };
  await db.insertInto("apiKeys").values(row).execute();
  return { ...describe(row), key };
}

export function createKey({ ledger }: Context, actor: Actor, request: KeyRequest): Promise<CreatedKey> {
  const tenant = managedTenant(actor, request.tenant);
  return ledger.write("key.create", (tx) => insertKey(tx, tenant, request));
}

/** An administrator's key for the one caller who is first to ask, unless the ledger already has one. */
export function createFirstKey({ ledger }: Context): Promise<string | undefined> {
  return ledger.write("key.first", async (tx) => {
    const first = await tx.db
      .insertInto("meta")
      .values({ key: "firstKey", value: "offered" })
      .onConflict((conflict) => conflict.doNothing())
      .returning("key")
      .executeTakeFirst();
    const existing = await tx.db
      .selectFrom("apiKeys")
      .select("id")
      .where((row) => row.and({ tenant: DEFAULT_TENANT, role: "operator" }))
      .where("revokedAt", "is", null)
      .executeTakeFirst();
    return first && !existing ? (await insertKey(tx, DEFAULT_TENANT, { role: "operator" })).key : undefined;
  });
}

/** Oldest first, revoked ones included. Without `tenant`, an administrator sees every tenant's. */
export async function listKeys(
  { ledger }: Context,
  actor: Actor,
  filter: Paging & { tenant?: string },
): Promise<Page<ApiKey>> {
  let query = ledger.db.selectFrom("apiKeys").selectAll().orderBy("id");
  if (filter.tenant || !isAdministrator(actor)) query = query.where("tenant", "=", managedTenant(actor, filter.tenant));
  if (filter.cursor) query = query.where("id", ">", filter.cursor);
  const { items, nextCursor } = await pageOf(query, filter, (row) => row.id);
  return { items: items.map(describe), nextCursor };
}

/** Revoking again changes nothing. */
export async function revokeKey({ ledger }: Context, actor: Actor, id: string): Promise<ApiKey> {
  const row = await ledger.write("key.revoke", ({ db, now }) => {
    const update = db
      .updateTable("apiKeys")
      .set(({ fn, val }) => ({ revokedAt: fn.coalesce("revokedAt", val(now)) }))
      .where("id", "=", id);
    return (isAdministrator(actor) ? update : update.where("tenant", "=", actor.tenant))
      .returningAll()
      .executeTakeFirst();
  });
  if (!row) throw new HandoffError("key_not_found", "there is no key with this id; `handoff keys list` shows the ids");
  return describe(row);
}

// Never cached, so that a revocation holds at once in every process.
function liveKey({ ledger, now }: Context, column: "id" | "hash", value: string): Promise<ApiKeyRow | undefined> {
  const keys = ledger.db.selectFrom("apiKeys").selectAll();
  return keys
    .where(column, "=", value)
    .where("revokedAt", "is", null)
    .where((key) => key.or([key("expiresAt", "is", null), key("expiresAt", ">", now())]))
    .executeTakeFirst();
}

export function findKey(context: Context, key: string): Promise<ApiKeyRow | undefined> {
  return liveKey(context, "hash", sha256(key));
}

/** No request waits for this or fails by it: holds must stay readable while the ledger takes no writes. */
export function noteUse({ ledger, log, now }: Context, { id, lastUsedAt }: ApiKeyRow): void {
  if (lastUsedAt !== null && now() - lastUsedAt < LAST_USE_STEP_MS) return;
  ledger
    .write("key.use", (tx) => tx.db.updateTable("apiKeys").set({ lastUsedAt: tx.now }).where("id", "=", id).execute())
    .catch((error: unknown) => log.debug({ keyId: id, error }, "a key's use was not noted"));
}

export async function isLive(context: Context, id: string): Promise<boolean> {
  return (await liveKey(context, "id", id)) !== undefined;
}
