// An OpenAI Agents sandbox agent that loses its sandbox between two runs. It needs HANDOFF_URL and HANDOFF_API_KEY.
import { Runner } from "@openai/agents";
import { filesystem, SandboxAgent, shell } from "@openai/agents/sandbox";
import { HandoffClient } from "sandbox-handoff/client";
import { HandoffSandboxClient, withCallIds } from "sandbox-handoff/openai-agents";
import { openaiModel } from "./scripted-models.mjs";

const client = new HandoffClient();
const sandbox = { client: new HandoffSandboxClient({ client, workspace: "openai-agents" }) };
const agent = new SandboxAgent({
  name: "coder",
  model: await openaiModel(), // Put your own model here.
  capabilities: [shell({ configureTools: withCallIds }), filesystem({ configureTools: withCallIds })],
});
const runner = new Runner({ tracingDisabled: true });

await runner.run(agent, "Write a script that saves 6 * 7, and run it.", { sandbox });
for await (const { id } of client.sandboxes.list({ workspace: "openai-agents" })) await client.sandboxes.replace(id);
console.log((await runner.run(agent, "What did it save?", { sandbox })).finalOutput);
