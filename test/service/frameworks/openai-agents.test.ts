import "./support.js";
import { execFileSync } from "node:child_process";
import { Runner, RunState } from "@openai/agents";
import { Manifest, SandboxAgent, shell } from "@openai/agents/sandbox";
import { describe, expect, onTestFinished, test } from "vitest";
import { openaiModel } from "../../../examples/scripted-models.mjs";
import { HandoffSandboxClient } from "../../../service/frameworks/openai-agents/index.js";
import { tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { startAgentWorld, visit, webServer } from "./support.js";

const PATIENTLY = { timeout: 60_000 };
const sessionIn = (answer: string) => Number(/session (?:ID )?(\d+)/.exec(answer)[1]);

async function sessionOf(client, manifest = {}) {
  const session = await new HandoffSandboxClient({ client, workspace: "w" }).create({ manifest });
  onTestFinished(() => session.close());
  return session;
}

test("a run that is saved as text resumes with its files, though its sandbox is gone", async () => {
  const { client, loseSandbox } = await startAgentWorld();
  const entries = {
    "notes.txt": { type: "file", content: "seed\n" },
    bytes: { type: "file", content: Uint8Array.of(255) },
  };
  const asking = (tools) =>
    tools.map((tool) => ({ ...tool, needsApproval: async (_, { cmd }) => cmd.startsWith("cat") }));
  const agentWith = async (steps) =>
    new SandboxAgent({
      name: "coder",
      model: await openaiModel(steps),
      defaultManifest: new Manifest({ entries, environment: { WHO: "me" } }),
      capabilities: [shell({ configureTools: asking })],
    });
  const run = (agent, input) =>
    new Runner({ tracingDisabled: true }).run(agent, input, {
      sandbox: { client: new HandoffSandboxClient({ client }) },
    });

  const first = await agentWith([
    ["exec_command", { cmd: "echo work >> notes.txt" }],
    ["exec_command", { cmd: "cat notes.txt; echo $WHO" }],
  ]);
  const saved = (await run(first, "go")).state.toString();
  await loseSandbox();
  const second = await agentWith([(result) => result]);
  const state = await RunState.fromString(second, saved);
  state.approve(state.getInterruptions()[0]);
  expect((await run(second, state)).finalOutput).toContain("Process exited with code 0\nOutput:\nseed\nwork\nme\n");
  expect((await client.workspaces.list()).items).toHaveLength(1);
});

test("apply_patch keeps other bytes, renames in the same operation, and is not applied twice after an approval", async () => {
  const world = await startAgentWorld();
  const content = Buffer.from("caf\xe9\r\none\r\ntwo", "latin1");
  const editor = (
    await sessionOf(world.client, { entries: { 'a "é".txt': { type: "file", content } } })
  ).createEditor();
  const update = (path, diff, moveTo?) => editor.updateFile({ type: "update_file", path, diff, moveTo });
  expect(await update('a "é".txt', "@@\n-one\n+ü\n", "/workspace/d/b.txt")).toEqual({ status: "completed" });
  expect(await update("d/b.txt", "", "c.txt")).toEqual({ status: "completed" });
  expect((await update("c.txt", "@@\n-absent\n+x\n")).status).toBe("failed");
  expect((await editor.createFile({ type: "create_file", path: "c.txt", diff: "+x\n" })).output).toContain(
    "target_exists",
  );

  await world.client.workspaces.set("w", { approval: { required: ["write"] } });
  const insertion = { type: "update_file", path: "c.txt", diff: "@@\n ü\n+more\n" } as const;
  expect((await editor.updateFile(insertion)).output).toContain("needs a person's approval");
  await world.approveAll();
  expect(await (await sessionOf(world.client)).createEditor().updateFile(insertion)).toEqual({ status: "completed" });
  expect((await world.client.files.read({ workspace: "w" }, "c.txt")).toString("latin1")).toBe(
    "caf\xe9\r\n\xc3\xbc\r\nmore\r\ntwo",
  );
  expect(await editor.deleteFile({ type: "delete_file", path: "c.txt" })).toEqual({ status: "completed" });
  expect(await world.head()).toEqual({});
});

describe.runIf(hasPrograms("script"))("a terminal", () => {
  test("is a process, which a resumed session goes on with", async () => {
    const { client } = await startAgentWorld();
    const sandboxes = new HandoffSandboxClient({ client });
    const first = await sessionOf(client);
    const cmd = "read n; echo got-$n; read n; echo $n > typed; exit 7";
    const sessionId = sessionIn(await first.execCommand({ cmd, tty: true, yieldTimeMs: 0 }));
    let printed = await first.writeStdin({ sessionId, chars: "one\n" });
    while (!printed.includes("got-one")) printed += await first.writeStdin({ sessionId });

    const saved = JSON.parse(JSON.stringify(await sandboxes.serializeSessionState(first.state)));
    const second = await sandboxes.resume(await sandboxes.deserializeSessionState(saved));
    expect(await second.writeStdin({ sessionId, chars: "two\n" })).not.toContain("got-one");
    expect(await second.writeStdin({ sessionId, yieldTimeMs: 60_000 })).toContain("Process exited with code 7");
    expect(String(await second.readFile({ path: "typed" }))).toBe("two\n");
    expect(await second.execCommand({ cmd: "echo quick", tty: true, yieldTimeMs: 60_000 })).toBe(
      "Process exited with code 0\nOutput:\nquick\n",
    );
    await expect(second.writeStdin({ sessionId: 1 })).rejects.toMatchObject({ code: "pty_session_not_found" });
  });
});

test("a server in the background has a preview, and Ctrl-C stops it", async () => {
  const world = await startAgentWorld();
  const session = await sessionOf(await world.overHttp());
  const { port, command } = await webServer();
  const sessionId = sessionIn(await session.execCommand({ cmd: `${command} &` }));
  await expect.poll(async () => visit((await session.resolveExposedPort(port)).url), PATIENTLY).toBe("served");
  expect(await session.writeStdin({ sessionId, chars: "\u0003" })).toContain("The process was stopped");
  await expect(session.resolveExposedPort(port)).rejects.toMatchObject({ code: "exposed_port_unavailable" });
});

describe.runIf(hasPrograms("git"))("a manifest", () => {
  test("brings files, local folders and a repository, which is cloned only once", async () => {
    const world = await startAgentWorld();
    const source = tempFolder({ "lib/a.txt": "a", "dot.png": "png" });
    const commit =
      "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm one && git tag v1";
    execFileSync("sh", ["-c", commit], { cwd: source });
    const entries = {
      empty: { type: "dir" },
      local: { type: "local_dir", src: `${source}/lib` },
      "dot.png": { type: "local_file", src: `${source}/dot.png` },
      "it's": { type: "git_repo", repo: `file://${source}`, ref: "v1", subpath: "lib" },
    };
    await expect(sessionOf(world.client, { entries })).rejects.toThrow("nor under extraPathGrants");
    const manifest = { entries, extraPathGrants: [{ path: source }] };
    const session = await sessionOf(world.client, manifest);
    await session.execCommand({ cmd: "echo work > a.txt", workdir: "/workspace/it's" });
    await sessionOf(world.client, manifest);
    expect(await world.head()).toEqual({ "local/a.txt": "a", "dot.png": "png", "it's/a.txt": "work\n" });
    expect(await session.listDir({ path: "local" })).toEqual([{ name: "a.txt", path: "local/a.txt", type: "file" }]);
    expect([await session.directoryExists("empty"), await session.pathExists("none")]).toEqual([true, false]);
    expect((await session.viewImage({ path: "dot.png" })).image).toMatchObject({ mediaType: "image/png" });
    await expect(session.readFile({ path: "none" })).rejects.toMatchObject({ code: "workspace_read_not_found" });
  });
});

test("what cannot be honoured is refused before anything is stored", async () => {
  const { client } = await startAgentWorld();
  for (const manifest of [
    { root: "/srv" },
    { users: [{ name: "other" }] },
    { environment: { TOKEN: { value: "secret", ephemeral: true } } },
    { entries: { key: { type: "file", content: "secret", ephemeral: true } } },
  ]) {
    await expect(sessionOf(client, manifest)).rejects.toMatchObject({ code: "unsupported_feature" });
  }
  expect((await client.workspaces.list()).items).toEqual([]);
});
