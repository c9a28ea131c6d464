import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdtempSync, readdirSync, readFileSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { removeTree } from "../../../exporters/directory/remove.js";
import { serve } from "../../../service/http/serve.js";
import { startService } from "../../support/service.js";

export const sha256 = (bytes) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** One identity's view of the API. Paths are under /v1 unless they are whole URLs. */
export function callerOf(url: string, key?: string) {
  const raw = (method: string, path: string, body?, headers = {}) =>
    fetch(path.startsWith("http") ? path : `${url}/v1${path}`, {
      method,
      body: body?.constructor === Object ? JSON.stringify(body) : body,
      headers: { ...(key && { authorization: `Bearer ${key}` }), ...headers },
      duplex: "half",
    });
  const send = async (...request: Parameters<typeof raw>) => {
    const response = await raw(...request);
    const bytes = Buffer.from(await response.arrayBuffer());
    const isJson = response.headers.get("content-type")?.includes("json") && bytes.length > 0;
    const json = isJson ? JSON.parse(bytes.toString()) : undefined;
    return { status: response.status, code: json?.code, headers: response.headers, bytes, json };
  };
  const ok = async (...request: Parameters<typeof raw>) => {
    const answer = await send(...request);
    expect(answer.status, `${request[0]} ${request[1]}: ${answer.json?.detail}`).toBeLessThan(300);
    return answer.json ?? answer.bytes;
  };
  const get = (path: string) => ok("GET", path);
  const submit = (request, workspace = "w") => ok("POST", `/workspaces/${workspace}/operations?wait=60`, request);
  const completed = async (pending) => {
    const operation = await pending;
    expect(operation.state, JSON.stringify(operation.error ?? operation.hold)).toBe("completed");
    return operation;
  };
  return {
    key,
    raw,
    send,
    ok,
    get,
    submit,
    run: (request, workspace = "w") => completed(submit(request, workspace)),
    put: (path: string, bytes, workspace = "w") =>
      completed(ok("PUT", `/workspaces/${workspace}/files/${path}?overwrite=true&wait=60`, bytes)),
    importTar: (tar, query = "", workspace = "w") =>
      completed(ok("POST", `/workspaces/${workspace}/imports?wait=60&${query}`, tar)),
    act: (operation, verb: string, body = {}) => send("POST", `/operations/${operation.id}/${verb}?wait=60`, body),
    read: async (path: string, workspace = "w") =>
      (await send("GET", `/workspaces/${workspace}/versions/head/files/${path}`)).bytes.toString(),
    head: (workspace = "w") => get(`/workspaces/${workspace}`),
    async all(path: string) {
      const items = [];
      for (let cursor = ""; cursor !== null; ) {
        const page = await get(`${path}&cursor=${cursor}`);
        items.push(...page.items);
        cursor = page.nextCursor;
      }
      return items;
    },
  };
}

/** A real service behind a real socket. `admin` holds the first key. */
export async function startApi(options = {}) {
  const started = await startService(options);
  const server = await serve(started.service, { host: "127.0.0.1", port: 0 });
  onTestFinished(() => server.close());
  const admin = callerOf(server.url, server.firstKey);
  const as = async (role: string, more = {}) => {
    const { key, id } = await admin.ok("POST", "/keys", { role, ...more });
    return { ...callerOf(server.url, key), id };
  };
  return { ...started, server, url: server.url, admin, as, stranger: callerOf(server.url) };
}

export function scratch(parent = tmpdir()): string {
  const folder = mkdtempSync(join(parent, "handoff-http-"));
  onTestFinished(() => removeTree(folder));
  return folder;
}

export function shell(script: string, cwd: string, input?: Buffer): Buffer {
  return execFileSync("sh", ["-ec", script], { cwd, input, maxBuffer: 2 ** 28, stdio: "pipe" });
}

/** A tar of what the script makes in an empty folder. */
export function tarOf(script: string): Buffer {
  return shell(`${script}\ntar -cf - .`, scratch());
}

/** The key and bytes of the one stored pack that holds these incompressible bytes. */
async function packHolding(service, bytes: Buffer) {
  const { store } = service.context;
  for await (const { key } of store.list("")) {
    const pack = await store.read(key);
    if (pack?.includes(bytes)) return { key, pack, at: pack.indexOf(bytes) };
  }
  throw new Error("no pack holds these bytes");
}

export async function damage(service, bytes: Buffer, how: "missing" | "corrupt") {
  const { key, pack, at } = await packHolding(service, bytes);
  await service.context.store.delete(key);
  pack[at] ^= 1;
  if (how === "corrupt") await service.context.store.create(key, pack);
}

/** The regular files under a folder whose bytes include this text. */
export function filesHolding(folder: string, text: string): string[] {
  return readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) => {
    const path = join(folder, name);
    return statSync(path, { throwIfNoEntry: false })?.isFile() && readFileSync(path).includes(text);
  });
}

/** Seeded bytes that do not compress. */
export function noise(length: number, seed = "seed"): Buffer {
  return createHash("shake256", { outputLength: length }).update(seed).digest();
}
