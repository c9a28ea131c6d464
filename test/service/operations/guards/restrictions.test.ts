import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { labelled, sha256 } from "../../../../exporters/format/digest.js";
import { operationKind, operationRequest } from "../../../../service/api/requests.js";
import { hasPrograms, stacks } from "../../../support/servers.js";
import { sized } from "../../../support/sizes.js";
import { scratch, tarOf } from "../../http/api.js";
import { freePort, server } from "../../processes/world.js";
import { PLAIN, sh, startWorld } from "./world.js";

const shapes = Object.fromEntries(operationRequest.options.map(({ shape }) => [shape.kind.value, shape]));
const fieldsOf = (kind: string) => Object.keys(shapes[kind]).filter((field) => field !== "kind");

/** Fields that say what to do. The plain request of each kind exercises them. */
const ACTION_FIELDS = [
  "command",
  "name",
  "process",
  "path",
  "content",
  "edits",
  "patch",
  "source",
  "destination",
  "version",
  "tree",
  "from",
];

/** A value that some kind accepts, for offering each field to the kinds that do not. */
const SAMPLES = {
  task: "t",
  requireApproval: true,
  environment: "local",
  command: ["true"],
  cwd: "d",
  env: {},
  secrets: [],
  timeoutSeconds: 1,
  outputs: [],
  successExitCodes: [0],
  onFailure: "keep",
  maxOutputBytes: 1,
  tolerate: [],
  approvalPaths: [],
  stdin: { content: "" },
  background: "kill",
  name: "p",
  port: 1,
  tty: false,
  restart: false,
  process: "p",
  close: false,
  waitMs: 0,
  path: "a",
  content: "",
  edits: [{ old: "b", new: "a" }],
  patch: "",
  encoding: "utf8",
  overwrite: false,
  ifDigest: `sha256:${"0".repeat(64)}`,
  source: "a",
  destination: "b",
  recursive: false,
  version: 1,
  baseVersion: 1,
  baseOperation: "op_1",
  tree: `sha256:${"0".repeat(64)}`,
  mode: "overlay",
  prefix: "d",
  from: { workspace: "changed" },
};

const patchOfB = (line: string) => `--- a/b\n+++ b/b\n@@ -1 +1 @@\n-b\n+${line}\n`;

/** A fresh workspace with `a`, `b` and `d/x`, and a request of one kind that changes `b` and nothing else. */
async function benchOf(world, kind: string, workspace: string) {
  const { agent, root, seed, upload } = world;
  await agent.ok("POST", "/workspaces/seed/forks", { name: workspace });
  const task = kind === "checkpoint" ? "own" : "main";
  const folder = scratch(root);
  if (kind === "checkpoint") {
    await agent.ok("POST", "/sandboxes", { workspace, task, root: folder, mode: "restore" });
    writeFileSync(join(folder, "b"), "a\n");
  }
  if (kind === "input") await agent.submit({ kind: "start", name: "p", command: ["sh"] }, workspace);
  const ports = kind === "start" ? await Promise.all(Array.from({ length: 8 }, freePort)) : [];
  const plain = {
    exec: sh("cp a b"),
    start: command("cp a b"),
    input: { process: "p", content: "cp a b\n", waitMs: 60_000 },
    write: { path: "b", content: "a\n", overwrite: true },
    edit: { path: "b", edits: [{ old: "b", new: "a" }] },
    patch: { patch: patchOfB("a") },
    copy: { source: "a", destination: "b", overwrite: true },
    move: { source: "a", destination: "b", overwrite: true },
    delete: { path: "b" },
    checkpoint: {},
    revert: { version: 0 },
    import: { tree: upload, overwrite: true },
    merge: { from: { workspace: "changed" } },
  }[kind];
  const request = (more) => {
    const asked = { kind, task, ...plain, ...more };
    if (kind !== "start" || asked.command[0] !== "sh") return asked;
    // It listens once its script has succeeded, so the start lasts as long as an exec of that would.
    const port = ports.length > 1 ? ports.pop() : ports[0];
    const line = `(${asked.command[2]}) && exec "$@"`;
    return { name: `p${port}`, port, ...asked, command: ["sh", "-c", line, "sh", ...server(port)] };
  };
  const read = async (path: string) => {
    const { status, bytes } = await agent.send("GET", `/workspaces/${workspace}/versions/head/files/${path}`);
    return status === 200 ? String(bytes) : undefined;
  };
  const submit = (more = {}) => agent.submit(request(more), workspace);
  return {
    ...world,
    kind,
    workspace,
    request,
    read,
    submit,
    /** The state or the refusal, with the error's code. */
    async outcome(more = {}) {
      const { code, json } = await agent.send("POST", `/workspaces/${workspace}/operations?wait=60`, request(more));
      return code ?? json.error?.code ?? json.state;
    },
    rival: (path: string, text: string) =>
      agent.ok("PUT", `/workspaces/${workspace}/files/${path}?task=rival&overwrite&wait=60`, text),
    unchanged: async () => expect((await agent.head(workspace)).treeDigest).toBe(seed.handoff.treeDigest),
    done: async () => expect(await read("b")).toBe(kind === "delete" || kind === "revert" ? undefined : "a\n"),
  };
}

