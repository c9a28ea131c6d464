import { z } from "zod";
import { eventType } from "./events.js";
import { failure, time } from "./operation.js";
import { name } from "./requests.js";

const MAX_URL_LENGTH = 2048;

export const webhookRequest = z.strictObject({
  url: z
    .url({ protocol: /^https?$/, error: "must be an http or https address", abort: true })
    .max(MAX_URL_LENGTH)
    .refine((url) => !(new URL(url).username || new URL(url).password), "must not hold a user name or a password"),
  types: z.array(eventType).min(1).max(100).optional().describe("Default: every type, also those of later releases"),
  workspace: name.optional().describe("Default: every workspace"),
});

export const webhook = z
  .object({
    id: z.string(),
    url: z.string(),
    types: z.array(z.string()).nullable(),
    workspace: z.string().nullable(),
    cursor: z.string().describe("The event after which it goes on"),
    failing: failure
      .extend({ since: time, attempts: z.int() })
      .nullable()
      .describe("Why its next event has not been delivered"),
    createdBy: z.string(),
    createdAt: time,
  })
  .meta({ id: "Webhook" });

export const createdWebhook = webhook
  .extend({ secret: z.string().describe("Signs its deliveries. Shown only here") })
  .meta({ id: "CreatedWebhook" });

export const delivery = z
  .object({
    id: z.string().describe("The webhook-id header, which every attempt for one event repeats"),
    event: z.string().describe("The event's cursor"),
    type: z.string(),
    attempt: z.int(),
    at: time,
    status: z.int().nullable().describe("The receiver's HTTP status, if it gave one"),
    error: failure.nullable().describe("Null if the receiver took it"),
  })
  .meta({ id: "Delivery" });

export type WebhookRequest = z.output<typeof webhookRequest>;
export type Webhook = z.output<typeof webhook>;
export type CreatedWebhook = z.output<typeof createdWebhook>;
export type Delivery = z.output<typeof delivery>;
