import { existsSync, writeFileSync } from "node:fs";
import { createBashTool } from "bash-tool";
import { expect, onTestFinished, test, vi } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { handoffSandbox } from "../../../service/frameworks/ai-sdk.js";
import { createApp } from "../../../service/http/app.js";
import { operator } from "../../support/service.js";
import { startAgentWorld, visit, webServer } from "./support.js";

const PATIENTLY = { timeout: 60_000, interval: 50 };

async function toolsOf(client: HandoffClient, options = {}) {
  const sandbox = handoffSandbox({ client, workspace: "w" });
  onTestFinished(() => sandbox.close());
  const { tools } = await createBashTool({ sandbox, promptOptions: { toolPrompt: "" }, ...options });
  const all = sandbox.tools(tools);
  return (name: string, input: object) => all[name].execute(input, { toolCallId: crypto.randomUUID(), messages: [] });
}

test("a held command is not a success, and a repeat gets its result once it is resolved", async () => {
  const world = await startAgentWorld();
  const { client, outside } = world;
  const command = `${world.counted}; until [ -e ${outside}/gate ]; do sleep 0.05; done; echo mine > f`;
  const agent = await world.overHttp();
  const fresh = () => handoffSandbox({ client: agent, workspace: "w" });
  const first = fresh().executeCommand(command);
  await vi.waitUntil(() => world.executions() === 1, PATIENTLY);
  await client.operations.wait((await client.files.upload("w", "f", "theirs", { task: "other" })).id);
  writeFileSync(`${outside}/gate`, "");
  for (const result of [await first, await fresh().executeCommand(command)]) {
    expect(result).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("is held until a person decides") });
  }
  const [hold] = (await client.holds.list()).items;
  await client.holds.merge(hold.operation, { hold: hold.digest, choices: { f: "operation" } });
  await client.operations.wait(hold.operation, { until: "ended" });
  expect(await fresh().executeCommand(command)).toMatchObject({ exitCode: 0, stdout: "it-ran\n" });
  expect(world.executions()).toBe(1);
});

test("a call whose submission got no answer is the same operation when it is repeated", async () => {
  const world = await startAgentWorld();
  const app = createApp(world.service, { actor: operator });
  let broken = true;
  const fetch = async (url: string, init: RequestInit) => {
    const response = await app.fetch(new Request(url, init));
    if (broken && init.method === "POST") throw new TypeError("fetch failed");
    return response;
  };
  const sandbox = handoffSandbox({
    client: new HandoffClient({ url: "http://localhost", fetch, resendSeconds: 0 }),
    workspace: "w",
  });
  await expect(sandbox.executeCommand(world.counted)).rejects.toMatchObject({ code: "service_unreachable" });
  broken = false;
  expect(await sandbox.executeCommand(world.counted)).toMatchObject({ exitCode: 0, stdout: "it-ran\n" });
  expect(world.executions()).toBe(1);
});

test("a rejected write is a plain result while it waits, and an error after", async () => {
  const { client, approver, operations } = await startAgentWorld();
  await client.workspaces.set("w", { approval: { required: ["write"] } });
  const call = await toolsOf(client);
  const write = () => call("writeFile", { path: "a", content: "a" });
  expect(await write()).toEqual({ success: false, message: expect.stringContaining("needs a person's approval") });
  await approver.operations.reject((await operations())[0].id);
  await expect(write()).rejects.toMatchObject({ details: { state: "rejected" } });
  expect(await operations()).toHaveLength(1);
});

test("an approved write does not stand for the same write once the file has changed again", async () => {
  const world = await startAgentWorld();
  await world.client.workspaces.set("w", { approval: { required: ["write"] } });
  const call = await toolsOf(world.client);
  const write = () => call("writeFile", { path: "a", content: "mine" });
  await write();
  await world.approveAll();
  await world.put("a", "theirs");
  expect(await write()).toMatchObject({ success: false });
  await world.approveAll();
  await world.put("b", "unrelated");
  expect(await write()).toEqual({ success: true });
  expect((await world.head()).a).toBe("mine");
});

