import { z } from "zod";
import { type HandoffClient, HandoffError } from "../../client/index.js";
import { filePath } from "../inputs.js";
import { pathIn } from "../paths.js";
import { carryOut } from "../submitting.js";
import type { Toolbox } from "../toolbox.js";

const replacement = {
  old: z.string().describe("The exact text to replace, with its indentation and without line numbers"),
  new: z.string().describe("What takes its place"),
  all: z.boolean().optional().describe("Replace it wherever it is. Otherwise it must be there exactly once"),
};

export function addChangeTools(tools: Toolbox, client: HandoffClient): void {
  tools.add("write", {
    description:
      "Write one file, making its folders. It refuses to replace a file unless overwrite is true, " +
      "and even then if the file has changed since you last read or wrote it.",
    input: {
      path: filePath,
      content: z.string(),
      encoding: z.enum(["utf8", "base64"]).optional(),
      overwrite: z.boolean().optional(),
      ifDigest: z.string().optional().describe("Replace only a file with this digest. Default: the one you last saw"),
    },
    annotations: { destructiveHint: true, openWorldHint: false },
    waits: true,
    async call({ content, encoding, overwrite, ifDigest, ...input }, call) {
      const workspace = tools.workspace(input);
      const path = await pathIn(client, workspace, input.path);
      const expected = ifDigest ?? (overwrite ? tools.files.get(workspace, path) : undefined);
      // A file that it saw to be absent and that is there now is someone else's.
      const guard = expected === null ? { overwrite: false } : { overwrite, ifDigest: expected };
      return carryOut(tools, client, call, {
        workspace,
        request: { kind: "write", path, content, encoding, ...guard },
      });
    },
  });

  tools.add("edit", {
    description:
      "Replace text in a stored file, keeping everything else, and show the diff. " +
      "Give old and new, or edits for several replacements, which are all made or none.",
    input: {
      path: filePath,
      ...z.object(replacement).partial().shape,
      edits: z.array(z.strictObject(replacement)).optional().describe("Each is made to the result of the one before"),
      ifDigest: z.string().optional().describe("Edit only a file with this digest, as read gave it"),
    },
    annotations: { destructiveHint: true, openWorldHint: false },
    waits: true,
    async call({ old, new: fresh, all, edits: several, ifDigest, ...input }, call) {
      const one = old !== undefined && fresh !== undefined ? [{ old, new: fresh, all }] : undefined;
      const edits = several ?? one;
      if (!edits || (several && (old ?? fresh ?? all) !== undefined)) {
        throw new HandoffError("invalid_request", "give either old and new, or edits");
      }
      const workspace = tools.workspace(input);
      const path = await pathIn(client, workspace, input.path);
      return carryOut(tools, client, call, { workspace, request: { kind: "edit", path, edits, ifDigest } });
    },
  });

  tools.add("patch", {
    description:
      "Apply a unified diff, as git diff prints it, to one or more stored files: all of it or none. " +
      "It can create, delete and rename files. Context lines and each hunk's counts must be exact; line numbers may be off.",
    input: { patch: z.string() },
    annotations: { destructiveHint: true, openWorldHint: false },
    waits: true,
    call: async ({ patch, ...input }, call) =>
      carryOut(tools, client, call, { workspace: tools.workspace(input), request: { kind: "patch", patch } }),
  });
}
