import { z } from "zod";
import { diffEntry, treeEntry } from "./files.js";
import { conflict, mergeNote } from "./operation.js";
import { digest } from "./requests.js";

export const mergePreview = z
  .object({
    from: z.object({ workspace: z.string(), version: z.int() }),
    head: z.int().describe("The version that it was merged with"),
    upToDate: z.boolean().describe("The source has changed nothing since the merge base"),
    changes: z.array(diffEntry).describe("The first 1,000 changes to the head, apart from the conflicts"),
    moreChanges: z.boolean(),
    conflicts: z.array(conflict).describe("What it would be held for"),
    notes: z.array(mergeNote),
  })
  .meta({ id: "MergePreview" });

const side = z
  .object({ entry: treeEntry, text: z.string().optional().describe("Of a UTF-8 file of up to 1 MiB") })
  .nullable()
  .describe("Null: the path is absent there");

const conflictSides = conflict.extend({
  byLine: z.boolean().describe("Whether the choice `lines` would end it"),
  base: side,
  operation: side,
  head: side,
  differences: z
    .array(diffEntry)
    .optional()
    .describe(
      "With `diff`, unless bytes are lost: from the head's side to the operation's, for all that a choice moves",
    ),
  moreDifferences: z.boolean().optional(),
});

export const conflictPage = z
  .object({
    hold: digest,
    head: z.int().describe("The version that these conflicts are with. Name it when you choose"),
    total: z.int(),
    items: z.array(conflictSides),
    nextCursor: z.string().nullable(),
  })
  .meta({ id: "ConflictPage" });

export type MergePreview = z.output<typeof mergePreview>;
export type ConflictSides = z.output<typeof conflictSides>;
export type ConflictPage = z.output<typeof conflictPage>;
