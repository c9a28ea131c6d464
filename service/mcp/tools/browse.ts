import { z } from "zod";
import type { HandoffClient } from "../../client/index.js";
import { ANSWER_CHARACTERS, Excerpt, pageThatFits } from "../excerpt.js";
import { cursor, filePath, versionOrTag, where } from "../inputs.js";
import { locate, READS_ONLY } from "../locate.js";
import { pathIn } from "../paths.js";
import type { Toolbox } from "../toolbox.js";

const LISTED_ENTRIES = 300;
const DIFFED_PATHS = 100;
const LISTED_VERSIONS = 50;
const COMMAND_CHARACTERS = 200;

export function addBrowseTools(tools: Toolbox, client: HandoffClient): void {
  const { files, workspaces } = client;

  tools.add("list", {
    description: "List a stored folder: each line has the type, the size in bytes and the path.",
    input: { path: z.string().optional(), recursive: z.boolean().optional(), cursor, ...where },
    annotations: READS_ONLY,
    async call({ recursive, cursor, ...input }) {
      const { source, path } = await locate(tools, client, input);
      const { count, nextCursor, text } = await pageThatFits(
        LISTED_ENTRIES,
        (limit) => files.list(source, { path, recursive, cursor, limit }),
        ({ type, size, path, target }) => `${type} ${size} ${path}${target ? ` -> ${target}` : ""}`,
      );
      return { facts: { entries: count, nextCursor }, text };
    },
  });

  tools.add("diff", {
    description: "Show what changed, with patches: a version against an earlier one, or an operation against its base.",
    input: {
      from: versionOrTag.describe("Default: the version before"),
      path: z.string().optional().describe("Only at and below this path"),
      patch: z.boolean().default(true),
      cursor,
      ...where,
    },
    annotations: READS_ONLY,
    async call({ from, patch, cursor, ...input }) {
      const { source, path } = await locate(tools, client, input);
      const { items, nextCursor } = await files.diff(source, { from, path, patch, cursor, limit: DIFFED_PATHS });
      // The paths come first, so that a cut takes from the patches.
      const lines = [
        ...items.map(({ change, path }) => `${change} ${path}`),
        ...items.flatMap((item) => item.patch ?? []),
      ];
      const rest = items.length > 1 ? "call diff with one path" : "call read on the file";
      const text = String(new Excerpt(ANSWER_CHARACTERS, () => rest).add(lines.join("\n")));
      return { facts: { changes: items.length, nextCursor: nextCursor ?? undefined }, text };
    },
  });

  tools.add("history", {
    description:
      "List the versions that changed a file or folder, newest first, with the task and the command of each. " +
      "Pass a version to read or diff to see it.",
    input: { path: filePath, cursor },
    annotations: READS_ONLY,
    async call({ cursor, ...input }) {
      const workspace = tools.workspace(input);
      const path = await pathIn(client, workspace, input.path);
      const { count, nextCursor, text } = await pageThatFits(
        LISTED_VERSIONS,
        (limit) => workspaces.versions(workspace, { path, cursor, limit }),
        ({ version, change, task, command }) =>
          `version ${version} ${change}${command ? ` by task ${task}: ${command.slice(0, COMMAND_CHARACTERS).replace(/\s+/g, " ")}` : ""}`,
      );
      return { facts: { versions: count, nextCursor }, text };
    },
  });
}
