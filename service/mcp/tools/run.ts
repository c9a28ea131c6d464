import { z } from "zod";
import type { HandoffClient, OperationInput } from "../../client/index.js";
import { waitSeconds } from "../inputs.js";
import { pathIn } from "../paths.js";
import { carryOut } from "../submitting.js";
import type { Toolbox } from "../toolbox.js";

export function addRunTool(tools: Toolbox, client: HandoffClient): void {
  tools.add("run", {
    description:
      "Run a command in the workspace. Whatever it leaves there is stored and verified, even if it fails. " +
      "Processes that it leaves running are ended.",
    input: {
      command: z.union([z.string(), z.array(z.string())]).describe("A line for sh, or a program and its arguments"),
      cwd: z.string().optional().describe("A folder of the workspace. Default: its root"),
      env: z.record(z.string(), z.string()).optional().describe("Recorded, so not for secrets"),
      secrets: z.array(z.string()).optional().describe("Names of secrets that the operator has configured"),
      outputs: z.array(z.string()).optional().describe("Paths that this run must create or change"),
      timeoutSeconds: z.number().positive().optional().describe("Ends the command. Default: 3600"),
      waitSeconds,
    },
    annotations: { destructiveHint: true, idempotentHint: false, openWorldHint: true },
    waits: true,
    async call({ command, cwd, env, secrets, outputs, timeoutSeconds, ...input }, call) {
      const workspace = tools.workspace(input);
      const outputOf = async (path: string) => ({ path: await pathIn(client, workspace, path) });
      const request: OperationInput = {
        kind: "exec",
        command: typeof command === "string" ? ["sh", "-c", command] : command,
        outputs: outputs && (await Promise.all(outputs.map(outputOf))),
        onFailure: "keep",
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
