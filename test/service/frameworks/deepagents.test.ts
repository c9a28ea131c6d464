import "./support.js";
import { MemorySaver } from "@langchain/langgraph";
import { createDeepAgent } from "deepagents";
import { createMiddleware } from "langchain";
import { expect, test } from "vitest";
import { langchainModel } from "../../../examples/scripted-models.mjs";
import { HandoffSandbox } from "../../../service/frameworks/deepagents.js";
import { startAgentWorld } from "./support.js";

const GO = { messages: [{ role: "user", content: "go" }] };

test("a run that dies after a command, and is resumed from its checkpoint, does not run it again", async () => {
  const world = await startAgentWorld();
  const checkpointer = new MemorySaver();
  const thread = { configurable: { thread_id: "t" } };
  const agentWith = async (steps, middleware = []) => {
    const backend = new HandoffSandbox({ client: world.client, workspace: "w" });
    return createDeepAgent({ model: await langchainModel(steps), backend, checkpointer, middleware });
  };
  const dying = createMiddleware({
    name: "dying",
    async wrapToolCall(request, handler) {
      await handler(request);
      throw new Error("the process died");
    },
  });
  const first = await agentWith([["execute", { command: world.counted }]], [dying]);
  await expect(first.invoke(GO, thread)).rejects.toThrow("the process died");
  const { messages } = await (await agentWith([(result) => result])).invoke(null, thread);
  expect(messages.at(-1).text).toContain("it-ran");
  expect(world.executions()).toBe(1);
});

test("a long result that the framework sets aside outlasts the sandbox, and process tools are in the loop", async () => {
  const world = await startAgentWorld();
  const backend = new HandoffSandbox({ client: world.client, workspace: "w" });
  const told = [];
  const model = await langchainModel([
    ["execute", { command: "seq 30000" }, "long"],
    () =>
      world
        .loseSandbox()
        .then(() => ["read_file", { file_path: "/large_tool_results/long.txt", offset: 20_000, limit: 1 }]),
    (result) => told.push(result) && ["start_process", { name: "idle", command: "sleep 100" }],
    (result) => told.push(result) && "Done.",
  ]);
  await createDeepAgent({ model, backend, tools: backend.processTools }).invoke(GO);
  expect(told).toEqual([expect.stringMatching(/20001/), expect.stringContaining("Started idle.")]);
  await backend.close();
  expect([backend.isRunning, (await world.client.processes.list()).items]).toEqual([false, []]);
});

test("file tools use no command", async () => {
  const { client, operations, head } = await startAgentWorld();
  const backend = new HandoffSandbox({ client, workspace: "w" });
  expect(await backend.ls("/")).toEqual({ files: [] });
  await backend.write("/workspace/src/a.ts", "one\r\ntwo\r\none\r\n");
  await backend.write("/workspace/dot.png", "AP8=");
  await backend.write("empty.txt", "");

  expect((await backend.ls("/")).files.map(({ path }) => path)).toEqual([
    "/workspace/dot.png",
    "/workspace/empty.txt",
    "/workspace/src/",
  ]);
  expect(await backend.read("/workspace/src/a.ts", 1, 1)).toMatchObject({
    content: "two\r\n",
    totalLines: 3,
    nextOffset: 2,
  });
  expect([...(await backend.read("/workspace/dot.png")).content]).toEqual([0, 255]);
  expect(await backend.grep("one", "/", "*.ts", 1)).toEqual({
    matches: [{ path: "/workspace/src/a.ts", line: 1, text: "one" }],
    truncated: true,
  });
  expect((await backend.glob("*.ts")).files).toEqual([]);
  expect((await backend.glob("**/*.ts")).files).toMatchObject([{ path: "src/a.ts" }]);

  expect((await backend.edit("/workspace/src/a.ts", "one", "1")).error).toMatch(/^Multiple.*\[edit_ambiguous\]/s);
  expect(await backend.edit("/workspace/src/a.ts", "one\n", "1\n", true)).toMatchObject({ occurrences: 2 });
  expect(await backend.edit("empty.txt", "", "full")).toMatchObject({ occurrences: 1 });
  expect((await backend.edit("empty.txt", "", "again")).error).toContain("only if the file is");
  expect((await backend.delete("/")).error).toContain("not its root");
  await backend.delete("/workspace/dot.png");
  expect(await head()).toEqual({ "src/a.ts": "1\r\ntwo\r\n1\r\n", "empty.txt": "full" });

  const downloads = await backend.downloadFiles(["src", "gone", "../up"]);
  expect(downloads.map(({ error }) => error)).toEqual(["is_directory", "file_not_found", "invalid_path"]);
  const uploads = await backend.uploadFiles([
    ["src", Buffer.from("x")],
    ["big", Buffer.alloc(13 * 1024 * 1024)],
  ]);
  expect(uploads.map(({ error }) => error)).toEqual(["is_directory", null]);
  expect((await operations()).filter(({ request }) => request.kind === "exec")).toEqual([]);
});
