import { isUtf8 } from "node:buffer";
import { z } from "zod";
import { hasCode } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { type HandoffClient, HandoffError, type Source } from "../client/index.js";
import { Excerpt } from "./excerpt.js";
import { digestOf } from "./known-files.js";
import { ANSWER_CHARACTERS, type Tools } from "./tools.js";

/** A file is verified whole, in memory, before any of it is shown. */
const MAX_READ_BYTES = 32 * MIB;
const LISTED_ENTRIES = 300;
const DIFFED_PATHS = 100;

const NOT_TEXT = "It is not UTF-8, so this text has lost bytes. Read it as base64, and never write this text back.";
const CHANGED = "It has changed since you began to read it. Read it again from offset 0.";

const where = {
  version: z.int().min(0).optional().describe("Default: the newest"),
  operation: z.string().optional().describe("Instead of a version: what this operation left"),
};
const cursor = z.string().optional().describe("The nextCursor of the previous answer");
const annotations = { readOnlyHint: true, openWorldHint: false };

interface Where {
  workspace?: string;
  version?: number;
  operation?: string;
}

export function addReadingTools(tools: Tools, client: HandoffClient): void {
  const { files } = client;

  async function locate(input: Where): Promise<{ workspace: string; source: Source }> {
    if (input.operation === undefined) {
      const workspace = tools.workspace(input);
      return { workspace, source: { workspace, version: input.version } };
    }
    if (input.version !== undefined)
      throw new HandoffError("invalid_request", "give a version or an operation, not both");
    const { id, workspace } = tools.confine(await client.operations.get(input.operation));
    return { workspace, source: { operation: id } };
  }

  tools.add("read", {
    description: "Read a stored file. A long one comes in pieces: pass nextOffset back as offset.",
    input: {
      path: z.string(),
      offset: z.int().min(0).default(0).describe("In characters"),
      encoding: z.enum(["utf8", "base64"]).default("utf8"),
      ...where,
    },
    annotations,
    async call({ path, offset, encoding, ...input }, { signal }) {
      const { workspace, source } = await locate(input);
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

  tools.add("list", {
    description: "List a stored folder: each line has the type, the size in bytes and the path.",
    input: { path: z.string().optional(), recursive: z.boolean().optional(), cursor, ...where },
    annotations,
    async call({ path, recursive, cursor, ...input }) {
      const { source } = await locate(input);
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
    annotations,
    async call({ from, path, patch, cursor, ...input }) {
      const { source } = await locate(input);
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

function bounded(lines: string[]): string {
  return String(new Excerpt(ANSWER_CHARACTERS).add(lines.join("\n")));
}
