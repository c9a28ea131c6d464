import { z } from "zod";
import type { HandoffClient, OperationInput } from "../../client/index.js";
import { command, commandSettings, waitSeconds, wordsOf } from "../inputs.js";
import { pathIn } from "../paths.js";
import { carryOut } from "../submitting.js";
import type { Toolbox } from "../toolbox.js";

export function addRunTool(tools: Toolbox, client: HandoffClient): void {
  tools.add("run", {
    description:
      "Run a command in the workspace. Whatever it leaves there is stored and verified, even if it fails. " +
      "What it leaves running is ended; use start for a server.",
    input: {
      command,
      ...commandSettings,
      stdin: z.string().optional().describe("Its standard input"),
      background: z.enum(["kill", "keep"]).optional().describe("keep: what it leaves running becomes a process"),
      outputs: z.array(z.string()).optional().describe("Paths that this run must create or change"),
      timeoutSeconds: z.number().positive().optional().describe("Ends the command. Default: 3600"),
      waitSeconds,
    },
    annotations: { destructiveHint: true, idempotentHint: false, openWorldHint: true },
    waits: true,
    async call({ command, cwd, env, secrets, stdin, background, outputs, timeoutSeconds, ...input }, call) {
      const workspace = tools.workspace(input);
      const outputOf = async (path: string) => ({ path: await pathIn(client, workspace, path) });
      const request: OperationInput = {
        kind: "exec",
        command: wordsOf(command),
        outputs: outputs && (await Promise.all(outputs.map(outputOf))),
        onFailure: "keep",
        stdin: stdin === undefined ? undefined : { content: stdin },
        background,
        cwd: await pathIn(client, workspace, cwd),
        env,
        secrets,
        timeoutSeconds,
      };
      return carryOut(tools, client, call, {
        workspace,
        request,
        waitSeconds: input.waitSeconds,
      });
    },
  });
}
