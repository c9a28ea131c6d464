import { isUtf8 } from "node:buffer";
import { z } from "zod";
import { hasCode } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import { type HandoffClient, HandoffError } from "../../client/index.js";
import { ANSWER_CHARACTERS } from "../excerpt.js";
import { where } from "../inputs.js";
import { digestOf } from "../known-files.js";
import { locate, READS_ONLY } from "../locate.js";
import type { Toolbox } from "../toolbox.js";

/** A file is verified whole, in memory, before any of it is shown. */
const MAX_READ_BYTES = 32 * MIB;

const NOT_TEXT = "It is not UTF-8, so this text has lost bytes. Read it as base64, and never write this text back.";
const CHANGED = "It has changed since you began to read it. Read it again from offset 0.";

export function addReadTool(tools: Toolbox, client: HandoffClient): void {
  const { files } = client;

  tools.add("read", {
    description: "Read a stored file. A long one comes in pieces: pass nextOffset back as offset.",
    input: {
      path: z.string(),
      offset: z.int().min(0).default(0).describe("In characters"),
      encoding: z.enum(["utf8", "base64"]).default("utf8"),
      ...where,
    },
    annotations: READS_ONLY,
    async call({ path, offset, encoding, ...input }, { signal }) {
      const { workspace, source } = await locate(tools, client, input);
      const atHead = input.version === undefined && input.operation === undefined;
      const { items } = await files.list(source, { path, limit: 1 }).catch((error) => {
        if (atHead && hasCode(error, "path_not_found", "workspace_not_found")) tools.files.set(workspace, path, null);
        throw error;
      });
      const [entry] = items;
      if (entry?.type === "file" && entry.size > MAX_READ_BYTES) {
        throw new HandoffError(
          "limit_exceeded",
          `read takes files up to ${MAX_READ_BYTES / MIB} MiB; run head or grep`,
        );
      }
      const bytes = await files.read(source, path, { signal });
      const whole = bytes.toString(encoding);
      const text = whole.slice(offset, offset + ANSWER_CHARACTERS).replace(/[\uD800-\uDBFF]$/, "");
      const end = offset + text.length;
      const digest = digestOf(bytes);
      // Neither an older version nor a later piece shows the agent what the file holds now.
      const known = tools.files.get(workspace, path);
      if (!signal.aborted && (known === undefined || (atHead && offset === 0)))
        tools.files.set(workspace, path, digest);
      const facts = {
        path,
        bytes: bytes.length,
        digest,
        nextOffset: end < whole.length ? end : undefined,
        warning: encoding === "utf8" && !isUtf8(bytes) ? NOT_TEXT : undefined,
        next: atHead && offset > 0 && known !== undefined && known !== digest ? CHANGED : undefined,
      };
      return { facts, text };
    },
  });
}