test("another backend collects each approved command, in any order and after other work", async () => {
  const world = await startAgentWorld();
  const { client, counted } = world;
  await client.workspaces.set("w", { approval: { required: ["exec"] } });
  const first = handoffSandbox({ client, workspace: "w" });
  await first.executeCommand(counted);
  await first.executeCommand(`${counted} too`);
  await client.workspaces.set("w", { approval: null });
  await world.approveAll();
  await client.operations.wait((await world.operations())[0].id, { until: "ended" });

  const second = handoffSandbox({ client, workspace: "w" });
  await second.executeCommand("true");
  expect((await second.executeCommand(`${counted} too`)).stdout).toBe("it-ran too\n");
  expect((await second.executeCommand(counted)).stdout).toBe("it-ran\n");
  expect(world.executions()).toBe(2);
});

test("first files are one import, and reads and searches need no command", async () => {
  const world = await startAgentWorld();
  const long = `${"é".repeat(90)}/b.ts`;
  const call = await toolsOf(world.client, { files: { "src/a.ts": "let one = 1;\n", [long]: "let two;\n" } });
  expect(await call("readFile", { path: long })).toEqual({ content: "let two;\n" });
  expect(await call("grep", { pattern: "o.e =" })).toBe("src/a.ts:1:let one = 1;");
  expect(await call("glob", { pattern: "*.ts", path: "/workspace/src" })).toBe("src/a.ts");
  expect(await call("grep", { pattern: "(" })).toMatch(/regular expression/i);
  await expect(call("readFile", { path: "missing" })).rejects.toMatchObject({ code: "path_not_found" });
  await expect(call("writeFile", { path: `${world.outside}/x`, content: "" })).rejects.toMatchObject({
    code: "invalid_path",
  });
  await expect(toolsOf(world.client, { files: { src: "", other: "" } })).rejects.toMatchObject({ code: "not_a_file" });
  expect(existsSync(`${world.outside}/x`)).toBe(false);
  expect((await world.operations()).map(({ request }) => request.kind)).toEqual(["import"]);
});

test("a command starts in its destination, and hears where the workspace really is", async () => {
  const { client } = await startAgentWorld();
  const call = await toolsOf(client, { destination: "/workspace/app", files: { a: "text" } });
  expect(await call("bash", { command: "cat a" })).toEqual({ stdout: "text", stderr: "", exitCode: 0 });
  expect((await call("bash", { command: "false /workspace/app/a" })).stderr).toContain("use relative paths");
});

test("a command that does not end is stopped, and says so", async () => {
  const { client } = await startAgentWorld();
  const result = await handoffSandbox({ client, workspace: "w", timeoutSeconds: 0.2 }).executeCommand("sleep 100");
  expect(result).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("[timeout]") });
});

test("a model starts a server, previews it, types into a process and reads what one wrote", async () => {
  const world = await startAgentWorld();
  const call = await toolsOf(await world.overHttp());
  const { port, command } = await webServer();
  expect(await call("startProcess", { name: "web", command, port })).toContain("Started web.");
  expect(await visit(await call("previewPort", { port }))).toBe("served");
  expect(await call("processOutput", { name: "web" })).toBe("web: running.\nup\n");
  expect(await call("stopProcess", { name: "web" })).toMatch(/^web: stopped/);
  expect(await call("previewPort", { port })).toContain("no process of task main listens");

  await call("startProcess", { name: "copy", command: "cat > typed" });
  await call("processInput", { name: "copy", text: "hello\n" });
  await expect.poll(() => call("readFile", { path: "typed" }), PATIENTLY).toEqual({ content: "hello\n" });

  const late = `(until [ -e ${world.outside}/gate ]; do sleep 0.05; done; echo late > late; touch ${world.outside}/done) &`;
  expect((await call("bash", { command: late })).stderr).toMatch(/is now the process bg-/);
  writeFileSync(`${world.outside}/gate`, "");
  await vi.waitUntil(() => existsSync(`${world.outside}/done`), PATIENTLY);
  expect(await call("readFile", { path: "late" })).toEqual({ content: "late\n" });
});
