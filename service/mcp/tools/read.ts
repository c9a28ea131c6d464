import { isUtf8 } from "node:buffer";
import { z } from "zod";
import { hasCode } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import { parsePath } from "../../../exporters/format/names.js";
import { type HandoffClient, HandoffError } from "../../client/index.js";
import { numberedLines, pieceOf } from "../excerpt.js";
import { filePath, where } from "../inputs.js";
import { digestOf } from "../known-files.js";
import { locate, READS_ONLY } from "../locate.js";
import type { Toolbox, ToolResult } from "../toolbox.js";

/** A file is verified whole, in memory, before any of it is shown. */
const MAX_READ_BYTES = 32 * MIB;
/** As base64 this is 5 MB, the most that some models take. A larger image would fail the agent's whole request. */
const MAX_IMAGE_BYTES = 3_750_000;
/** The formats that models take, by their first bytes in hex. An image under the wrong type fails a request too. */
const IMAGE_TYPES = {
  "image/png": /^89504e470d0a1a0a/,
  "image/jpeg": /^ffd8ff/,
  "image/gif": /^474946383[79]61/,
  "image/webp": /^52494646.{8}57454250/,
};

const NOT_TEXT = "It is not UTF-8, so this text has lost bytes. Read it as base64, and never write this text back.";
const CHANGED = "It has changed since you began to read it. Read it again from offset 0.";
const LINES_CHANGED = "It has changed since you read it from its start, so other lines may differ from what you saw.";

interface Wanted {
  startLine?: number;
  endLine?: number;
  offset: number;
  encoding?: "utf8" | "base64";
}

export function addReadTool(tools: Toolbox, client: HandoffClient): void {
  const { files } = client;

  tools.add("read", {
    description:
      "Read a stored file. With startLine or endLine you get those lines, numbered: use that for code. " +
      "Without, you get the plain text. A long answer comes in pieces: pass nextLine back as startLine, or " +
      "nextOffset as offset. A PNG, JPEG, GIF or WebP comes as an image.",
    input: {
      path: filePath,
      startLine: z.int().min(1).optional().describe("The first line, counted from 1"),
      endLine: z.int().min(1).optional().describe("The last line. Default: the end"),
      offset: z.int().min(0).default(0).describe("In characters, not lines"),
      encoding: z.enum(["utf8", "base64"]).optional().describe("Default: utf8"),
      ...where,
    },
    annotations: READS_ONLY,
    async call(input, { signal }) {
      assertConsistent(input);
      const { workspace, source, path } = await locate(tools, client, input);
      const atHead = input.version === undefined && input.operation === undefined;
      const { items } = await files.list(source, { path, limit: 1 }).catch((error) => {
        if (atHead && hasCode(error, "path_not_found", "workspace_not_found")) tools.files.set(workspace, path, null);
        throw error;
      });
      const [entry] = items;
      if (entry?.type === "file" && entry.size > MAX_READ_BYTES && entry.path === parsePath(path)) {
        const message = `read takes files up to ${MAX_READ_BYTES / MIB} MiB; run head or grep`;
        throw new HandoffError("limit_exceeded", message);
      }
      const bytes = await files.read(source, path, { signal });
      const shown = imageOf(bytes, input) ?? textOf(bytes, input);
      const digest = digestOf(bytes);
      // Neither an older version nor a later piece shows the agent what the file holds now.
      const fromStart = input.offset === 0 && (input.startLine ?? 1) === 1;
      const known = tools.files.get(workspace, path);
      if (!signal.aborted && (known === undefined || (atHead && fromStart))) tools.files.set(workspace, path, digest);
      const changed = atHead && !fromStart && known !== undefined && known !== digest;
      const next = changed && { next: input.offset > 0 ? CHANGED : LINES_CHANGED };
      return { ...shown, facts: { path: input.path, bytes: bytes.length, digest, ...shown.facts, ...next } };
    },
  });
}

function byLine({ startLine, endLine }: Wanted): boolean {
  return startLine !== undefined || endLine !== undefined;
}

function assertConsistent(wanted: Wanted): void {
  const { startLine = 1, endLine = startLine, offset, encoding } = wanted;
  if (endLine < startLine) throw new HandoffError("invalid_request", "endLine is before startLine");
  if (byLine(wanted) && (offset > 0 || encoding === "base64")) {
    throw new HandoffError("invalid_request", "a range of lines cannot be combined with offset or base64");
  }
}

function imageOf(bytes: Buffer, { offset, encoding }: Wanted): ToolResult | undefined {
  const [mimeType] = Object.entries(IMAGE_TYPES).find(([, start]) => start.test(bytes.toString("hex", 0, 12))) ?? [];
  if (!mimeType || offset > 0 || encoding !== undefined || isUtf8(bytes)) return undefined;
  if (bytes.length > MAX_IMAGE_BYTES) {
    const message = `this image has ${bytes.length} bytes, and at most ${MAX_IMAGE_BYTES} are shown; make a smaller copy with run`;
    throw new HandoffError("limit_exceeded", message);
  }
  return { facts: { mimeType }, image: { mimeType, data: bytes.toString("base64") } };
}

function textOf(bytes: Buffer, wanted: Wanted): ToolResult {
  const { startLine = 1, endLine = Number.POSITIVE_INFINITY, offset, encoding = "utf8" } = wanted;
  const whole = bytes.toString(encoding);
  const { text, ...facts } = byLine(wanted) ? numberedLines(whole, startLine, endLine) : pieceOf(whole, offset);
  return { text, facts: { ...facts, warning: encoding === "utf8" && !isUtf8(bytes) ? NOT_TEXT : undefined } };
}
