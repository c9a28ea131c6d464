import type { Flag } from "./tables/columns.js";
import type { DeliveryRow, EventRow, WebhookRow } from "./tables/events.js";
import type { CheckRow, HoldRow, OperationRow, ResolutionRow } from "./tables/operations.js";
import type { CarriedRow, PreviewRow, ProcessRow, SandboxRow } from "./tables/sandboxes.js";
import type { SigningKeyRow } from "./tables/signing-keys.js";
import type { JournalRow, ObjectRow, PackRow } from "./tables/store.js";
import type { ApiKeyRow, TenantRow, UsageRow } from "./tables/tenants.js";
import type { MergeBaseRow, TagRow, TombstoneRow, VersionRow, WorkspaceRow } from "./tables/workspaces.js";

export * from "./tables/columns.js";
export type * from "./tables/events.js";
export type * from "./tables/operations.js";
export type * from "./tables/sandboxes.js";
export type * from "./tables/signing-keys.js";
export type * from "./tables/store.js";
export type * from "./tables/tenants.js";
export type * from "./tables/workspaces.js";

// Times are milliseconds since 1970. Columns that hold objects are JSON text, and are named in JSON_COLUMNS.

export interface Tables {
  meta: { key: string; value: string };
  /** One row. Locking it last numbers records without a gap, so a gap in the store is a loss. `event` is the `Feed`'s. */
  sequence: { id: number; event: number; journal: number; frozen: Flag };
  workspaces: WorkspaceRow;
  versions: VersionRow;
  mergeBases: MergeBaseRow;
  tags: TagRow;
  /** When the last link to a version expires. */
  linkedVersions: { workspaceId: string; version: number; keptUntil: number };
  operations: OperationRow;
  checks: CheckRow;
  holds: HoldRow;
  resolutions: ResolutionRow;
  sandboxes: SandboxRow;
  processes: ProcessRow;
  carried: CarriedRow;
  packs: PackRow;
  objects: ObjectRow;
  /** Output on its way to the store. */
  logs: { operationId: string; stream: "stdout" | "stderr"; offset: number; end: number; bytes: Buffer };
  events: EventRow;
  journal: JournalRow;
  tombstones: TombstoneRow;
  apiKeys: ApiKeyRow;
  tenants: TenantRow;
  usage: UsageRow;
  webhooks: WebhookRow;
  deliveries: DeliveryRow;
  signingKeys: SigningKeyRow;
  previews: PreviewRow;
}
