import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import { beforeEach, expect, test } from "vitest";
import { sha256 } from "../../../../exporters/format/digest.js";
import { encodeNode } from "../../../../exporters/format/tree.js";
import { TreeReader } from "../../../../exporters/format/tree-reader.js";
import { environmentSchema } from "../../../../sandbox-adapters/environments.js";
import { operationRequest } from "../../../../service/api/requests.js";
import { bind } from "../../../../service/operations/guards/binding.js";
import { Environments } from "../../../../service/sandboxes/environments.js";
import { startService } from "../../../support/service.js";

// A merge looks its bases up.
let ledger: object;
beforeEach(async () => {
  ({ ledger } = (await startService({ worker: false })).service.context);
});

const nodes = new Map();
function treeOf(entries) {
  const { ref, bytes } = encodeNode(entries.map((entry) => ({ mtime: 1, ...entry })));
  nodes.set(ref.node, bytes);
  return ref;
}
const file = (name: string, text: string, mode = 0o644) => ({
  type: "file",
  name,
  mode,
  size: 1,
  digest: sha256(text),
});
const TREES = [treeOf([file("x", "0")]), treeOf([file("x", "1")]), treeOf([file("y", "0")])];

const one = fc.constantFrom;
// Few values, chosen to collide if fields were joined rather than delimited.
const word = one("a", "b", "ab", "a b", "A");
const path = one("a", "b", "a/b", "ab");
const few = (item) => fc.array(item, { maxLength: 2 });
const outputOf = (kind: string) =>
  fc.record({
    path,
    ...(kind === "exec" && { clean: fc.boolean() }),
    allowUnchanged: fc.boolean(),
    allowEmpty: fc.boolean(),
    optional: fc.boolean(),
  });

/** A value for every field of every kind. A field that is added without one fails the test. */
const valuesFor = (kind: string) => ({
  kind: one(kind),
  task: one("main", "other"),
  requireApproval: fc.boolean(),
  environment: one("local", "other"),
  command: fc.array(word, { minLength: 1, maxLength: 2 }),
  cwd: path,
  env: fc.dictionary(one("A", "AB"), word, { noNullPrototype: true }),
  secrets: few(one("A", "B")),
  timeoutSeconds: one(1, 1.5, 3600),
  outputs: few(outputOf(kind)),
  successExitCodes: one([0], [1], [0, 1]),
  onFailure: one("salvage", "keep"),
  maxOutputBytes: one(1, 2),
  tolerate: one([], ["output_limit"]),
  approvalPaths: fc.option(few(path), { nil: undefined }),
  stdin: one(undefined, { content: "YQ==" }, { content: "YQ==", encoding: "base64" }),
  background: one(undefined, "kill", "keep"),
  name: one("a", "b"),
  port: one(undefined, 80, 81),
  tty: fc.boolean(),
  restart: fc.boolean(),
  process: one("a", "b"),
  close: fc.boolean(),
  waitMs: one(0, 1000),
  path,
  edits: fc.array(fc.record({ old: word, new: word, all: fc.boolean() }, { noNullPrototype: true }), {
    minLength: 1,
    maxLength: 2,
  }),
  patch: one("", "YQ==", "Yg=="),
  content: one("", "YQ==", "Yg=="),
  encoding: one("utf8", "base64"),
  overwrite: fc.boolean(),
  ifDigest: one(undefined, ...TREES.map((tree) => `sha256:${tree.digest}`)),
  source: path,
  destination: path,
  recursive: fc.boolean(),
  version: one(0, 1, 2),
  baseVersion: one(undefined, 0, 1),
  baseOperation: one(undefined, "op_0", "op_1"),
  tree: one(undefined, ...TREES.map((tree) => `sha256:${tree.node}`)),
  mode: one("overlay", "replace"),
  prefix: path,
  from: one(undefined, { workspace: "a" }, { workspace: "b" }, { workspace: "a", version: 1 }),
});

