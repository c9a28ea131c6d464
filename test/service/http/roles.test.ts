import { describe, expect, test } from "vitest";
import { sha256 as hex } from "../../../exporters/format/digest.js";
import { readFrames } from "../../../exporters/format/frame.js";
import { PackBuilder, unpack } from "../../../exporters/format/pack.js";
import { problem } from "../../../service/api/access.js";
import { createApp } from "../../../service/http/app.js";
import { routes } from "../../../service/http/routes/index.js";
import { stacks } from "../../support/servers.js";
import { scratch, sha256, startApi, tarOf } from "./api.js";

const OWNER = "acme";
const MARK = "only acme knows this";
const ROLES = ["reader", "agent", "approver", "operator"];
const EVERY = ROLES.join(" ");
const DIGEST = sha256("nothing");

async function packOf(text: string) {
  const builder = new PackBuilder();
  builder.add(hex(text), Buffer.from(text));
  return builder.finish();
}

interface Row {
  /** Who is let in. */
  may: string;
  /** What they get: a status, or the code of a refusal that only an admitted caller can reach. */
  gets: number | string;
  /** What an operator of another tenant gets. Default: 404. */
  foreign?: number;
  body?: unknown;
  query?: string;
  /** The values of placeholders, where they are not the usual ones. */
  at?: Record<string, string>;
}

