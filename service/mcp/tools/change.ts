import { z } from "zod";
import type { HandoffClient } from "../../client/index.js";
import { carryOut } from "../submitting.js";
import type { Toolbox } from "../toolbox.js";

export function addChangeTools(tools: Toolbox, client: HandoffClient): void {
  tools.add("write", {
    description:
      "Write one file, making its folders. It refuses to replace a file unless overwrite is true, " +
      "and even then if the file has changed since you last read or wrote it.",
    input: {
      path: z.string(),
      content: z.string(),
      encoding: z.enum(["utf8", "base64"]).optional(),
      overwrite: z.boolean().optional(),
      ifDigest: z.string().optional().describe("Replace only a file with this digest. Default: the one you last saw"),
    },
    annotations: { destructiveHint: true, openWorldHint: false },
    waits: true,
    async call({ path, content, encoding, overwrite, ifDigest, ...input }, call) {
      const workspace = tools.workspace(input);
      const expected = ifDigest ?? (overwrite ? tools.files.get(workspace, path) : undefined);
      // A file that it saw to be absent and that is there now is someone else's.
      const guard = expected === null ? { overwrite: false } : { overwrite, ifDigest: expected };
      return carryOut(tools, client, call, {
        workspace,
        request: { kind: "write", path, content, encoding, ...guard },
      });
    },
  });
}
