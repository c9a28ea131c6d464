import { z } from "zod";
import { HandoffError, hasCode } from "../../../common/errors.js";
import { labelled } from "../../../exporters/format/digest.js";
import { MAX_TREE_BYTES } from "../../../exporters/format/limits.js";
import { splitPath } from "../../../exporters/format/names.js";
import { encodeNode, type TreeRef } from "../../../exporters/format/tree.js";
import { operation } from "../../api/operation.js";
import { name, path, type RequestOf } from "../../api/requests.js";
import { NEW_FILE_MODE } from "../../workspaces/tree-editor.js";
import type { Exchange } from "../exchange.js";
import { flag, versionRef, wait } from "../parameters.js";
import { AGENTS, type Call, type Route, route } from "../route.js";
import { idempotencyKeyOf, submitted } from "./submission.js";

const importQuery = {
  task: name.default("main"),
  requireApproval: flag.default(false),
  overwrite: flag.default(false),
  baseVersion: versionRef.optional(),
  wait: wait(),
};

type ImportCall = Call<{ workspace: string }, z.output<z.ZodObject<typeof importQuery>>>;

/** Ignoring one of these would store other bytes than the caller meant, or skip a condition they set. */
const UNENFORCED_HEADERS = {
  "content-range": "send the whole file",
  "content-encoding": "send the bytes as they are to be stored",
  "if-match": "use ?baseVersion=N to replace only what you have seen",
  "if-unmodified-since": "use ?baseVersion=N to replace only what you have seen",
  "if-none-match": "an existing file is kept unless you pass ?overwrite=true",
};

function refuseUnenforced(exchange: Exchange, allowed?: keyof typeof UNENFORCED_HEADERS): void {
  for (const [header, fix] of Object.entries(UNENFORCED_HEADERS)) {
    if (header === allowed || (exchange.header(header) ?? "identity") === "identity") continue;
    throw new HandoffError("invalid_request", `${header}: is not supported on an upload; ${fix}`);
  }
  if (exchange.header("content-type")?.startsWith("multipart/form-data")) {
    throw new HandoffError("invalid_request", "the body is a form; send the bytes themselves, as `curl -T FILE` does");
  }
}

async function submitImport(
  call: ImportCall,
  key: string | undefined,
  tree: TreeRef,
  placement: Pick<RequestOf<"import">, "mode" | "prefix">,
): Promise<Response> {
  const { service, actor, params, exchange } = call;
  const { task, requireApproval, overwrite, baseVersion } = call.query;
  const fields = { task, requireApproval, overwrite, ...placement, ...(baseVersion !== undefined && { baseVersion }) };
  const request = { kind: "import", tree: labelled(tree.node), ...fields } as const;
  await exchange.confirm();
  return submitted(call, await service.operations.submit(actor, params.workspace, request, key));
}

/** That of the file being replaced, as an editor would keep it. */
async function modeFor(
  { service, actor, params, query }: ImportCall,
  path: string,
  executable?: boolean,
): Promise<number> {
  const found = await service.workspaces
    .version(actor, params.workspace, query.baseVersion ?? "head")
    .catch((error) => {
      if (!hasCode(error, "workspace_not_found")) throw error;
    });
  const existing = found ? await service.content(actor).reader.lookup(found.tree, path) : undefined;
  const mode = existing?.type === "file" ? existing.mode : NEW_FILE_MODE;
  if (executable === undefined) return mode;
  return executable ? mode | ((mode & 0o444) >> 2) | 0o100 : mode & 0o666;
}

export const importRoutes: Route[] = [
  route({
    method: "POST",
    path: "/v1/workspaces/{workspace}/imports",
    id: "importArchive",
    summary: "Import a zip or a tar (plain, gzip, zstd, xz or bzip2), creating the workspace if need be",
    access: AGENTS,
    idempotent: true,
    query: { ...importQuery, mode: z.enum(["overlay", "replace"]).default("overlay"), prefix: path.default(".") },
    uploads: "application/x-tar",
    status: 201,
    answer: operation,
    async handle(call) {
      const { service, actor, exchange, query } = call;
      const key = idempotencyKeyOf(exchange);
      // Compression is recognised by its first bytes, whichever header announces it.
      refuseUnenforced(exchange, "content-encoding");
      const { storeArchive, MAX_ARCHIVE_BYTES } = await import("../../files/archives/archive-import.js");
      const { tree, skipped } = await storeArchive(service.content(actor), exchange.upload(MAX_ARCHIVE_BYTES));
      const response = await submitImport(call, key, tree, { mode: query.mode, prefix: query.prefix });
      if (skipped > 0) response.headers.set("handoff-skipped-entries", String(skipped));
      return response;
    },
  }),
  route({
    method: "PUT",
    path: "/v1/workspaces/{workspace}/files/{path}",
    id: "importFile",
    summary: "Import one file of any size, creating the workspace if need be",
    access: AGENTS,
    idempotent: true,
    query: { ...importQuery, executable: flag.optional().describe("Default: as the file it replaces, else false") },
    uploads: "application/octet-stream",
    status: 201,
    answer: operation,
    async handle(call) {
      const { service, actor, exchange, params, query } = call;
      const key = idempotencyKeyOf(exchange);
      refuseUnenforced(exchange);
      const parents = splitPath(params.path);
      const name = parents.pop();
      if (!name || new URL(exchange.request.url).pathname.endsWith("/")) {
        throw new HandoffError("invalid_path", "path: must name a file, not a folder");
      }
      const mode = await modeFor(call, params.path, query.executable);
      const stage = service.content(actor).stage();
      const bytes = await stage.addFile(exchange.upload(MAX_TREE_BYTES));
      const folder = encodeNode([{ type: "file", name, mode, mtime: service.context.now() * 1000, ...bytes }]);
      await stage.addNode(folder.ref.node, folder.bytes);
      await stage.finish();
      return submitImport(call, key, folder.ref, { mode: "overlay", prefix: parents.join("/") || "." });
    },
  }),
];
