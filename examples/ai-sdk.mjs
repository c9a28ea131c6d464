// An AI SDK agent that loses its sandbox between two runs. It needs HANDOFF_URL and HANDOFF_API_KEY.
import { ToolLoopAgent } from "ai";
import { createBashTool } from "bash-tool";
import { handoffSandbox } from "sandbox-handoff/ai-sdk";
import { HandoffClient } from "sandbox-handoff/client";
import { aiSdkModel } from "./scripted-models.mjs";

const client = new HandoffClient();
const sandbox = handoffSandbox({ client, workspace: "ai-sdk" });
const { tools } = await createBashTool({ sandbox });
const agent = new ToolLoopAgent({
  model: await aiSdkModel(), // Put your own model here.
  tools: sandbox.tools(tools),
});

await agent.generate({ prompt: "Write a script that saves 6 * 7, and run it." });
for await (const { id } of client.sandboxes.list({ workspace: "ai-sdk" })) await client.sandboxes.replace(id);
console.log((await agent.generate({ prompt: "What did it save?" })).text);
await sandbox.close();
