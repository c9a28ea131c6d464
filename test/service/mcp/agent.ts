import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { InMemoryTransport } from "@modelcontextprotocol/sdk/inMemory.js";
import { onTestFinished } from "vitest";
import type { HandoffClient } from "../../../service/client/index.js";
import { TIMING, type Timing } from "../../../service/mcp/call.js";
import { createMcpServer } from "../../../service/mcp/server.js";
import { CLI, type Cli } from "../../support/cli.js";

async function agentOn(transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  onTestFinished(() => client.close());
  async function call(name: string, input: Record<string, unknown>, options = {}) {
    const { content, isError } = await client.callTool({ name, arguments: input }, undefined, options);
    return {
      ...JSON.parse(content[0].text),
      text: content[1]?.text ?? "",
      image: content.find(({ data }) => data),
      isError,
    };
  }
  return { client, call };
}

/** The SDK's client on a `handoff mcp` process. */
export function connect({ env }: Pick<Cli, "env">, ...flags: string[]) {
  return agentOn(new StdioClientTransport({ command: process.execPath, args: [CLI, "mcp", ...flags], env }));
}

/** The SDK's client on a server in this process, for workspace `w`. */
export async function connectInProcess(handoff: HandoffClient, timing: Partial<Timing> = {}) {
  const [ours, theirs] = InMemoryTransport.createLinkedPair();
  const server = await createMcpServer(handoff, { workspace: "w", task: undefined }, { ...TIMING, ...timing });
  await server.connect(theirs);
  return agentOn(ours);
}