const command = (script: string, more = {}) => ({ command: ["sh", "-c", script], ...more });

/** For each restriction, a proof that it holds, run against every kind whose schema has it. */
const PROOFS = {
  async requireApproval({ submit, unchanged, approve, done }) {
    const waiting = await submit({ requireApproval: true });
    expect(waiting).toMatchObject({ state: "awaiting_approval", effect: "none" });
    await unchanged();
    expect((await approve(waiting)).state).toBe("completed");
    await done();
  },
  async task({ agent, workspace, request, propose, rival, ended, done }) {
    const ahead = await propose({ kind: "revert", version: 0, task: request().task }, workspace);
    const queued = await agent.ok("POST", `/workspaces/${workspace}/operations`, request());
    expect((await rival("other", "1")).state).toBe("completed");
    expect((await agent.get(`/operations/${queued.id}`)).state).toBe("queued");
    await agent.act(ahead, "cancel");
    expect((await ended(queued)).state).toBe("completed");
    await done();
  },
  async environment({ outcome, submit, unchanged }) {
    expect(await outcome({ environment: "theirs" })).toBe("environment_forbidden");
    expect(await outcome({ environment: "nowhere" })).toBe("unknown_environment");
    await unchanged();
    expect((await submit({ environment: "second" })).execution.environment).toBe("second");
  },
  async overwrite({ outcome, unchanged, done }) {
    expect(await outcome({ overwrite: undefined })).toBe("target_exists");
    await unchanged();
    expect(await outcome({ overwrite: true })).toBe("completed");
    await done();
  },
  async ifDigest({ outcome, unchanged, done }) {
    expect(await outcome({ ifDigest: labelled(sha256("a\n")) })).toBe("target_changed");
    await unchanged();
    expect(await outcome({ ifDigest: labelled(sha256("b\n")) })).toBe("completed");
    await done();
  },
  async recursive({ outcome, unchanged, read }) {
    expect(await outcome({ path: "d" })).toBe("not_empty");
    await unchanged();
    expect([await outcome({ path: "d", recursive: true }), await read("d/x")]).toEqual(["completed", undefined]);
  },
  async encoding({ outcome, read, kind }) {
    const [field, text] =
      kind === "patch" ? ["patch", patchOfB("hi")] : ["content", kind === "input" ? "echo hi > b\n" : "hi\n"];
    expect(await outcome({ encoding: "base64", [field]: "not base64" })).toBe("invalid_request");
    expect([await outcome({ encoding: "base64", [field]: btoa(text) }), await read("b")]).toEqual([
      "completed",
      "hi\n",
    ]);
  },
  async baseVersion({ rival, submit, read, done, kind }) {
    const careful = kind === "import" ? { overwrite: false } : {};
    await rival("b", "newer");
    expect((await submit({ ...careful, baseVersion: 1, task: "late" })).hold.kind).toBe("conflict");
    expect(await read("b")).toBe("newer");
    expect((await submit({ ...careful, baseVersion: 2 })).state).toBe("completed");
    await done();
  },
  async baseOperation({ rival, submit, read, done }) {
    const [older, newer] = [await rival("b", "older"), await rival("b", "newer")];
    expect((await submit({ overwrite: false, baseOperation: older.id, task: "late" })).hold.kind).toBe("conflict");
    expect(await read("b")).toBe("newer");
    expect((await submit({ overwrite: false, baseOperation: newer.id })).state).toBe("completed");
    await done();
  },
  async mode({ submit, read }) {
    await submit({ mode: "overlay" });
    expect(await read("a")).toBe("a\n");
    await submit({ mode: "replace" });
    expect([await read("a"), await read("b")]).toEqual([undefined, "a\n"]);
  },
  async prefix({ outcome, read }) {
    expect(await outcome({ prefix: "../d" })).toBe("invalid_path");
    expect(await outcome({ prefix: "d", mode: "replace" })).toBe("completed");
    expect([await read("b"), await read("d/b"), await read("d/x")]).toEqual(["b\n", "a\n", undefined]);
  },
  async outputs({ outcome, unchanged, done }) {
    expect(await outcome({ outputs: [{ path: "none" }] })).toBe("output_missing");
    expect(await outcome({ outputs: [{ path: "a" }] })).toBe("output_not_fresh");
    await unchanged();
    const relaxed = [{ path: "b" }, { path: "none", optional: true }, { path: "a", allowUnchanged: true }];
    expect(await outcome({ outputs: relaxed })).toBe("completed");
    await done();
  },
  async cwd({ outcome, read }) {
    expect(await outcome({ cwd: "none" })).toBe("cwd_missing");
    expect([await outcome(command("cp x y", { cwd: "d" })), await read("d/y")]).toEqual(["completed", "x\n"]);
  },
  async env({ submit, read }) {
    await submit(command('echo "$GIVEN,$SERVICE_TOKEN,$HANDOFF_HOME" > b', { env: { GIVEN: "$(id)" } }));
    expect(await read("b")).toBe("$(id),,\n");
  },
  async secrets({ outcome, kind }) {
    const failure = kind === "start" ? "process_exited" : "exit_code";
    const needs = command('test -n "$TOKEN"');
    expect([await outcome(needs), await outcome({ ...needs, secrets: ["TOKEN"] })]).toEqual([failure, "completed"]);
  },
  async timeoutSeconds({ outcome, unchanged }) {
    expect(await outcome(command("cp a b; sleep 600", { timeoutSeconds: 0.2 }))).toBe("timeout");
    await unchanged();
    expect(await outcome({ timeoutSeconds: 600 })).toBe("completed");
  },
  async successExitCodes({ outcome, unchanged }) {
    expect(await outcome({ successExitCodes: [3] })).toBe("exit_code");
    await unchanged();
    expect(await outcome(command("exit 3", { successExitCodes: [3] }))).toBe("completed");
  },
  async onFailure({ outcome, unchanged, done }) {
    expect(await outcome(command("cp a b; false", { onFailure: "salvage" }))).toBe("exit_code");
    await unchanged();
    expect(await outcome(command("cp a b; false", { onFailure: "keep" }))).toBe("exit_code");
    await done();
  },
  async maxOutputBytes({ outcome, unchanged }) {
    expect(await outcome(command("cp a b; echo 12345", { maxOutputBytes: 5 }))).toBe("output_limit");
    await unchanged();
    expect(await outcome(command("echo 12345", { maxOutputBytes: 6 }))).toBe("completed");
  },
  async tolerate({ outcome, done }) {
    const loud = command("cp a b; echo 12345", { maxOutputBytes: 5, tolerate: ["output_limit"] });
    expect([await outcome(loud), await outcome({ ...loud, outputs: [{ path: "b" }] })]).toEqual([
      "output_limit",
      "completed",
    ]);
    await done();
  },
  async stdin({ outcome, read }) {
    expect(await outcome({ stdin: { content: "not base64", encoding: "base64" } })).toBe("invalid_request");
    expect([await outcome(command("cat > b", { stdin: { content: "$(id)" } })), await read("b")]).toEqual([
      "completed",
      "$(id)",
    ]);
  },
  async background({ submit, outcome }) {
    const leaves = command("sleep 600 &");
    expect((await submit({ ...leaves, background: "kill" })).execution.killed).toHaveLength(1);
    expect(await outcome({ ...leaves, background: "keep", onFailure: "salvage" })).toBe("processes_running");
    expect((await submit({ ...leaves, background: "keep" })).execution).toMatchObject({ killed: [], process: {} });
  },
  async port({ outcome, unchanged }) {
    expect(await outcome({ port: await freePort(), timeoutSeconds: 0.5 })).toBe("timeout");
    await unchanged();
  },
  async tty({ outcome }) {
    const needs = command("test -t 0 && test -t 1");
    expect(await outcome(needs)).toBe("process_exited");
    if (hasPrograms("script")) expect(await outcome({ ...needs, tty: true })).toBe("completed");
  },
  async restart({ submit, agent, admin, workspace }) {
    const [, again] = [await submit(), await submit({ restart: true })];
    await admin.ok("POST", `/sandboxes/${again.execution.sandbox}/replace`);
    await agent.submit(sh("true"), workspace);
    const { id, name } = again.execution.process;
    expect((await agent.get(`/processes?workspace=${workspace}`)).items).toMatchObject([{ name, restarts: id }]);
  },
  async close({ outcome, done }) {
    expect([await outcome({ close: true }), await outcome()]).toEqual(["completed", "process_ended"]);
    await done();
  },
  async waitMs({ outcome, unchanged }) {
    expect(await outcome({ content: "sleep 600; cp a b\n", waitMs: 50 })).toBe("completed");
    await unchanged();
  },
  async approvalPaths({ submit, rival, approve, read }) {
    const waiting = await submit({ requireApproval: true, approvalPaths: ["a"] });
    await rival("a", "swapped");
    expect([(await approve(waiting)).state, await read("b")]).toEqual(["stale", "b\n"]);
    const next = await submit({ requireApproval: true, approvalPaths: ["a"] });
    await rival("d/x", "unrelated");
    expect([(await approve(next)).state, await read("b")]).toEqual(["completed", "swapped"]);
  },
};