/** Written apart from the routes on purpose: a new route fails here until someone says who may call it. */
async function table(owner, root: string): Promise<Record<string, (role: string) => Row | Promise<Row>>> {
  const row =
    (may: string, gets: number | string, more = {}) =>
    () => ({ may, gets, ...more });
  const reads = row(EVERY, 200);
  const lists = row(EVERY, 200, { foreign: 200 });
  const open = row("anyone", 200, { foreign: 200 });
  const administers = row("administrator", 200, { foreign: 403 });
  let tasks = 0;
  const decides =
    (may: string, bodyOf = (_) => ({})) =>
    async () => {
      const request = { kind: "revert", version: 0, task: `t${tasks++}`, requireApproval: true };
      const operation = await owner.submit(request, "guarded");
      return { may, gets: 200, at: { id: operation.id }, body: bodyOf(operation) };
    };
  const sandbox = async (task: string) =>
    (await owner.run({ kind: "exec", command: ["true"], task })).execution.sandbox;
  const process = async (name: string) =>
    (await owner.run({ kind: "start", name, command: ["sleep", "600"], task: "serving" })).execution.process.id;
  const running = await process("running");
  const attaching = (name: string) => ({ root: scratch(root), workspace: "attached", task: name });
  // No event is about this workspace, so nothing is sent.
  const silent = { url: owner.url, workspace: "silent" };
  const webhook = async () => (await owner.operator.ok("POST", "/webhooks", silent)).id;
  const writes = "agent operator";
  return {
    listWorkspaces: lists,
    getWorkspace: reads,
    setWorkspace: row("operator", 200, { foreign: 200, at: { workspace: "settings" } }),
    deleteWorkspace: async (role) => {
      await owner.put("a", "1", `doomed-${role}`);
      return { may: "operator", gets: 200, at: { workspace: `doomed-${role}` } };
    },
    forkWorkspace: (role) => ({ may: writes, gets: 201, body: { name: `fork-${role}` } }),
    previewMerge: row(EVERY, 200, { query: "?from=merged" }),
    diffMerge: row(EVERY, 200, { query: "?from=merged" }),
    listConflicts: row(EVERY, "not_held"),
    listTags: reads,
    setTag: row(writes, 200, { at: { tag: "set" }, body: {} }),
    deleteTag: async (role) => {
      await owner.ok("PUT", `/workspaces/w/tags/${role}`, {});
      return { may: writes, gets: 200, at: { tag: role } };
    },
    listVersions: reads,
    listCarried: reads,
    discardCarried: async (role) => {
      await sandbox(`carrying-${role}`);
      return { may: "operator", gets: 200, at: { task: `carrying-${role}` } };
    },
    getVersion: reads,
    importArchive: row(writes, 201, { foreign: 201, at: { workspace: "in" }, body: tarOf("echo > b") }),
    importFile: row(writes, 201, { foreign: 201, at: { workspace: "in" }, body: "b" }),
    submitOperation: row(writes, 201, { foreign: 201, at: { workspace: "in" }, body: { kind: "revert", version: 0 } }),
    listOperations: lists,
    getOperation: reads,
    getOperationLogs: reads,
    listChecks: reads,
    approveOperation: decides("approver operator", (operation) => ({ digest: operation.operationDigest })),
    rejectOperation: decides("approver operator"),
    cancelOperation: decides(writes),
    checkOperation: row("agent approver operator", 200),
    reviewOperation: async (role) => {
      const { id } = await owner.put(role, "1", "reviewed");
      return { may: "approver operator", gets: 200, at: { id }, body: { verdict: "accept" } };
    },
    listVersionTree: reads,
    searchVersion: row(EVERY, 200, { query: "?pattern=acme" }),
    searchOperation: row(EVERY, 200, { query: "?pattern=acme" }),
    getVersionFile: reads,
    getVersionArchive: reads,
    diffVersion: reads,
    listOperationTree: reads,
    getOperationFile: reads,
    getOperationArchive: reads,
    diffOperation: reads,
    getOperationTrees: reads,
    listHolds: lists,
    listApprovals: lists,
    recoverOperation: row(writes, "not_held"),
    reExecuteOperation: row("operator", "hold_changed", { body: { hold: DIGEST, acknowledgeRepeatedEffects: true } }),
    abandonOperation: row("operator", "not_held"),
    mergeOperation: row("operator", "hold_changed", { body: { hold: DIGEST } }),
    listEvents: lists,
    listWebhooks: row("operator", 200, { foreign: 200 }),
    createWebhook: row("operator", 201, { foreign: 201, body: silent }),
    deleteWebhook: row("operator", 200, { at: { id: await webhook() } }),
    listDeliveries: row("operator", 200, { at: { id: await webhook() } }),
    getAttestation: reads,
    listSigningKeys: lists,
    rotateSigningKey: row("administrator", 201, { foreign: 403 }),
    listSandboxes: lists,
    attachSandbox: (role) => ({ may: writes, gets: 201, foreign: 403, body: attaching(role) }),
    getSandbox: row(EVERY, 200, { at: { id: await sandbox("kept") } }),
    replaceSandbox: row("operator", 200, { at: { id: await sandbox("replaced") } }),
    discardSandbox: row("operator", "invalid_state", {
      at: { id: await sandbox("kept") },
      body: { acknowledgeLoss: true },
    }),
    detachSandbox: async (role) => {
      const { id } = await owner.ok("POST", "/sandboxes", attaching(`detached-${role}`));
      return { may: writes, gets: 200, at: { id } };
    },
    listProcesses: lists,
    getProcess: row(EVERY, 200, { at: { id: running } }),
    getProcessLogs: row(EVERY, 200, { at: { id: running } }),
    createPreview: row(writes, "port_not_listening", { at: { id: running } }),
    revokePreviews: row(writes, 200, { at: { id: running } }),
    stopProcess: row(writes, 200, { at: { id: await process("stopped") } }),
    listEnvironments: row(EVERY, 200, { foreign: 200, query: "?removed" }),
    getDrainProgress: row("operator", 200, { foreign: 200, query: "?since=0" }),
    drainEnvironment: row("operator", 200, { foreign: 200, body: { dryRun: true } }),
    whoami: lists,
    listKeys: row("operator", 200, { foreign: 200 }),
    createKey: row("operator", 201, { foreign: 403, body: { role: "reader", tenant: OWNER } }),
    revokeKey: row("operator", 200, { at: { id: owner.spareKey } }),
    createLink: row(EVERY, 201, { body: { workspace: "w", path: "a" } }),
    openLink: row("anyone", "link_not_found"),
    findMissingObjects: row(writes, 200, { foreign: 200, body: { digests: [hex(MARK)] } }),
    uploadPack: row(writes, 204, { foreign: 204, body: await packOf("packed") }),
    fetchObjects: row(EVERY, 200, { foreign: 200, body: { digests: [hex(MARK)] } }),
    listTenants: administers,
    getTenant: row("operator", 200, { at: { tenant: OWNER } }),
    setTenant: row("administrator", 200, { foreign: 403, body: { maxQueued: 1 } }),
    listUsage: row("operator", 200, { foreign: 200 }),
    deleteTenant: administers,
    collectGarbage: administers,
    scrubStore: administers,
    rebuildLedger: administers,
    runDoctor: administers,
    getHealth: open,
    getReadiness: open,
    getMetrics: open,
    getOpenApi: open,
  };
}

