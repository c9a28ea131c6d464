import { type Kysely, sql } from "kysely";
import { HandoffError } from "../../common/errors.js";
import type { Database } from "./database.js";
import type { Tables } from "./tables.js";

const LEASE = `"dueAt" bigint, "leaseToken" text, "leaseHolder" text, attempts integer not null, waiting text`;

/** Each entry brings the ledger from one format to the next. A released entry never changes. */
const MIGRATIONS: ((dialect: Database["dialect"]) => string[])[] = [
  ({ bytes, clustered }) => [
    `create table sequence (id integer primary key, event bigint not null, journal bigint not null,
      frozen integer not null)`,
    "insert into sequence values (1, 0, 0, 0)",

    `create table workspaces (id text primary key, tenant text not null, name text not null, head integer not null,
      tree text not null, settings text not null, "forkedFrom" text, "createdAt" bigint not null,
      unique (tenant, name))`,
    `create table versions ("workspaceId" text not null, version integer not null, tree text not null,
      "operationId" text, kind text not null, by text not null, "createdAt" bigint not null,
      primary key ("workspaceId", version))`,

    `create table operations (id text primary key, tenant text not null, "workspaceId" text not null,
      workspace text not null, task text not null, position bigint not null, state text not null,
      open integer not null, ${LEASE}, "idempotencyKey" text, "requestDigest" text not null,
      "submittedBy" text not null, lineage text, "supersededBy" text, effect text not null, error text,
      "cancelRequested" integer not null, binding text, "operationDigest" text, approval text,
      "baseVersion" integer, "baseTree" text, "inputTree" text, "sandboxId" text, start text, seal text,
      execution text, "resultTree" text, "logTree" text, handoff text, salvage text, outcome text,
      "holdDigest" text, look text, availability text, review text, recorded integer not null,
      pruned integer not null, "createdAt" bigint not null, "endedAt" bigint, request text not null)`,
    `create unique index operations_by_key on operations ("workspaceId", "idempotencyKey")
      where "idempotencyKey" is not null`,
    "create index operations_by_tenant on operations (tenant, id)",
    "create index operations_by_state on operations (tenant, state, id)",
    `create index operations_by_workspace on operations ("workspaceId", id)`,
    `create index operations_by_task on operations ("workspaceId", task, id)`,
    `create index operations_with_salvage on operations ("workspaceId", id) where salvage is not null`,
    `create index operations_in_line on operations ("workspaceId", open, task, position)`,
    `create index operations_due on operations ("dueAt") where "dueAt" is not null`,
    `create table checks (id text primary key, "workspaceId" text not null, "operationId" text not null,
      availability text not null)`,
    `create index checks_by_operation on checks ("operationId", id)`,
    `create table logs ("operationId" text not null, stream text not null, "offset" bigint not null,
      "end" bigint not null, bytes ${bytes} not null, primary key ("operationId", stream, "end"))`,

    `create table holds (digest text primary key, id text not null, tenant text not null,
      "workspaceId" text not null, task text not null, "operationId" text not null, "sandboxId" text,
      kind text not null, open integer not null, "openedAt" bigint not null, "lastLook" text, body text not null)`,
    `create index holds_open on holds (open, "workspaceId")`,
    `create index holds_by_operation on holds ("operationId")`,
    `create table resolutions ("holdDigest" text primary key, "workspaceId" text not null, action text not null,
      by text not null, at bigint not null, successor text)`,

    `create table sandboxes (id text primary key, tenant text not null, "workspaceId" text not null,
      workspace text not null, task text not null, environment text not null, definition text not null,
      phase text not null, open integer not null, current integer not null, attached integer not null, ${LEASE},
      handle text, isolation text, epoch bigint not null, "operationId" text, "storedTree" text, "syncedTree" text,
      "syncedVersion" integer, ready integer not null, used integer not null, retire integer not null,
      discard integer not null, "salvageId" text, "createdAt" bigint not null, "lastUsedAt" bigint not null)`,
    `create unique index sandboxes_one_per_task on sandboxes ("workspaceId", task) where current = 1`,
    `create index sandboxes_by_task on sandboxes ("workspaceId", task, current)`,
    "create index sandboxes_open on sandboxes (open, tenant, id)",
    `create index sandboxes_due on sandboxes ("dueAt") where "dueAt" is not null`,

    `create table packs (id text primary key, tenant text not null, state text not null, size bigint not null,
      "createdAt" bigint not null, "usedAt" bigint, suspect text, "condemnedAt" bigint)`,
    "create index packs_by_tenant on packs (tenant, state)",
    `create table objects (tenant text not null, digest text not null, "packId" text not null,
      position integer not null, length integer not null, codec text not null, "rawLength" integer not null,
      "offset" integer not null, size integer not null, damaged integer not null,
      primary key (digest, "packId")) ${clustered}`,
    `create index objects_by_pack on objects ("packId")`,
    "create index objects_damaged on objects (tenant) where damaged = 1",

    `create table events (seq bigint primary key, tenant text not null, "workspaceId" text, workspace text,
      "operationId" text, type text not null, at bigint not null, data text not null)`,
    "create index events_by_tenant on events (tenant, seq)",
    `create index events_by_workspace on events ("workspaceId", seq)`,
    `create index events_by_operation on events ("operationId", seq)`,
    `create table journal (seq bigint primary key, "workspaceId" text not null, digest text not null, body text,
      "erasedAt" bigint, removals integer not null default 0)`,
    `create index journal_by_workspace on journal ("workspaceId", seq)`,
    `create index journal_erased on journal (seq) where "erasedAt" is not null`,
    `create index journal_unsent on journal ("workspaceId", seq) where body is not null`,

    `create table tombstones (id text primary key, "parentId" text)`,

    `create table "apiKeys" (id text primary key, tenant text not null, name text not null, role text not null,
      hash text not null unique, "createdAt" bigint not null, "revokedAt" bigint)`,
  ],
  ({ name }) => [
    ...(name === "postgresql" ? ["create sequence event_numbers"] : []),
    `alter table sandboxes add column "restoringTo" text`,
    "alter table operations rename column look to recovery",
    `alter table operations add column "mergedFrom" text`,
    `create table "mergeBases" ("workspaceId" text not null, version integer not null, "sourceId" text not null,
      "sourceVersion" integer not null, tree text, primary key ("workspaceId", version, "sourceId", "sourceVersion"))`,
    `create index merge_bases_by_source on "mergeBases" ("sourceId")`,

    "alter table sandboxes add column carried text",
    `alter table sandboxes add column "carryDueAt" bigint`,
    `alter table sandboxes add column "carryDiscarded" integer`,
    `create table carried (id text not null, tenant text not null, "workspaceId" text not null, task text not null,
      tree text not null, "homeTree" text not null, environment text not null, origin text not null,
      beside text not null, "storedAt" bigint not null, primary key ("workspaceId", task))`,

    `create table processes (id text primary key, tenant text not null, "workspaceId" text not null,
      workspace text not null, task text not null, name text not null, "sandboxId" text not null,
      environment text not null, "operationId" text not null, spec text not null, approved integer not null,
      state text not null, open integer not null, unstored integer not null, "restartDue" integer not null,
      "exitCode" integer, signal text, error text, "storedVersion" integer, "logTree" text, "logStart" text,
      "checkedAt" bigint not null, "startedAt" bigint not null, "endedAt" bigint)`,
    "create index processes_by_tenant on processes (tenant, id)",
    `create index processes_by_task on processes ("workspaceId", task, id)`,
    `create index processes_open on processes (open, "checkedAt")`,

    "alter table operations add column source text",
    `create index operations_with_source on operations (tenant, "workspaceId") where source is not null`,
    `create table tags ("workspaceId" text not null, name text not null, version integer not null,
      "movedFrom" integer, by text not null, at bigint not null, primary key ("workspaceId", name))`,
    `create table "linkedVersions" ("workspaceId" text not null, version integer not null,
      "keptUntil" bigint not null, primary key ("workspaceId", version))`,
    `create table webhooks (id text primary key, tenant text not null, url text not null, secret text not null,
      types text, workspace text, cursor bigint not null, sent bigint not null, ${LEASE}, "createdBy" text not null,
      "createdAt" bigint not null)`,
    `create table deliveries ("webhookId" text not null, number bigint not null, event bigint not null,
      type text not null, attempt integer not null, at bigint not null, status integer, error text,
      primary key ("webhookId", number))`,
    `create table "signingKeys" (id text primary key, "publicKey" text not null, "privateKey" text,
      "createdAt" bigint not null)`,

    `create table previews (hash text primary key, tenant text not null, "workspaceId" text not null,
      "processId" text not null, port integer not null, "keepHost" integer not null, "keyId" text,
      "expiresAt" bigint not null)`,
    `create index previews_by_process on previews ("processId")`,
    `create index previews_by_expiry on previews ("expiresAt")`,

    `alter table "apiKeys" add column "expiresAt" bigint`,
    `alter table "apiKeys" add column "lastUsedAt" bigint`,
    `alter table sandboxes add column "countedUntil" bigint`,
    `create table tenants (tenant text primary key, id text not null, "maxBytes" bigint, "maxSandboxes" bigint,
      "maxQueued" bigint)`,
    `create table usage (tenant text not null, day text not null, operations bigint not null,
      "sandboxMs" bigint not null, "peakBytes" bigint not null, recorded integer not null, primary key (tenant, day))`,
    "drop index packs_by_tenant",
    "create index packs_by_tenant on packs (tenant, state, size)",
    `create index operations_due_by_tenant on operations (tenant, "dueAt") where "dueAt" is not null`,
    `create index sandboxes_due_by_tenant on sandboxes (tenant, "dueAt") where "dueAt" is not null`,
  ],
];

async function formatOf(db: Kysely<Tables>): Promise<number> {
  const row = await db.selectFrom("meta").select("value").where("key", "=", "format").executeTakeFirst();
  const format = Number(row?.value ?? 0);
  if (format > MIGRATIONS.length) {
    throw new HandoffError("format_too_new", `the ledger is in format ${format}; upgrade Handoff to open it`);
  }
  return format;
}

/** Brings the ledger up to date in one transaction. Any number of processes may do so at once. */
export async function migrate(database: Database): Promise<void> {
  // Fails on a new ledger; any other cause is met again below.
  if ((await formatOf(database.db).catch(() => 0)) === MIGRATIONS.length) return;
  await database.transaction(async (db) => {
    await database.dialect.exclusive(db, "migrate");
    await sql`create table if not exists meta (key text primary key, value text not null)`.execute(db);
    for (const migration of MIGRATIONS.slice(await formatOf(db))) {
      for (const statement of migration(database.dialect)) await sql.raw(statement).execute(db);
    }
    const value = String(MIGRATIONS.length);
    await db
      .insertInto("meta")
      .values({ key: "format", value })
      .onConflict((conflict) => conflict.column("key").doUpdateSet({ value }))
      .execute();
  });
}
