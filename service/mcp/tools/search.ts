import { z } from "zod";
import type { HandoffClient } from "../../client/index.js";
import { pageThatFits } from "../excerpt.js";
import { cursor, where } from "../inputs.js";
import { locate, READS_ONLY } from "../locate.js";
import { pathIn } from "../paths.js";
import type { Toolbox } from "../toolbox.js";

const LISTED_MATCHES = 100;
const LISTED_PATHS = 300;

const MORE = "There may be more. Repeat the call with nextCursor as cursor, or narrow it.";
const NONE = "Nothing matches in the stored files. Excluded and carried files are not among them; run reaches those.";
const GLOB = "Such as *.ts, which matches at any depth, or src/**/*.{js,ts}";

export function addSearchTools(tools: Toolbox, client: HandoffClient): void {
  const { files } = client;

  tools.add("grep", {
    description:
      "Search the stored text files. Each line of the answer is path:line:text. " +
      "It needs no sandbox, so it is quicker than run and works while a command is going.",
    input: {
      pattern: z.string().describe("A JavaScript regular expression, matched against each line"),
      path: z.string().optional().describe("Only this file or folder"),
      glob: z.string().optional().describe(`Only files that match. ${GLOB}`),
      regex: z.boolean().default(true).describe("False takes the pattern as plain text"),
      ignoreCase: z.boolean().optional(),
      cursor,
      ...where,
    },
    annotations: READS_ONLY,
    async call({ pattern, regex, ignoreCase, cursor, ...input }) {
      const { workspace, source, path } = await locate(tools, client, input);
      const scope = await scopeOf(client, workspace, path, input.glob);
      const { count, nextCursor, text } = await pageThatFits(
        LISTED_MATCHES,
        (limit) => files.search(source, pattern, { ...scope, regex, ignoreCase, cursor, limit }),
        ({ path, line, text, truncated }) => `${path}:${line}:${text}${truncated ? " [part of a long line]" : ""}`,
      );
      return { facts: { matches: count, nextCursor, next: adviceOf(count, nextCursor, cursor) }, text };
    },
  });

  tools.add("glob", {
    description: "Find stored files by name. Each line of the answer is a path; a folder's ends with a slash.",
    input: {
      pattern: z.string().describe(GLOB),
      path: z.string().optional().describe("The folder to look in"),
      cursor,
      ...where,
    },
    annotations: READS_ONLY,
    async call({ pattern, cursor, ...input }) {
      const { workspace, source, path } = await locate(tools, client, input);
      const scope = await scopeOf(client, workspace, path, pattern);
      const { count, nextCursor, text } = await pageThatFits(
        LISTED_PATHS,
        (limit) => files.list(source, { ...scope, cursor, limit }),
        ({ path, type }) => (type === "folder" ? `${path}/` : path),
      );
      return { facts: { entries: count, nextCursor, next: adviceOf(count, nextCursor, cursor) }, text };
    },
  });
}

/** An absolute glob starts at the workspace's root, whatever folder is named beside it. */
async function scopeOf(
  client: HandoffClient,
  workspace: string,
  path: string | undefined,
  given: string | undefined,
): Promise<{ path?: string; glob?: string }> {
  const glob = await pathIn(client, workspace, given);
  return glob === given ? { path, glob } : { glob };
}

function adviceOf(count: number, nextCursor: string | undefined, cursor: string | undefined): string | undefined {
  if (nextCursor) return MORE;
  return count === 0 && !cursor ? NONE : undefined;
}
