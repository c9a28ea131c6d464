import { z } from "zod";

const quota = z.int().min(0).nullable();

const quotas = z.object({
  maxBytes: quota.describe("Of `storedBytes`. Null: no limit"),
  maxSandboxes: quota.describe("Null: the config's `limits.sandboxesPerTenant`"),
  maxQueued: quota.describe("Of operations that have not started. Null: no limit"),
});

/** A quota that is left out keeps its value. */
export const quotasRequest = z.strictObject(quotas.shape).partial();

const storage = {
  storedBytes: z.int().describe("What its content takes in the store now, carried copies included"),
  carriedBytes: z.int().describe("The size of the files in its carried copies, before compression and deduplication"),
};

export const tenant = z
  .object({
    name: z.string(),
    workspaces: z.int(),
    ...storage,
    sandboxes: z.int().describe("Those that exist, other than attached ones"),
    queued: z.int().describe("Operations that have not started"),
    running: z.int().describe("Operations that are running or being exported"),
    holds: z.int(),
    ...quotas.shape,
  })
  .meta({ id: "Tenant" });

export const day = z.iso.date("must be a day, as in 2026-01-31");

const counted = {
  operations: z.int().describe("Submitted or re-executed. A repeated idempotency key counts once"),
  sandboxSeconds: z.number().describe("From each sandbox's creation to its release. Attached ones do not count"),
};

const usageDay = z
  .object({ day, ...counted, peakBytes: z.int().describe("The highest `storedBytes` that was sampled") })
  .meta({ id: "UsageDay" });

export const usage = z
  .object({
    tenant: z.string(),
    from: day,
    to: day,
    ...counted,
    byteDays: z.number().describe("The sum of each day's `peakBytes`"),
    ...storage,
    days: z.array(usageDay).describe("In UTC, oldest first. A day with no usage is left out"),
  })
  .meta({ id: "Usage" });

/** Whose items a list has. Without either, the caller's own tenant's. */
export type TenantScope = {
  tenant?: string;
  allTenants?: boolean;
};

/** Days in UTC, both included. Default: this month so far. */
export type Period = {
  from?: string;
  to?: string;
};

export type Quotas = z.output<typeof quotas>;
export type QuotasRequest = z.output<typeof quotasRequest>;
export type Tenant = z.output<typeof tenant>;
export type Usage = z.output<typeof usage>;
