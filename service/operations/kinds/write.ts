import { Readable } from "node:stream";
import { join as shellWords } from "shlex";
import { labelled, sha256 } from "../../../exporters/format/digest.js";
import type { RequestOf } from "../../api/requests.js";
import { NEW_FILE_MODE } from "../../workspaces/tree-editor.js";
import { changedTarget } from "../guards/if-digest.js";
import type { ActionKind } from "./kind.js";
import { refusal, targetAt } from "./refusals.js";

export function writeKind(request: RequestOf<"write">): ActionKind {
  const { kind, path, ifDigest, environment } = request;
  const bytes = (): Buffer => Buffer.from(request.content, request.encoding);
  // Whoever names the file's digest has read it, and means to replace it.
  const overwrite = request.overwrite || ifDigest !== undefined;
  return {
    runs: "action",
    summary: shellWords([kind, path]),
    operands: [path],
    withoutContent: { ...request, content: "" },
    targets: [path],
    guarded: () => [path],
    bound: () => ({ content: labelled(sha256(bytes())) }),
    refusal: (reader, head) => changedTarget(reader, head, request),
    environment,
    launch: () => ({ action: { kind, path, overwrite }, body: bytes() }),
    async propose(draft) {
      const { editor, content, base } = draft;
      const existing = await targetAt(draft, path, overwrite);
      if (existing?.type === "folder") throw refusal("target_exists", path, "is a folder; delete it first");
      const staging = content.stage();
      const file = await staging.addFile(Readable.from([bytes()]));
      await staging.finish();
      const mode = existing?.type === "file" ? existing.mode : NEW_FILE_MODE;
      return editor.put(base, path, { type: "file", name: "", mode, mtime: editor.mtime, ...file });
    },
  };
}
