import { z } from "zod";
import { digest } from "./requests.js";

const storedAt = z.iso.datetime();

export const carriedCopy = z
  .object({
    workspace: z.string(),
    task: z.string(),
    digest,
    files: z.int().describe("Files, folders and links"),
    bytes: z.int(),
    environment: z.string().describe("Where it was made"),
    storedAt,
  })
  .meta({ id: "CarriedCopy" });

export const discarded = z.object({
  copy: carriedCopy.nullable(),
  sandbox: z.string().nullable().describe("The task's sandbox, which is released without storing another"),
});

/** What a sandbox was given when it was made. */
export const carriedReceipt = z.object({
  state: z
    .enum(["restored", "partial", "none", "lost"])
    .describe("`partial`: it was made in another environment. `none`: the task had no copy. `lost`: it was damaged."),
  digest: digest.nullable(),
  storedAt: storedAt.nullable(),
  reason: z.string().nullable().describe("What was left out, or why the copy was lost"),
});

export type CarriedCopy = z.output<typeof carriedCopy>;
export type CarriedReceipt = z.output<typeof carriedReceipt>;
export type Discarded = z.output<typeof discarded>;
