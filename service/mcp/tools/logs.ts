import { z } from "zod";
import type { HandoffClient } from "../../client/index.js";
import { pieceOf } from "../excerpt.js";
import { operationId } from "../inputs.js";
import { READS_ONLY } from "../locate.js";
import type { Toolbox } from "../toolbox.js";

/** How much of a long line is shown before the text that was asked for. */
const LEAD_CHARACTERS = 1000;

export function addLogsTool(tools: Toolbox, { operations }: HandoffClient): void {
  tools.add("logs", {
    description:
      "Read what a command has printed, such as the part that its answer left out. " +
      "A long log comes in pieces: pass nextOffset back as offset.",
    input: {
      operation: operationId,
      stream: z.enum(["stdout", "stderr"]).default("stdout"),
      offset: z.int().min(0).default(0).describe("In characters"),
      find: z.string().min(1).max(200).optional().describe("Start at the first line after offset that has this text"),
    },
    annotations: READS_ONLY,
    async call({ operation, stream, offset, find }, { signal }) {
      const { id, state } = tools.confine(await operations.get(operation));
      let whole = "";
      for await (const chunk of operations.logs(id, { signal })) if (chunk.stream === stream) whole += chunk.text;
      const facts = { operation: id, state, stream, characters: whole.length };
      const found = find === undefined ? offset : whole.indexOf(find, offset);
      if (found === -1) return { facts: { ...facts, found: false } };
      const start = Math.min(found, Math.max(offset, whole.lastIndexOf("\n", found - 1) + 1, found - LEAD_CHARACTERS));
      const { text, nextOffset } = pieceOf(whole, start);
      return { facts: { ...facts, offset: start, nextOffset }, text };
    },
  });
}
