import { z } from "zod";
import type { HandoffClient, Operation, OperationInput } from "../client/index.js";
import { type Call, TIMING } from "./call.js";
import { answerOf } from "./outcome.js";
import { carryOut } from "./submitting.js";
import type { Tools } from "./tools.js";

const WAIT_SECONDS = TIMING.waitMs / 1000;

const operationId = z.string().describe("The operation's id");
const waitSeconds = z
  .number()
  .min(0)
  .max(3600)
  .default(WAIT_SECONDS)
  .describe(
    `How long this call waits; more than ${WAIT_SECONDS} counts as ${WAIT_SECONDS}. The operation goes on after that; follow it with check`,
  );

export function addActingTools(tools: Tools, client: HandoffClient): void {
  const { operations, holds } = client;

  async function follow(call: Call, id: string): Promise<void> {
    call.follow(tools.confine(await operations.get(id)).id);
  }

  async function wait(call: Call, id: string, seconds?: number): Promise<Operation> {
    const operation = await operations.wait(id, { timeoutSeconds: call.waitSeconds(seconds), signal: call.signal });
    tools.files.observed(operation);
    return operation;
  }

  tools.add("run", {
    description:
      "Run a command in the workspace. Whatever it leaves there is stored and verified, even if it fails. " +
      "Processes that it leaves running are ended.",
    input: {
      command: z.union([z.string(), z.array(z.string())]).describe("A line for sh, or a program and its arguments"),
      cwd: z.string().optional().describe("A folder of the workspace"),
      env: z.record(z.string(), z.string()).optional().describe("Recorded, so not for secrets"),
      secrets: z.array(z.string()).optional().describe("Names of secrets that the operator has configured"),
      outputs: z.array(z.string()).optional().describe("Paths that this run must create or change"),
      timeoutSeconds: z.number().positive().optional().describe("Ends the command. Default: 3600"),
      waitSeconds,
    },
    annotations: { destructiveHint: true, idempotentHint: false, openWorldHint: true },
    waits: true,
    async call({ command, cwd, env, secrets, outputs, timeoutSeconds, ...input }, call) {
      const request: OperationInput = {
        kind: "exec",
        command: typeof command === "string" ? ["sh", "-c", command] : command,
        outputs: outputs?.map((path) => ({ path })),
        onFailure: "keep",
        cwd,
        env,
        secrets,
        timeoutSeconds,
      };
      return carryOut(tools, client, call, {
        workspace: tools.workspace(input),
        request,
        waitSeconds: input.waitSeconds,
      });
    },
  });

  tools.add("write", {
    description:
      "Write one file, making its folders. It refuses to replace a file unless overwrite is true, " +
      "and even then if the file has changed since you last read or wrote it.",
    input: {
      path: z.string(),
      content: z.string(),
      encoding: z.enum(["utf8", "base64"]).optional(),
      overwrite: z.boolean().optional(),
      ifDigest: z.string().optional().describe("Replace only a file with this digest. Default: the one you last saw"),
    },
    annotations: { destructiveHint: true, openWorldHint: false },
    waits: true,
    async call({ path, content, encoding, overwrite, ifDigest, ...input }, call) {
      const workspace = tools.workspace(input);
      const expected = ifDigest ?? (overwrite ? tools.files.get(workspace, path) : undefined);
      // A file that it saw to be absent and that is there now is someone else's.
      const guard = expected === null ? { overwrite: false } : { overwrite, ifDigest: expected };
      return carryOut(tools, client, call, {
        workspace,
        request: { kind: "write", path, content, encoding, ...guard },
      });
    },
  });

  tools.add("check", {
    description:
      "Wait for an operation and report how it stands, with its output. " +
      "If it has stored files, read them back to confirm that they can be delivered now.",
    input: { operation: operationId, waitSeconds },
    annotations: { readOnlyHint: true, openWorldHint: false },
    waits: true,
    async call({ operation: id, waitSeconds }, call) {
      await follow(call, id);
      const operation = await wait(call, id, waitSeconds);
      if (!operation.handoff && !operation.salvage) return answerOf(client, operation);
      const checked = await call.within("waitMs", operations.check(id));
      if (checked) return answerOf(client, checked);
      // An earlier check's finding must not pass for this one's.
      const answer = await answerOf(client, { ...operation, availability: null });
      return { ...answer, facts: { ...answer.facts, availability: "unconfirmed" } };
    },
  });

  tools.add("cancel", {
    description: "Stop an operation. What a running command has written is still stored.",
    input: { operation: operationId },
    annotations: { destructiveHint: true, idempotentHint: true, openWorldHint: false },
    waits: true,
    async call({ operation: id }, call) {
      await follow(call, id);
      await operations.cancel(id);
      const operation = await wait(call, id);
      const answer = await answerOf(client, operation);
      return operation.state === "cancelled" ? { ...answer, isError: false } : answer;
    },
  });

  tools.add("recover", {
    description: "Look again for the result of a held operation and store it. This never runs the command again.",
    input: { operation: operationId },
    annotations: { destructiveHint: false, idempotentHint: true, openWorldHint: false },
    waits: true,
    async call({ operation: id }, call) {
      await follow(call, id);
      const operation = (await call.within("waitMs", holds.recover(id))) ?? (await operations.get(id));
      tools.files.observed(operation);
      return answerOf(client, operation);
    },
  });
}
