import { HandoffError } from "../../common/errors.js";
import { parsePath, splitPath } from "../../exporters/format/names.js";
import type { Link, LinkRequest } from "../api/access.js";
import type { DiffEntry, Match, TreeEntry } from "../api/files.js";
import type { Operation } from "../api/operation.js";
import type { VersionRef } from "../api/requests.js";
import {
  type Abortable,
  type ApiConnection,
  collect,
  type Listing,
  type Paging,
  type Reply,
  route,
} from "./connection.js";
import { idempotencyHeader, type SubmitOptions } from "./operations.js";
import type { RequestBody } from "./transport.js";

/** A version (default: the head), or what an operation left, which includes salvage. */
export type Source = { workspace: string; version?: VersionRef } | { operation: string };

export interface UploadOptions extends SubmitOptions {
  overwrite?: boolean;
  baseVersion?: VersionRef;
  task?: string;
  requireApproval?: boolean;
}

export interface SearchOptions extends Paging {
  /** Only this file, or what this folder holds. */
  path?: string;
  glob?: string;
  /** Whether the pattern is a JavaScript regular expression. By default it is plain text. */
  regex?: boolean;
  ignoreCase?: boolean;
}

export class Files {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** A `path` that names a file lists that file. With `glob`, it lists what matches at any depth. */
  list(
    source: Source,
    options: Paging & { path?: string; recursive?: boolean; glob?: string } = {},
  ): Listing<TreeEntry> {
    return this.#api.list(`${routeOf(source)}/tree`, options);
  }

  /** The lines of text files that match. A page can be short, or empty, and still have a `nextCursor`. */
  search(source: Source, pattern: string, options: SearchOptions = {}): Listing<Match> {
    return this.#api.list(`${routeOf(source)}/search`, { ...options, pattern });
  }

  /** A version against `from` (default: the one before), or an operation against its base. `gitAsOne` folds a `.git`. */
  diff(
    source: Source,
    options: Paging & { from?: VersionRef; path?: string; patch?: boolean; gitAsOne?: boolean } = {},
  ): Listing<DiffEntry> {
    return this.#api.list(`${routeOf(source)}/diff`, options);
  }

  /** The whole file in memory, verified. */
  async read(source: Source, path: string, { signal }: Abortable = {}): Promise<Buffer> {
    return this.#api.send("GET", routeOf(source) + fileRoute(path), { signal }, (reply) => collect(verified(reply)));
  }

  /** A file of any size, as it arrives. The stream throws at its end unless the whole was verified. */
  async stream(source: Source, path: string, { signal }: Abortable = {}): Promise<AsyncIterable<Uint8Array>> {
    return this.#api.send("GET", routeOf(source) + fileRoute(path), { signal }, async (reply) => verified(reply));
  }

  /** Saves a file of any size. `destination` appears, or is replaced, only once its bytes are verified. */
  async download(source: Source, path: string, destination: string, { signal }: Abortable = {}): Promise<void> {
    const { saveWhole } = await import("./save.js");
    const url = routeOf(source) + fileRoute(path);
    await this.#api.send("GET", url, { signal }, (reply) => saveWhole(destination, verified(reply)));
  }

  /** A tar, whose chunks the service verifies as it goes. The stream throws at its end unless all of it arrived. */
  async archive(
    source: Source,
    { signal, ...query }: Abortable & { path?: string; gzip?: boolean; prefix?: string } = {},
  ): Promise<AsyncIterable<Uint8Array>> {
    const { wholeArchive } = await import("./whole-archive.js");
    return this.#api.send("GET", `${routeOf(source)}/archive`, { query, signal }, async ({ body }) =>
      wholeArchive(body, query.gzip === true),
    );
  }

  /** Imports one file of any size. Returns once the import is submitted. A stream is never resent. */
  async upload(
    workspace: string,
    path: string,
    content: RequestBody,
    options: UploadOptions & { executable?: boolean } = {},
  ): Promise<Operation> {
    return this.#import("PUT", route`/workspaces/${workspace}` + fileRoute(path), content, options);
  }

  /** Imports a zip, or a tar (plain, gzip, zstd, xz or bzip2). Returns once submitted. A stream is never resent. */
  importTar(
    workspace: string,
    tar: Uint8Array | AsyncIterable<Uint8Array>,
    options: UploadOptions & { mode?: "overlay" | "replace"; prefix?: string } = {},
  ): Promise<Operation> {
    return this.#import("POST", route`/workspaces/${workspace}/imports`, tar, options);
  }

  /** An expiring address for one file of one version, which needs no key. */
  link(request: LinkRequest): Promise<Link> {
    return this.#api.post("/links", request, { repeatable: true });
  }

  #import(method: string, path: string, body: RequestBody, options: UploadOptions): Promise<Operation> {
    const { idempotencyKey, signal, ...query } = options;
    const headers = { "content-type": "application/octet-stream", ...idempotencyHeader(idempotencyKey) };
    return this.#api.json(method, path, { query, body, headers, signal, repeatable: true });
  }
}

function routeOf(source: Source): string {
  if ("operation" in source) return route`/operations/${source.operation}`;
  return route`/workspaces/${source.workspace}/versions/${source.version ?? "head"}`;
}

function fileRoute(path: string): string {
  const names = splitPath(parsePath(path));
  if (names.length === 0) throw new HandoffError("invalid_path", "name a file, not the workspace's root");
  return `/files/${names.map(encodeURIComponent).join("/")}`;
}

/** Passes the body on, and throws at its end unless it hashed to what the service promised. */
async function* verified({ header, body }: Reply): AsyncGenerator<Uint8Array> {
  const hash = process.getBuiltinModule("crypto").createHash("sha256");
  for await (const chunk of body) {
    hash.update(chunk);
    yield chunk;
  }
  const promised = /sha-256=:([^:]+):/.exec(header("repr-digest") ?? "")?.[1];
  if (!promised) {
    throw new HandoffError("unexpected_answer", "a download has no Repr-Digest header; check any proxy on the way");
  }
  const expected = Buffer.from(promised, "base64").toString("hex");
  const observed = hash.digest("hex");
  if (observed !== expected) {
    const detail = `expected sha256:${expected} but downloaded sha256:${observed}`;
    throw new HandoffError("content_corrupt", `the download ended early or was changed on its way: ${detail}`);
  }
}
