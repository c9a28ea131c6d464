import { z } from "zod";
import { time } from "./operation.js";

export const previewRequest = z.strictObject({
  port: z
    .int()
    .min(1)
    .max(65_535)
    .optional()
    .describe("Default: the port that it was started with, or else the only one that it listens on"),
  ttlSeconds: z
    .number()
    .positive()
    .max(7 * 86_400)
    .default(3600),
  keepHost: z.boolean().default(false).describe("Send the server the preview's own Host, instead of localhost:PORT"),
});

export const preview = z
  .object({
    url: z.string().describe("Whoever has it reaches the server, with no key. Shown only here"),
    process: z.string(),
    port: z.int(),
    expiresAt: time,
  })
  .meta({ id: "Preview" });

export const revokedPreviews = z.object({ revoked: z.int() });

export type PreviewRequest = z.input<typeof previewRequest>;
export type ValidPreviewRequest = z.output<typeof previewRequest>;
export type Preview = z.output<typeof preview>;
export type RevokedPreviews = z.output<typeof revokedPreviews>;
