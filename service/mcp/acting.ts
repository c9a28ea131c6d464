import { z } from "zod";
import { type HandoffClient, hasEnded, needsPerson, type Operation, type OperationInput } from "../client/index.js";
import { Excerpt } from "./excerpt.js";
import { ANSWER_CHARACTERS, type Answer, type Tools } from "./tools.js";

/** Under the minute after which most MCP clients give up on a call. */
const WAIT_SECONDS = 50;
const LISTED_ITEMS = 20;

const operationId = z.string().describe("The operation's id");
const waitSeconds = z
  .number()
  .min(0)
  .max(3600)
  .default(WAIT_SECONDS)
  .describe("How long this call waits. The operation goes on after that; follow it with check");

export function addActingTools(tools: Tools, client: HandoffClient): void {
  const { operations, holds } = client;

  async function carryOut(workspace: string, request: OperationInput, seconds: number, signal: AbortSignal) {
    const { id } = await operations.submit(workspace, { ...request, task: tools.scope.task });
    try {
      return await answerOf(client, await operations.wait(id, { timeoutSeconds: seconds, signal }));
    } catch (error) {
      if (signal.aborted) await operations.cancel(id);
      // The id must reach the agent whatever happened, or it would run the command again.
      return { facts: { operation: id, next: `The wait failed (${error}). Call check.` }, isError: true };
    }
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
    async call({ command, cwd, env, secrets, outputs, timeoutSeconds, ...input }, signal) {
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
      return carryOut(tools.workspace(input), request, input.waitSeconds, signal);
    },
  });

  tools.add("write", {
    description: "Write one file, making its folders. It refuses to replace a file unless overwrite is true.",
    input: {
      path: z.string(),
      content: z.string(),
      encoding: z.enum(["utf8", "base64"]).optional(),
      overwrite: z.boolean().optional(),
    },
    annotations: { destructiveHint: true, openWorldHint: false },
    call: async ({ path, content, encoding, overwrite, ...input }, signal) =>
      carryOut(tools.workspace(input), { kind: "write", path, content, encoding, overwrite }, WAIT_SECONDS, signal),
  });

  tools.add("check", {
    description:
      "Wait for an operation and report how it stands, with its output. " +
      "If it has stored files, read them back to confirm that they can be delivered now.",
    input: { operation: operationId, waitSeconds },
    annotations: { readOnlyHint: true, openWorldHint: false },
    async call({ operation: id, waitSeconds }, signal) {
      tools.confine(await operations.get(id));
      const operation = await operations.wait(id, { timeoutSeconds: waitSeconds, signal });
      return answerOf(client, operation.handoff || operation.salvage ? await operations.check(id) : operation);
    },
  });

  tools.add("recover", {
    description: "Look again for the result of a held operation and store it. This never runs the command again.",
    input: { operation: operationId },
    annotations: { destructiveHint: false, idempotentHint: true, openWorldHint: false },
    async call({ operation: id }) {
      tools.confine(await operations.get(id));
      return answerOf(client, await holds.recover(id));
    },
  });
}

async function answerOf(client: HandoffClient, operation: Operation): Promise<Answer> {
  const { id, state, effect, error, execution, handoff, hold, availability } = operation;
  const streams = { stdout: new Excerpt(ANSWER_CHARACTERS / 2), stderr: new Excerpt(ANSWER_CHARACTERS / 2) };
  if (operation.request.kind === "exec") {
    for await (const { stream, text } of client.operations.logs(id)) streams[stream].add(text);
  }
  const facts = {
    operation: id,
    state,
    effect,
    error: error ?? undefined,
    exitCode: execution?.exitCode ?? undefined,
    version: handoff?.version,
    availability: availability?.status,
    hold: hold ? { kind: hold.kind, cause: hold.cause, conflicts: hold.conflicts.slice(0, LISTED_ITEMS) } : undefined,
    next: adviceFor(operation),
  };
  const printed = Object.entries(streams).filter(([, excerpt]) => String(excerpt) !== "");
  const failed = state === "held" || (hasEnded(operation) && state !== "completed");
  return {
    facts,
    text: printed.map(([stream, excerpt]) => `${stream}:\n${excerpt}`).join("\n"),
    isError: failed || (availability !== null && availability.status !== "available"),
  };
}

function adviceFor(operation: Operation): string | undefined {
  if (hasEnded(operation)) return undefined;
  if (!needsPerson(operation)) return "It is still going. Call check; do not run it again.";
  if (operation.hold?.allowed.includes("recover")) return "Call recover. If it stays held, ask a person.";
  if (operation.blockedBy.length > 0) {
    return `It is queued behind held ${operation.blockedBy.join(", ")}. Call recover on that or ask a person, then check.`;
  }
  return `A person must decide (handoff show ${operation.id}). Then call check; do not run it again.`;
}