test("every kind can be named in a policy, and every field is an action's or has a proof", () => {
  expect(operationKind.options).toEqual(Object.keys(shapes));
  const fields = [...new Set(Object.keys(shapes).flatMap(fieldsOf))].sort();
  expect([...ACTION_FIELDS, ...Object.keys(PROOFS)].sort()).toEqual(fields);
  expect(Object.keys(SAMPLES).sort()).toEqual(fields);
});

describe.each(stacks)("restrictions on the $name stack", ({ name, env }) => {
  // The same code enforces them on both stacks, so one kind for each way of running is enough for the slower one.
  const usual = name === "embedded" ? Object.keys(shapes) : ["exec", "checkpoint", "import"];
  test.each(sized({ usual, long: Object.keys(shapes) }))(
    "%s enforces each one that it takes, and refuses the others",
    async (kind) => {
      const root = scratch();
      const local = { ...PLAIN, attach: { default: { roots: [root] } } };
      const config = {
        environments: { local, second: PLAIN, theirs: { ...PLAIN, tenants: ["other"] } },
        secrets: { TOKEN: { env: "SERVICE_TOKEN" } },
      };
      const started = await startWorld({ env: { ...(await env()), SERVICE_TOKEN: "hunter2" }, config });
      const { admin, agent } = started;
      const seed = await agent.importTar(tarOf("mkdir d; echo a > a; echo b > b; echo x > d/x"), "", "seed");
      await agent.ok("POST", "/workspaces/seed/forks", { name: "changed" });
      await agent.put("b", "a\n", "changed");
      const world = { ...started, root, seed, upload: (await agent.put("b", "a\n", "upload")).request.tree };

      const bench = await benchOf(world, kind, "policy");
      for (const [field, value] of Object.entries(SAMPLES).filter(([field]) => !(field in shapes[kind]))) {
        const { json } = await agent.send("POST", "/workspaces/policy/operations", bench.request({ [field]: value }));
        expect(json).toMatchObject({ status: 400, errors: [{ field }] });
      }
      await admin.ok("PUT", "/workspaces/policy", { approval: { required: [kind] } });
      await PROOFS.requireApproval({ ...bench, submit: () => bench.submit() });

      for (const field of fieldsOf(kind).filter((each) => !ACTION_FIELDS.includes(each))) {
        await PROOFS[field](await benchOf(world, kind, field));
      }
    },
  );
});
