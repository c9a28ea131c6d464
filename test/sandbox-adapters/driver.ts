import { restoreBatches } from "../../exporters/directory/restore/plan.js";
import { readerOf } from "../../exporters/directory/scan/scan.js";
import { sha256 } from "../../exporters/format/digest.js";
import { PackBuilder, unpack } from "../../exporters/format/pack.js";
import { chunksOf, EMPTY_TREE, encodeNode } from "../../exporters/format/tree.js";
import { TreeReader } from "../../exporters/format/tree-reader.js";
import { RunnerClient } from "../../sandbox-adapters/runner-client.js";

export const WHOLE = { exclude: [], include: [] };

export function exec(command, options = {}) {
  const defaults = { cwd: ".", env: {}, timeoutSeconds: 60, maxOutputBytes: 1 << 20, outputs: [] };
  return { kind: "exec", command, ...defaults, ...options };
}

export const sh = (script, options = {}) => exec(["sh", "-c", script], options);

/** Shell that waits for a file, so that a test decides when a command goes on. */
export const until = (file) => `until [ -e ${file} ]; do sleep 0.02; done`;

/** The steps and pack that fill an empty workspace with `{ name: content }`. */
export async function batchOf(files) {
  const builder = new PackBuilder();
  const entries = Object.entries(files).map(([name, content]) => {
    const bytes = Buffer.from(content);
    builder.add(sha256(bytes), bytes);
    return { type: "file", name, mtime: 1e15, mode: 0o644, size: bytes.length, digest: sha256(bytes) };
  });
  const { ref, bytes } = encodeNode(entries);
  const pack = await builder.finish();
  const source = {
    async *packs() {
      yield pack;
    },
  };
  const reader = readerOf({ nodes: new Map([[ref.node, bytes]]) });
  const batches = [];
  for await (const batch of restoreBatches(reader, EMPTY_TREE, ref, source, { keepTimes: true })) batches.push(batch);
  return { tree: ref, batches };
}

/** Plays the service's part against one sandbox, using nothing but runner calls. */
export class Driver {
  epoch = 0;

  constructor(adapter, handle) {
    this.use(adapter, handle);
  }

  use(adapter, handle = this.handle) {
    this.handle = handle;
    this.client = new RunnerClient(adapter, handle, new AbortController().signal);
  }

  call(name, request, body) {
    return this.client.call(name, request, body);
  }

  async tree(scope = WHOLE) {
    return (await this.call("scan", { scope })).reply.tree;
  }

  /** Returns what later calls need to name the operation. */
  async prepare({ scope = WHOLE, expect } = {}) {
    expect ??= (await this.tree(scope)).digest;
    const request = { fence: { epoch: ++this.epoch, step: 0 }, operationId: `op_${this.epoch}`, scope, expect };
    const { ticket } = (await this.call("prepare", request)).reply;
    const watching = { operationId: request.operationId, ticket, offsets: { stdout: 0, stderr: 0 }, waitMs: 0 };
    return { request, scope, watching };
  }

  async launch(operation, action, { secrets, body, waitMs = 0 } = {}) {
    const request = { ...operation.watching, scope: operation.scope, action, secrets, waitMs };
    return (await this.call("launch", request, body)).reply.status;
  }

  async status(operation) {
    return (await this.call("watch", operation.watching)).reply.status;
  }

  async cancel(operation, kill = true) {
    return (await this.call("cancel", { ...operation.watching, kill })).reply.status;
  }

  /** Watches until the operation is no longer running, or until `enough(stdout)`. */
  async follow(operation, enough = () => false, first = (request) => this.call("watch", request)) {
    const logs = { stdout: Buffer.alloc(0), stderr: Buffer.alloc(0) };
    for (let next = first; ; next = (request) => this.call("watch", request)) {
      const offsets = { stdout: logs.stdout.length, stderr: logs.stderr.length };
      const { reply, body } = await next({ ...operation.watching, offsets, waitMs: 10_000 });
      const { status, logBytes } = reply;
      const logEnd = logBytes.stdout + logBytes.stderr;
      logs.stdout = Buffer.concat([logs.stdout, body.subarray(0, logBytes.stdout)]);
      logs.stderr = Buffer.concat([logs.stderr, body.subarray(logBytes.stdout, logEnd)]);
      const behind =
        status.seal && ["stdout", "stderr"].some((name) => logs[name].length < status.seal.logs[name].kept);
      const [stdout, stderr] = [logs.stdout.toString(), logs.stderr.toString()];
      if ((status.state !== "running" && !behind) || enough(stdout)) {
        return { ...status.seal, status, stdout, stderr, preview: body.subarray(logEnd) };
      }
    }
  }

  /** Launches a script, and returns once it has printed a line. */
  async begin(script, { secrets, ...options } = {}) {
    const operation = await this.prepare();
    await this.launch(operation, sh(script, options), { secrets });
    const { stdout } = await this.follow(operation, (text) => text.includes("\n"));
    return { ...operation, stdout };
  }

  /** One whole turn. */
  async run(action, { scope = WHOLE, expect, secrets, body } = {}) {
    const operation = await this.prepare({ scope, expect });
    const launch = (request) => this.call("launch", { ...request, scope, action, secrets }, body);
    return { ...(await this.follow(operation, undefined, launch)), operation };
  }

  async restore(files) {
    const { tree, batches } = await batchOf(files);
    const epoch = ++this.epoch;
    const sent = batches.map(({ steps, pack }, step) => [{ fence: { epoch, step }, operationId: "op_0", steps }, pack]);
    for (const [request, pack] of sent) await this.call("restore", request, pack);
    return { tree, replay: () => this.call("restore", ...sent.at(-1)) };
  }

  get reader() {
    return new TreeReader(async (digests) => unpack((await this.call("nodes", { digests })).body));
  }

  /** A file's bytes, or nothing if the tree lacks it. */
  async bytes(path, tree) {
    const file = await this.reader.lookup(tree ?? (await this.tree()), path);
    if (!file) return undefined;
    const wants = chunksOf(file).map((chunk) => ({ ...chunk, path }));
    const objects = await unpack((await this.call("objects", { wants, search: false })).body);
    return Buffer.concat(wants.map(({ digest }) => objects.get(digest)));
  }

  async read(path, tree) {
    return (await this.bytes(path, tree))?.toString();
  }
}
