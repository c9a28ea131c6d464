import type { Role } from "../../api/requests.js";
import type { Quotas } from "../../api/tenants.js";
import type { Flag } from "./columns.js";

export interface ApiKeyRow {
  id: string;
  tenant: string;
  name: string;
  role: Role;
  hash: string;
  createdAt: number;
  revokedAt: number | null;
  expiresAt: number | null;
  lastUsedAt: number | null;
}

/** Made when a tenant first has usage or quotas. */
export interface TenantRow extends Quotas {
  tenant: string;
  /** Stands for a workspace in the records about the tenant itself, so that a tombstone erases those too. */
  id: string;
}

export interface UsageRow {
  tenant: string;
  /** In UTC, as 2026-01-31. */
  day: string;
  operations: number;
  /** Only of sandboxes that have closed. */
  sandboxMs: number;
  peakBytes: number;
  /** Whether the journal has these figures. */
  recorded: Flag;
}
