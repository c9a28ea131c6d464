import type { IncomingMessage } from "node:http";
import { buffer, json } from "node:stream/consumers";
import busboy from "busboy";
import { type Creation, type FakeSandbox, type Provider, Refusal } from "./provider.js";

const BOUNDARY = "DAYTONA-FILE-BOUNDARY";
const MAX_PAGE = 200;

const ROUTES = {
  create: /^POST \/api\/sandbox$/,
  list: /^GET \/api\/sandbox$/,
  get: /^GET \/api\/sandbox\/([^/]+)$/,
  delete: /^DELETE \/api\/sandbox\/([^/]+)$/,
  start: /^POST \/api\/sandbox\/([^/]+)\/start$/,
  stop: /^POST \/api\/sandbox\/([^/]+)\/stop$/,
  archive: /^POST \/api\/sandbox\/([^/]+)\/archive$/,
  activity: /^POST \/api\/sandbox\/([^/]+)\/last-activity$/,
  key: /^GET \/api\/api-keys\/current$/,
  webhooks: /^GET \/api\/webhooks\/organizations\/([^/]+)\/initialization-status$/,
  snapshot: /^GET \/api\/snapshots\/([^/]+)$/,
  execute: /^POST \/toolbox\/([^/]+)\/process\/execute$/,
  upload: /^POST \/toolbox\/([^/]+)\/files\/bulk-upload$/,
  download: /^GET \/toolbox\/([^/]+)\/files\/download$/,
  bulkDownload: /^POST \/toolbox\/([^/]+)\/files\/bulk-download$/,
};

export type Route = keyof typeof ROUTES | "unknown";

export interface FakeRequest {
  route: Route;
  /** The id or name in the path. */
  sandbox: string;
  query: URLSearchParams;
  /** A JSON body. */
  body: Creation & { command: string; paths: string[] };
  /** The parts of an upload. */
  files: { path: string; bytes: Buffer }[];
  /** Whose key it carries. */
  organization?: string;
}

export interface Answer {
  status: number;
  headers?: Record<string, string>;
  /** Sent as it is if it is bytes, and otherwise as JSON. */
  body: unknown;
}

export async function readRequest(message: IncomingMessage, keys: Map<string, string>): Promise<FakeRequest> {
  const url = new URL(message.url ?? "/", "http://127.0.0.1");
  const line = `${message.method} ${url.pathname}`;
  const [route, pattern] = Object.entries(ROUTES).find(([, candidate]) => candidate.test(line)) ?? ["unknown"];
  const hasJson = message.headers["content-type"]?.includes("json") && Number(message.headers["content-length"]) > 0;
  return {
    route: route as Route,
    sandbox: decodeURIComponent(pattern?.exec(line)?.[1] ?? ""),
    query: url.searchParams,
    body: (hasJson ? await json(message) : {}) as FakeRequest["body"],
    files: route === "upload" ? await readFiles(message) : [],
    organization: keys.get(message.headers.authorization?.replace("Bearer ", "") ?? ""),
  };
}

function readFiles(message: IncomingMessage): Promise<FakeRequest["files"]> {
  return new Promise((resolve, reject) => {
    const paths = new Map<string, string>();
    const files: Promise<FakeRequest["files"][number]>[] = [];
    const parser = busboy({ headers: message.headers });
    parser.on("field", (name, value) => paths.set(name, value));
    parser.on("file", (name, stream) => {
      const path = paths.get(name.replace(/file$/, "path"));
      if (!path) return reject(new Refusal(400, `${name} came before its path`));
      files.push(buffer(stream).then((bytes) => ({ path, bytes })));
    });
    parser.on("close", () => resolve(Promise.all(files))).on("error", reject);
    message.on("error", reject).pipe(parser);
  });
}

/** Does what a request asks. Throws `Refusal`. */
export async function answer(provider: Provider, url: string, request: FakeRequest): Promise<Answer> {
  const { route, organization, query } = request;
  if (!organization) throw new Refusal(401, "Invalid credentials");
  const describe = ({ id, name, state, desiredState, errorReason, organizationId, creation }: FakeSandbox) => ({
    ...{ labels: {}, ...creation },
    ...{ id, name, state, desiredState, errorReason, organizationId, toolboxProxyUrl: `${url}/toolbox` },
  });
  if (route === "key")
    return ok({ name: "key", ...(provider.keysNameOrganization && { organizationId: organization }) });
  if (route === "webhooks") {
    if (request.sandbox !== organization) throw new Refusal(403, "Invalid authentication context");
    if (!provider.withWebhooks.has(organization)) throw new Refusal(404, "Webhook initialization status not found");
    return ok({ organizationId: organization });
  }
  if (route === "snapshot") {
    const name = request.sandbox;
    if (!provider.images[name]) throw new Refusal(404, `no snapshot ${name}`);
    return ok({ name, state: provider.snapshotStates.get(name) ?? "active" });
  }
  if (route === "create") return ok(describe(provider.create(organization, request.body)));
  if (route === "list") {
    const labels = Object.entries(JSON.parse(query.get("labels") ?? "{}"));
    const matches = [...provider.sandboxes.values()].filter(
      ({ id, organizationId, creation }) =>
        organizationId === organization &&
        id.startsWith(query.get("id") ?? "") &&
        labels.every(([name, value]) => creation.labels?.[name] === value),
    );
    const from = Number(query.get("cursor") ?? 0);
    const to = from + Math.min(Number(query.get("limit") ?? 100), MAX_PAGE);
    return ok({ items: matches.slice(from, to).map(describe), nextCursor: to < matches.length ? String(to) : null });
  }

  const sandbox = provider.get(request.sandbox);
  if (sandbox.organizationId !== organization) throw new Refusal(404, `no sandbox ${request.sandbox}`);
  if (route === "start" || route === "stop" || route === "archive") void provider[route](sandbox.id);
  else if (route === "delete") void provider.destroy(sandbox.id);
  else if (route === "activity") sandbox.minutes.idle = 0;
  else if (route !== "get") return toolbox(sandbox, request);
  return ok(describe(sandbox));
}

async function toolbox(sandbox: FakeSandbox, { route, body, files, query }: FakeRequest): Promise<Answer> {
  const { machine, state } = sandbox;
  if (state !== "started") throw new Refusal({ stopped: 400, archived: 404 }[state] ?? 502, "no route to the sandbox");
  sandbox.minutes.idle = 0;
  try {
    if (route === "execute") {
      const execution = await machine.execute(body);
      return execution.timedOut ? { status: 408, body: { message: "the command timed out" } } : ok(execution);
    }
    if (route === "download") return ok(await machine.read(query.get("path") ?? ""));
    if (route === "upload") {
      for (const { path, bytes } of files) await machine.write(path, bytes);
      return ok({});
    }
    const parts: (string | Buffer)[] = [];
    for (const path of body.paths) {
      const bytes = await machine.read(path).catch(() => undefined);
      const disposition = `form-data; name="${bytes ? "file" : "error"}"; filename="${path}"`;
      parts.push(`--${BOUNDARY}\r\nContent-Disposition: ${disposition}\r\n\r\n`, bytes ?? "not found", "\r\n");
    }
    const multipart = Buffer.concat([...parts, `--${BOUNDARY}--\r\n`].map((part) => Buffer.from(part)));
    return { ...ok(multipart), headers: { "content-type": `multipart/form-data; boundary=${BOUNDARY}` } };
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    throw new Refusal(code === "ENOENT" ? 404 : code ? 400 : 502, message);
  }
}

function ok(body: unknown): Answer {
  return { status: 200, body };
}
