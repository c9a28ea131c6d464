import "./support.js";
import { Runner } from "@openai/agents";
import { filesystem, SandboxAgent, shell } from "@openai/agents/sandbox";
import { ToolLoopAgent } from "ai";
import { createBashTool } from "bash-tool";
import { createDeepAgent } from "deepagents";
import { describe, expect, test } from "vitest";
import { aiSdkModel, langchainModel, openaiModel } from "../../../examples/scripted-models.mjs";
import { handoffSandbox } from "../../../service/frameworks/ai-sdk.js";
import { HandoffSandbox } from "../../../service/frameworks/deepagents.js";
import { HandoffSandboxClient, withCallIds } from "../../../service/frameworks/openai-agents/index.js";
import { installCli, launch } from "../../support/cli.js";
import { startAgentWorld } from "./support.js";

const FRAMEWORKS = {
  "openai-agents": {
    write: (path, text) => ["apply_patch", { type: "create_file", path, diff: `+${text}\n` }],
    edit: (path, old, text) => ["apply_patch", { type: "update_file", path, diff: `@@\n-${old}\n+${text}\n` }],
    editKind: "patch",
    run: (cmd, id?) => ["exec_command", { cmd }, id],
    async loop(options, steps) {
      const capabilities = [shell({ configureTools: withCallIds }), filesystem({ configureTools: withCallIds })];
      const agent = new SandboxAgent({ name: "coder", model: await openaiModel(steps), capabilities });
      const sandbox = { client: new HandoffSandboxClient(options) };
      await new Runner({ tracingDisabled: true }).run(agent, "go", { sandbox, maxTurns: 20 });
    },
  },
  deepagents: {
    write: (file_path, content) => ["write_file", { file_path, content }],
    edit: (file_path, old_string, new_string) => ["edit_file", { file_path, old_string, new_string }],
    editKind: "edit",
    run: (command, id?) => ["execute", { command }, id],
    async loop(options, steps) {
      const agent = createDeepAgent({ model: await langchainModel(steps), backend: new HandoffSandbox(options) });
      await agent.invoke({ messages: [{ role: "user", content: "go" }] });
    },
  },
  "ai-sdk": {
    write: (path, content) => ["writeFile", { path, content }],
    edit: (path, old, text) => ["editFile", { path, old, new: text }],
    editKind: "edit",
    run: (command, id?) => ["bash", { command }, id],
    async loop(options, steps) {
      const sandbox = handoffSandbox(options);
      const { tools } = await createBashTool({ sandbox, promptOptions: { toolPrompt: "" } });
      await new ToolLoopAgent({ model: await aiSdkModel(steps), tools: sandbox.tools(tools) }).generate({
        prompt: "go",
      });
    },
  },
};

describe.each(Object.entries(FRAMEWORKS))("%s", (name, { write, edit, editKind, run, loop }) => {
  /** Runs the framework's loop on a new backend, and gives what the model was told after each call. */
  async function converse(client, steps): Promise<string[]> {
    const told: string[] = [];
    const listening = [...steps, "Done."].map((step) => (result) => {
      told.push(result);
      return typeof step === "function" ? step() : step;
    });
    await loop({ client, workspace: "w" }, listening);
    return told.slice(1);
  }

  test("writes code, runs it, loses its sandbox and carries on", async () => {
    const world = await startAgentWorld();
    const told = await converse(await world.overHttp(), [
      write("/workspace/src/sum.sh", "echo $((1 + 1)) >> sums.txt"),
      run("sh src/sum.sh; exit 3"),
      () =>
        world
          .loseSandbox()
          .then(() => edit("/workspace/src/sum.sh", "echo $((1 + 1)) >> sums.txt", "echo 42 >> sums.txt")),
      run("sh src/sum.sh && [[ -s sums.txt ]] && paste -sd+ sums.txt"),
    ]);
    expect(told[1]).toMatch(/code"?[ :]3/i);
    expect(told[3]).toContain("2+42");
    expect(told[3]).toContain("This is a new sandbox");
    expect((await world.head())["sums.txt"]).toBe("2\n42\n");
    const operations = (await world.operations()).reverse();
    expect(operations.map(({ request }) => request.kind)).toEqual(["write", "exec", editKind, "exec"]);
    expect(operations[3].execution.sandbox).not.toBe(operations[1].execution.sandbox);
  });

  test("is told of an approval, and its repeats run the command once, also from another backend", async () => {
    const world = await startAgentWorld();
    await world.client.workspaces.set("w", { approval: { required: ["exec"] } });
    const waiting = await converse(world.client, [run(world.counted), run(world.counted), write("/workspace/a", "a")]);
    const [queued, pending, ...others] = await world.operations();
    expect([pending.state, queued.state, others]).toEqual(["awaiting_approval", "queued", []]);
    expect(waiting[0]).toContain(`${pending.id} has not run. It needs a person's approval`);
    expect(waiting[1]).toContain(`${pending.id} has not run`);
    expect(waiting[2]).toContain(`queued behind ${pending.id}`);

    const later = await converse(world.client, [
      run(world.counted),
      () => world.approveAll().then(() => run(world.counted)),
      run(world.counted),
    ]);
    expect(later[0]).toContain(`${pending.id} has not run`);
    expect(later[1]).toMatch(/Nothing was run again.*it-ran|it-ran.*Nothing was run again/s);
    expect(later[2]).toContain("needs a person's approval");
    expect(later[2]).not.toContain(pending.id);
    expect(world.executions()).toBe(1);
  });

  test("keys each operation by its call's id", async () => {
    const world = await startAgentWorld();
    const keys: string[] = [];
    world.wire = (request, proceed) => {
      if (request.headers.has("idempotency-key")) keys.push(request.headers.get("idempotency-key"));
      return proceed();
    };
    await converse(world.client, [run(world.counted, "call_1"), run(world.counted, "call_2")]);
    expect(keys.map((key) => key.split(":")[0])).toEqual(["call_1", "call_2"]);
    expect(world.executions()).toBe(2);
  });

  if (name !== "deepagents") {
    test("a conversation that is played again runs nothing again", async () => {
      const world = await startAgentWorld();
      for (let play = 0; play < 2; play++) {
        expect(await converse(world.client, [run(world.counted, "call_1")])).toEqual([
          expect.stringContaining("it-ran"),
        ]);
      }
      expect(world.executions()).toBe(1);
    });
  }

  if (name !== "openai-agents") {
    test("an id that a model uses again in a later turn is another call", async () => {
      const world = await startAgentWorld();
      await converse(world.client, [run(world.counted, "call_0"), run(world.counted, "call_0")]);
      expect(world.executions()).toBe(2);
    });
  }
});

test("each example runs on the built package", async () => {
  const { env } = await installCli().serve();
  for (const name of Object.keys(FRAMEWORKS)) {
    const { status, stdout, stderr } = await launch(process.execPath, [`examples/${name}.mjs`], { env }).ended;
    expect(status, stdout + stderr).toBe(0);
    expect(stdout).toMatch(/^The tool said: .*\b42(\\n|\n)/s);
    expect(stdout).toContain("This is a new sandbox");
  }
});
