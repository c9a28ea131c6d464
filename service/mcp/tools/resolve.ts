import { z } from "zod";
import { HandoffError } from "../../../common/errors.js";
import { parsePath } from "../../../exporters/format/names.js";
import type { ConflictSides } from "../../api/merges.js";
import { describeSide, sidesAsPatches } from "../../client/conflict-text.js";
import type { HandoffClient } from "../../client/index.js";
import { ANSWER_CHARACTERS, Excerpt } from "../excerpt.js";
import { cursor, operationId } from "../inputs.js";
import { reportOn } from "../outcome.js";
import { workspacePath } from "../paths.js";
import type { Toolbox, ToolResult } from "../toolbox.js";

const CONFLICTS_PER_PAGE = 20;
/** A longer file is shown as two patches, which say the same in fewer tokens. */
const WHOLE_CHARACTERS = 6000;
const SIDES = { base: "base", operation: "operation (yours)", head: "head (theirs)" } as const;

const CHOOSE =
  "Call resolve again with this head and a choice for every path. To combine a long file, choose head, and then edit it.";

const choice = z.union([
  z.enum(["operation", "head", "lines"]),
  z.strictObject({ content: z.string(), encoding: z.enum(["utf8", "base64"]).optional() }),
]);

export function addResolveTool(tools: Toolbox, client: HandoffClient): void {
  const { operations, holds } = client;

  async function show(id: string, query: { cursor?: string; limit: number }): Promise<ToolResult> {
    const { head, total, items, nextCursor } = await holds.conflicts(id, query);
    const texts = await Promise.all(items.map((item) => textOf(id, item)));
    const fitting = texts.findLastIndex((_, at) => texts.slice(0, at + 1).join("\n").length <= ANSWER_CHARACTERS) + 1;
    if (items.length > Math.max(fitting, 1)) return show(id, { ...query, limit: Math.max(fitting, 1) });
    const conflicts = items.map(({ path, reason, byLine }) => ({ path, reason, byLine }));
    return {
      facts: { head, total, conflicts, nextCursor: nextCursor ?? undefined, next: CHOOSE },
      text: texts.join("\n"),
    };
  }

  tools.add("resolve", {
    description:
      "End a conflict of your own operation. Call it first with the operation alone, to see the base and both sides " +
      "of each path. Then call it with choices, or give up the whole operation with abandon. Nothing runs again. " +
      "A conflict on the target of a write can only be abandoned; then read the file and write it again.",
    input: {
      operation: operationId,
      choices: z
        .record(z.string(), choice)
        .optional()
        .describe(
          "For each path: operation (yours), head (theirs), lines where byLine is true, or its whole new content",
        ),
      head: z.int().min(0).optional().describe("The head in the answer that showed you the sides"),
      abandon: z.boolean().optional().describe("None of its changes reach the workspace. They stay readable"),
      cursor,
    },
    annotations: { destructiveHint: true, idempotentHint: false, openWorldHint: false },
    waits: true,
    async call({ operation: id, choices, head, abandon, cursor }, call) {
      const { hold, state } = tools.confine(await operations.get(id));
      call.follow(id);
      if (abandon && choices) throw new HandoffError("invalid_request", "give either choices or abandon");
      if (!hold) throw new HandoffError("not_held", `${id} is ${state}, so there is nothing to resolve`);
      if (abandon) {
        const answer = await reportOn(tools, client, await holds.abandon(id, { hold: hold.digest }));
        return { ...answer, isError: false };
      }
      if (!choices) return show(id, { cursor, limit: CONFLICTS_PER_PAGE });
      const byPath = Object.fromEntries(Object.entries(choices).map(([path, side]) => [parsed(path), side]));
      await holds.merge(id, { hold: hold.digest, choices: byPath, head });
      const ended = await operations.wait(id, { timeoutSeconds: call.waitSeconds(), signal: call.signal });
      // The agent has had the command's output already.
      return { ...(await reportOn(tools, client, ended)), text: undefined };
    },
  });
}

function parsed(path: string): string {
  return parsePath(workspacePath(path)) || ".";
}

async function textOf(id: string, conflict: ConflictSides): Promise<string> {
  const whole = Object.entries(SIDES).map(([name, title]) => {
    const side = conflict[name as keyof typeof SIDES];
    const heading = `=== ${conflict.path}: ${title}`;
    if (side?.text === undefined) return `${heading} is ${describeSide(side)}\n`;
    return `${heading}\n${side.text}${/^$|\n$/.test(side.text) ? "" : "\n\\ No newline at end of file\n"}`;
  });
  if (whole.every((text) => text.length <= WHOLE_CHARACTERS)) return whole.join("");
  const rest = (): string => `call read for the head's side, and with operation ${id} for yours`;
  return `=== ${conflict.path}\n${new Excerpt(ANSWER_CHARACTERS / 2, rest).add(await sidesAsPatches(conflict))}\n`;
}
