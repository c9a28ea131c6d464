import { HandoffError } from "../../common/errors.js";
import type { OperationState } from "../api/operation.js";
import type { OperationRequest } from "../api/requests.js";
import type { Quotas } from "../api/tenants.js";
import type { Db } from "../ledger/database.js";
import type { Tx } from "../ledger/ledger.js";

export const NO_QUOTAS: Quotas = { maxBytes: null, maxSandboxes: null, maxQueued: null };
export const QUEUED_STATES: OperationState[] = ["queued", "awaiting_approval", "preparing"];

export async function quotasOf(db: Db, tenant: string): Promise<Quotas> {
  const query = db.selectFrom("tenants").select(["maxBytes", "maxSandboxes", "maxQueued"]);
  return (await query.where("tenant", "=", tenant).executeTakeFirst()) ?? NO_QUOTAS;
}

/** A checkpoint stores work that has already run (P4), and deleting has to work when nothing else does. */
export function passesEveryQuota({ kind }: OperationRequest): boolean {
  return kind === "checkpoint" || kind === "delete";
}

/** By tenant. A pack counts from when it is reserved until `gc` condemns it. */
export async function storedBytesOf(
  { db, dialect }: Pick<Tx, "db" | "dialect">,
  tenants?: string[],
): Promise<Map<string, number>> {
  let query = db
    .selectFrom("packs")
    .select(({ fn }) => ["tenant", fn.sum<number>("size").as("bytes")])
    .where("state", "in", ["pending", "live"]);
  if (tenants) query = query.where("tenant", "in", dialect.among(tenants));
  return new Map((await query.groupBy("tenant").execute()).map(({ tenant, bytes }) => [tenant, bytes]));
}

export function quotaExceeded(quota: keyof Quotas, limit: number, used: number, message: string): HandoffError {
  return new HandoffError("quota_exceeded", `${message}, or ask an administrator to raise ${quota}`, {
    details: { quota, limit, used },
  });
}

async function assertBytesFit(tx: Tx, tenant: string, maxBytes: number, more: number): Promise<void> {
  const used = (await storedBytesOf(tx, [tenant])).get(tenant) ?? 0;
  if (used + more <= maxBytes) return;
  const state = `tenant ${tenant} stores ${used} bytes, and its quota of ${maxBytes} has no room for this`;
  throw quotaExceeded(
    "maxBytes",
    maxBytes,
    used,
    `${state}; delete workspaces or set a retention, which \`gc\` then frees`,
  );
}

/** For a pack that a caller uploads. What comes out of a sandbox is never asked about (P4). */
export async function assertUploadFits(tx: Tx, tenant: string, bytes: number): Promise<void> {
  const { maxBytes } = await quotasOf(tx.db, tenant);
  if (maxBytes === null) return;
  await tx.dialect.exclusive(tx.db, `bytes of ${tenant}`);
  await assertBytesFit(tx, tenant, maxBytes, bytes);
}

/** For a new operation. Nobody knows yet what it will store, so a single byte of room is enough. */
export async function assertOperationFits(tx: Tx, tenant: string, { maxBytes, maxQueued }: Quotas): Promise<void> {
  if (maxBytes !== null) await assertBytesFit(tx, tenant, maxBytes, 1);
  if (maxQueued === null) return;
  // Submissions to different workspaces would otherwise each take the last place.
  await tx.dialect.exclusive(tx.db, `queue of ${tenant}`);
  const { used } = await tx.db
    .selectFrom("operations")
    .select(({ fn }) => fn.countAll<number>().as("used"))
    .where("tenant", "=", tenant)
    .where("state", "in", QUEUED_STATES)
    .executeTakeFirstOrThrow();
  if (used < maxQueued) return;
  const state = `tenant ${tenant} has ${used} queued, and a quota of ${maxQueued} operations`;
  throw quotaExceeded("maxQueued", maxQueued, used, `${state}; wait for one to start, cancel one`);
}
