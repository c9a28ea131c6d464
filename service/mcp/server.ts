import { once } from "node:events";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import manifest from "../../package.json" with { type: "json" };
import type { HandoffClient } from "../client/index.js";
import { TIMING, type Timing } from "./call.js";
import { letsSubmitterResolve } from "./resolver.js";
import { type Defaults, Toolbox } from "./toolbox.js";
import { addBrowseTools } from "./tools/browse.js";
import { addChangeTools } from "./tools/change.js";
import { addFollowTools } from "./tools/follow.js";
import { addLogsTool } from "./tools/logs.js";
import { addProcessTools } from "./tools/processes.js";
import { addReadTool } from "./tools/read.js";
import { addResolveTool } from "./tools/resolve.js";
import { addRunTool } from "./tools/run.js";
import { addSearchTools } from "./tools/search.js";

const INSTRUCTIONS =
  "These tools work on a durable workspace. Commands start at its root, in a sandbox that may be replaced between " +
  "calls: stored files always survive, and an answer's newSandbox says what did not. Use read, grep, glob and edit " +
  "rather than commands that do the same. Never repeat a command because its answer was slow or unclear: call check " +
  "with its operation id. An answer's next says what you can do.";

/** A server for one MCP client. */
export async function createMcpServer(
  client: HandoffClient,
  scope: Defaults,
  timing: Timing = TIMING,
): Promise<McpServer> {
  const server = new McpServer({ name: "handoff", version: manifest.version }, { instructions: INSTRUCTIONS });
  const tools = new Toolbox(server, scope, timing);
  addRunTool(tools, client);
  addReadTool(tools, client);
  addChangeTools(tools, client);
  addSearchTools(tools, client);
  addBrowseTools(tools, client);
  addProcessTools(tools, client);
  addFollowTools(tools, client);
  addLogsTool(tools, client);
  // A workspace that is made or set later gets the tool with its first conflict.
  tools.offerResolve = () => {
    tools.offerResolve = () => {};
    addResolveTool(tools, client);
  };
  if (!scope.workspace || (await letsSubmitterResolve(client, scope.workspace))) tools.offerResolve();
  return server;
}

/** Serves until the client closes stdin. */
export async function serveMcp(client: HandoffClient, scope: Defaults): Promise<void> {
  await (await createMcpServer(client, scope)).connect(new StdioServerTransport());
  await once(process.stdin, "end");
}
