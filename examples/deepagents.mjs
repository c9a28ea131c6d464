// A deep agent that loses its sandbox between two runs. It needs HANDOFF_URL and HANDOFF_API_KEY.
import { createDeepAgent } from "deepagents";
import { HandoffClient } from "sandbox-handoff/client";
import { HandoffSandbox } from "sandbox-handoff/deepagents";
import { langchainModel } from "./scripted-models.mjs";

const client = new HandoffClient();
const backend = new HandoffSandbox({ client, workspace: "deepagents" });
const agent = createDeepAgent({
  model: await langchainModel(), // Put your own model here.
  backend,
  tools: backend.processTools,
});
const ask = async (content) => (await agent.invoke({ messages: [{ role: "user", content }] })).messages.at(-1).text;

await ask("Write a script that saves 6 * 7, and run it.");
for await (const { id } of client.sandboxes.list({ workspace: "deepagents" })) await client.sandboxes.replace(id);
console.log(await ask("What did it save?"));
await backend.close();