describe.each(stacks)("access on the $name stack", ({ env }) => {
  test("every route, by every role, a foreign tenant and no key; and every answer fits its schema", async () => {
    const root = scratch();
    const config = {
      environments: { local: { adapter: "local", attach: { [OWNER]: { roots: [root] } } } },
      webhooks: { allowHosts: ["127.0.0.1"] },
    };
    const { admin, as, stranger, url } = await startApi({ env: await env(), config });
    const owner = { ...(await as("agent", { tenant: OWNER })), spareKey: (await as("reader", { tenant: OWNER })).id };
    const foreign = await as("operator", { tenant: "rival" });
    await as("reader", { tenant: "leaving" });
    const callers = { stranger, foreign };
    for (const role of ROLES) callers[role] = await as(role, { tenant: OWNER });
    const { id } = await owner.put("a", MARK);
    const usual = { workspace: "w", version: "1", path: "a", id, environment: "local", tenant: "leaving", token: "x" };
    await owner.ok("POST", "/workspaces/w/forks", { name: "merged" });
    const rows = await table({ ...owner, url, operator: callers.operator }, root);
    expect(Object.keys(rows).sort()).toEqual(routes.map((route) => route.id).sort());

    for (const route of routes) {
      const everyone = route.access === "administrator" ? { ...callers, administrator: admin } : callers;
      let made: Row | undefined;
      for (const [who, caller] of Object.entries(everyone)) {
        // A refused caller leaves the fixture unused, so the next one can have it.
        made ??= await rows[route.id](who);
        const { may, gets, foreign = 404, body, at, query = "" } = made;
        const path = route.path.replace(/\{(\w+)\}/g, (_, name) => ({ ...usual, ...at })[name]);
        const answer = await caller.send(route.method, url + path + query, body);
        const admitted = may === "anyone" || may.split(" ").includes(who);
        const expected = admitted ? gets : { stranger: 401, foreign }[who] || 403;
        const observed = typeof expected === "string" ? answer.code : answer.status;
        expect.soft(observed, `${route.id} as ${who}: ${answer.json?.detail}`).toBe(expected);
        const schema = answer.status >= 400 ? problem : route.answer;
        if (schema) expect.soft(schema.parse(answer.json), route.id).toEqual(answer.json);
        if (who === "foreign" && answer.status < 400) {
          expect.soft(String(answer.bytes), route.id).not.toMatch(new RegExp(`${MARK}|${id}|"${OWNER}"|"w"`));
        }
        if (admitted) made = undefined;
      }
    }
    expect(await owner.read("a")).toBe(MARK);
  });

  test("knowing a digest gives no access to another tenant's bytes", async () => {
    const { admin, as } = await startApi({ env: await env() });
    const owner = await as("agent", { tenant: OWNER });
    const { request } = await owner.put("a", MARK);
    const digests = [hex(MARK)];
    const fetched = async (caller) => {
      const frames = [];
      for await (const frame of readFrames([await caller.ok("POST", "/objects/fetch", { digests })]))
        frames.push(frame);
      return frames;
    };
    const [pack, end] = await fetched(owner);
    expect([String((await unpack(pack.body)).get(digests[0])), end.header]).toEqual([MARK, { end: true }]);
    expect(await owner.ok("POST", "/objects/missing", { digests })).toEqual({ missing: [] });

    // An administrator manages tenants but does not read their files.
    for (const other of [await as("operator", { tenant: "rival" }), admin]) {
      expect(await other.ok("POST", "/objects/missing", { digests })).toEqual({ missing: digests });
      expect(await fetched(other)).toMatchObject([{ header: { error: { code: "content_missing" } } }]);
      const node = request.tree.slice(7);
      await other.put("own", "1");
      const cursor = Buffer.from(JSON.stringify([node, node, ""])).toString("base64url");
      expect((await other.send("GET", `/workspaces/w/versions/1/tree?cursor=${cursor}`)).code).toBe("invalid_cursor");

      const root = await owner.ok("POST", "/objects/fetch", { digests: [node] });
      for (const knowsTheNode of [false, true]) {
        if (knowsTheNode) await other.ok("POST", "/packs", (await readFrames([root]).next()).value.body);
        const answer = await other.send("POST", "/workspaces/w/operations?wait=60", {
          kind: "import",
          tree: request.tree,
        });
        expect(answer.code ?? answer.json.error?.code).toBe(knowsTheNode ? "content_missing" : "unknown_tree");
      }
      expect((await other.head()).head).toBe(1);
    }
  });
});

test("the app has no route outside the table, and OpenAPI describes each one", async () => {
  const { service, stranger, url } = await startApi();
  expect(createApp(service).routes).toHaveLength(new Set(routes.map((route) => route.path)).size);
  const document = await stranger.get(`${url}/openapi.json`);
  for (const { path, method, id, access, query = {} } of routes) {
    const described = document.paths[path][method.toLowerCase()];
    expect([described.operationId, described.security.length]).toEqual([id, access === "public" ? 0 : 1]);
    const names = (described.parameters ?? []).filter((each) => each.in === "query").map((each) => each.name);
    expect(names).toEqual(Object.keys(query));
  }
  for (const [, name] of JSON.stringify(document).matchAll(/"#\/components\/schemas\/(\w+)"/g)) {
    expect(document.components.schemas).toHaveProperty(name);
  }
});
