import { z } from "zod";
import type { HandoffClient } from "../../client/index.js";
import { bounded } from "../excerpt.js";
import { cursor, where } from "../inputs.js";
import { locate, READS_ONLY } from "../locate.js";
import type { Toolbox } from "../toolbox.js";

const LISTED_ENTRIES = 300;
const DIFFED_PATHS = 100;

export function addBrowseTools(tools: Toolbox, client: HandoffClient): void {
  const { files } = client;

  tools.add("list", {
    description: "List a stored folder: each line has the type, the size in bytes and the path.",
    input: { path: z.string().optional(), recursive: z.boolean().optional(), cursor, ...where },
    annotations: READS_ONLY,
    async call({ path, recursive, cursor, ...input }) {
      const { source } = await locate(tools, client, input);
      const { items, nextCursor } = await files.list(source, { path, recursive, cursor, limit: LISTED_ENTRIES });
      const lines = items.map(
        ({ type, size, path, target }) => `${type} ${size} ${path}${target ? ` -> ${target}` : ""}`,
      );
      return { facts: { entries: items.length, nextCursor: nextCursor ?? undefined }, text: bounded(lines) };
    },
  });

  tools.add("diff", {
    description: "Show what changed, with patches: a version against an earlier one, or an operation against its base.",
    input: {
      from: z.int().min(0).optional().describe("Default: the version before"),
      path: z.string().optional().describe("Only at and below this path"),
      patch: z.boolean().default(true),
      cursor,
      ...where,
    },
    annotations: READS_ONLY,
    async call({ from, path, patch, cursor, ...input }) {
      const { source } = await locate(tools, client, input);
      const { items, nextCursor } = await files.diff(source, { from, path, patch, cursor, limit: DIFFED_PATHS });
      // The paths come first, so that a cut takes from the patches.
      const lines = [
        ...items.map(({ change, path }) => `${change} ${path}`),
        ...items.flatMap((item) => item.patch ?? []),
      ];
      return { facts: { changes: items.length, nextCursor: nextCursor ?? undefined }, text: bounded(lines) };
    },
  });
}
