import type { Failure } from "../../../common/errors.js";
import type { EventType } from "../../api/events.js";
import type { Leasable } from "./columns.js";

export interface EventRow {
  seq: number;
  tenant: string;
  workspaceId: string | null;
  workspace: string | null;
  operationId: string | null;
  type: EventType;
  at: number;
  data: Record<string, unknown>;
}

/** A cursor on the feed. `dueAt` is when it may next be sent to, and `attempts` counts failures of its next event. */
export interface WebhookRow extends Leasable {
  id: string;
  tenant: string;
  url: string;
  secret: string;
  types: EventType[] | null;
  workspace: string | null;
  /** Every event up to this one has been delivered, or is not for it. */
  cursor: number;
  /** How many attempts it has made in all. */
  sent: number;
  createdBy: string;
  createdAt: number;
}

export interface DeliveryRow {
  webhookId: string;
  number: number;
  event: number;
  type: EventType;
  attempt: number;
  at: number;
  status: number | null;
  error: Failure | null;
}