/** Binds a request as submission would have stored it. */
async function digestOf(input, { tenant = "t", name = "w", head = TREES[0], local = {}, id = "op" } = {}) {
  const request = operationRequest.parse(input);
  const definitions = { local: { adapter: "local", ...local }, other: { adapter: "local" } };
  const environments = Object.fromEntries(
    Object.entries(definitions).map(([key, each]) => [key, environmentSchema.parse(each)]),
  );
  const context = {
    ledger,
    content: () => ({ reader: new TreeReader(async () => nodes) }),
    environments: new Environments({ environments, defaultEnvironment: "local" }, undefined),
  };
  const inputTree = TREES[request.version] ?? TREES.find((tree) => request.tree?.endsWith(tree.node)) ?? null;
  const baseTree = TREES[request.baseVersion ?? request.baseOperation?.at(-1)] ?? null;
  const operation = {
    id,
    tenant,
    task: request.task,
    request,
    inputTree,
    baseTree,
    mergedFrom: request.kind === "merge" ? { workspaceId: "source", version: 0 } : null,
    sandboxId: id,
    createdAt: id.length,
  };
  return (await bind(context, operation, { id, tenant, name, tree: head, head: id.length, settings: {} }))
    .operationDigest;
}

const kinds = operationRequest.options.map(({ shape }) => ({ kind: shape.kind.value, fields: Object.keys(shape) }));

function requestsOf({ kind, fields }) {
  const values = valuesFor(kind);
  expect(Object.keys(values)).toEqual(expect.arrayContaining(fields));
  return fc
    .record(Object.fromEntries(fields.map((field) => [field, values[field]])), { noNullPrototype: true })
    .filter(isValid);
}

function isValid(request): boolean {
  return operationRequest.safeParse(request).success;
}

test.each(kinds)("changing any one field of $kind changes its digest", async ({ kind, fields }) => {
  for (const field of fields.filter((each) => each !== "kind")) {
    const property = fc.asyncProperty(requestsOf({ kind, fields }), valuesFor(kind)[field], async (request, value) => {
      const changed = { ...request, [field]: value };
      fc.pre(isValid(changed) && !isDeepStrictEqual(request, changed));
      expect(await digestOf(changed), field).not.toBe(await digestOf(request));
    });
    await fc.assert(property, { seed: 1, numRuns: 15 });
  }
});

test.each(kinds)("the digest of $kind follows tenant and workspace, but no id, time or key order", async (kind) => {
  const property = fc.asyncProperty(requestsOf(kind), async (request) => {
    const digest = await digestOf(request);
    const reversed = Object.fromEntries(Object.entries(request).reverse());
    const touched = treeOf([{ ...file("x", "0"), mtime: 2 }]);
    expect(await digestOf(reversed, { id: "another", head: touched })).toBe(digest);
    expect(await digestOf(request, { tenant: "u" })).not.toBe(digest);
    expect(await digestOf(request, { name: "v" })).not.toBe(digest);
  });
  await fc.assert(property, { seed: 1, numRuns: 15 });
});

test("kinds with the same fields differ, and so does each state of each target", async () => {
  const states = [
    [],
    [file("a", "1")],
    [file("a", "2")],
    [file("a", "1", 0o755)],
    [{ type: "link", name: "a", target: "1" }],
    [{ type: "folder", name: "a", mode: 0o755, ...treeOf([]) }],
    [{ type: "folder", name: "a", mode: 0o755, ...TREES[0] }],
  ];
  const requests = [
    { kind: "exec", command: ["a"] },
    { kind: "exec", command: ["a"], approvalPaths: ["a"] },
    { kind: "write", path: "a", content: "" },
    { kind: "delete", path: "a" },
    { kind: "revert", version: 0 },
    { kind: "import", tree: `sha256:${TREES[0].node}`, prefix: "a" },
    ...["copy", "move"].flatMap((kind) => [
      { kind, source: "a", destination: "b" },
      { kind, source: "b", destination: "a" },
    ]),
  ];
  const digests = requests.flatMap((request) => states.map((entries) => digestOf(request, { head: treeOf(entries) })));
  expect(new Set(await Promise.all(digests)).size).toBe(requests.length * states.length);
});

test("what an environment does is bound, and who may use it is not", async () => {
  const under = (local) => digestOf({ kind: "exec", command: ["a"] }, { local });
  const recipes = [
    {},
    { isolation: "none" },
    { network: false },
    { mounts: ["/a"] },
    { setup: ["a"] },
    { env: { A: "1" } },
  ];
  expect(new Set(await Promise.all(recipes.map(under))).size).toBe(recipes.length);
  expect(await under({ tenants: ["t"], maxSandboxes: 3 })).toBe(await under({}));
});
