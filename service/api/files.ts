import { z } from "zod";
import { failure, time } from "./operation.js";
import { digest } from "./requests.js";
import { version } from "./resources.js";

export const treeEntry = z
  .object({
    path: z.string(),
    type: z.enum(["file", "folder", "link"]),
    mode: z.int().nullable().describe("Permission bits; null for a link"),
    size: z.int().describe("For a folder, the bytes in all files below it"),
    digest: digest.describe("For a file, what sha256sum prints"),
    target: z.string().nullable(),
    modifiedAt: time,
  })
  .meta({ id: "TreeEntry" });

export const diffEntry = z
  .object({
    path: z.string(),
    change: z.enum(["added", "removed", "modified"]),
    before: treeEntry.nullable(),
    after: treeEntry.nullable(),
    patch: z
      .string()
      .optional()
      .describe("A unified diff, if one was asked for and the text of a file or link changed"),
    patchOmitted: z.enum(["binary", "too_large"]).optional().describe("Why changed bytes have no patch"),
  })
  .meta({ id: "DiffEntry" });

export const match = z
  .object({
    path: z.string(),
    line: z.int().describe("Counted from 1"),
    text: z.string().describe("The line, without its ending"),
    truncated: z.literal(true).optional().describe("`text` is only the part of a long line around the match"),
  })
  .meta({ id: "Match" });

/** A version in a list. One path's history has all the added fields, and `commands` asks for the last two. */
export const listedVersion = version.extend({
  change: diffEntry.shape.change.optional().describe("What this version did to the path"),
  task: z.string().nullish(),
  command: z.string().nullish().describe("What its operation did, as one line"),
});

const treeSummary = z.object({ treeNode: digest, treeDigest: digest, files: z.int(), bytes: z.int() });

export const operationTrees = z.object({
  base: treeSummary.nullable(),
  result: treeSummary.nullable().describe("What it left, before any merge"),
  proposed: treeSummary.nullable().describe("What it would leave, if that is known before it runs"),
  refusal: failure.optional().describe("Why it proposes nothing, where it is sure to be refused"),
});

const MAX_DIGESTS_PER_REQUEST = 50_000;
const hexDigest = z.string().regex(/^[0-9a-f]{64}$/, "must be 64 lowercase hex digits");

export const objectsRequest = z.strictObject({ digests: z.array(hexDigest).max(MAX_DIGESTS_PER_REQUEST) });
export const fetchRequest = objectsRequest.extend({
  verify: z.boolean().default(false).describe("Hash each object here too, trying other copies of a damaged one"),
  compress: z.boolean().default(true).describe("Compress what is cut out of stored blocks; false suits a fast link"),
});
export const missingObjects = z.object({ missing: z.array(z.string()) });

export type TreeEntry = z.output<typeof treeEntry>;
export type Match = z.output<typeof match>;
export type ListedVersion = z.output<typeof listedVersion>;
export type DiffEntry = z.output<typeof diffEntry>;
export type TreeSummary = z.output<typeof treeSummary>;
export type OperationTreeSummaries = z.output<typeof operationTrees>;
export type MissingObjects = z.output<typeof missingObjects>;
