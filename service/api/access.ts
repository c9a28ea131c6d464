import { z } from "zod";
import { errorCode, time } from "./operation.js";
import { name, path, role, versionRef } from "./requests.js";
import { apiKey } from "./resources.js";

export const identity = z.object({ tenant: z.string(), name: z.string(), role }).meta({ id: "Identity" });

export const environmentSummary = z.object({
  name: z.string(),
  adapter: z.string(),
  default: z.boolean(),
  removed: z.literal(true).optional().describe("The config no longer has it"),
});

export const keyRequest = z.strictObject({
  role,
  tenant: name.optional().describe("Default: the caller's"),
  name: z
    .string()
    .regex(
      /^[^\s\p{C}]([^\p{C}]{0,98}[^\s\p{C}])?$/u,
      "must be 1 to 100 printable characters, with no space at the ends",
    )
    .optional()
    .describe("The identity it acts as. Keys of one name are one identity. Default: the key's id"),
  expiresInDays: z.number().positive().max(36_500).optional().describe("Default: it never expires"),
});

export const createdKey = apiKey.extend({ key: z.string().describe("Shown only here") }).meta({ id: "CreatedKey" });

export const linkRequest = z.strictObject({
  workspace: name,
  version: versionRef.default("head").describe("The link stays on the version that this names when it is made"),
  path,
  ttlSeconds: z
    .number()
    .positive()
    .max(7 * 86_400)
    .default(3600),
});

export const link = z.object({ url: z.string(), expiresAt: time }).meta({ id: "Link" });

/** Every error. Other members carry the error's own facts, such as the winner of a lost race. */
export const problem = z
  .looseObject({ title: z.string(), status: z.int(), code: errorCode, detail: z.string() })
  .meta({ id: "Problem" });

export type Identity = z.output<typeof identity>;
export type EnvironmentSummary = z.output<typeof environmentSummary>;
export type KeyRequest = z.input<typeof keyRequest>;
export type CreatedKey = z.output<typeof createdKey>;
export type LinkRequest = z.input<typeof linkRequest>;
export type Link = z.output<typeof link>;
export type Problem = z.output<typeof problem>;
