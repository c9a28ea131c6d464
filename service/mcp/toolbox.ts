import type { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import type { CallToolResult, ToolAnnotations } from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";
import { failureOf, HandoffError } from "../../common/errors.js";
import { adviceAfter } from "./advice.js";
import { Call, type Timing } from "./call.js";
import { KnownFiles } from "./known-files.js";
import { KnownSandboxes } from "./known-sandboxes.js";
import { Unanswered } from "./unanswered.js";

export interface Defaults {
  /** If given, the only workspace that the tools reach. */
  workspace: string | undefined;
  task: string | undefined;
}

export interface ToolResult {
  facts: Record<string, unknown>;
  /** Shown as it is, since escaping it into JSON would make it harder for a model to read. */
  text?: string;
  /** `data` is base64. */
  image?: { mimeType: string; data: string };
  isError?: boolean;
}

interface Tool<Shape extends z.ZodRawShape> {
  description: string;
  input: Shape;
  annotations: ToolAnnotations;
  /** It follows an operation, so it must answer before the client gives up. */
  waits?: boolean;
  call(input: z.output<z.ZodObject<Shape>> & { workspace?: string }, call: Call): Promise<ToolResult>;
}

const UNANSWERED = "Earlier calls submitted these and got no answer. Call check on each; do not run them again.";

/** The tools of one client, and what they remember about it. */
export class Toolbox {
  readonly scope: Defaults;
  readonly files = new KnownFiles();
  readonly sandboxes = new KnownSandboxes();
  readonly unanswered = new Unanswered();
  /** Adds the tool `resolve`, unless it is there. */
  offerResolve = (): void => {};
  readonly #server: McpServer;
  readonly #timing: Timing;

  constructor(server: McpServer, scope: Defaults, timing: Timing) {
    this.#timing = timing;
    this.#server = server;
    this.scope = scope;
  }

  add<Shape extends z.ZodRawShape>(name: string, { input, call: act, waits, ...about }: Tool<Shape>): void {
    const workspace = z.string().optional().describe("The workspace. Needed unless an operation is named");
    const inputSchema: z.ZodType = z.strictObject(this.scope.workspace ? input : { workspace, ...input });
    this.#server.registerTool(name, { ...about, inputSchema }, async (given, extra) => {
      const call = new Call(extra, this.#timing);
      const work = act(given as Parameters<typeof act>[0], call).catch(refusal);
      const answer = (await (waits ? call.within("answerMs", work) : work)) ?? overdue(call);
      call.end();
      const operations = call.signal.aborted ? [] : this.unanswered.take();
      const unanswered = operations.length > 0 ? { operations, next: UNANSWERED } : undefined;
      return resultOf({ ...answer, facts: { ...call.facts, ...answer.facts, unanswered } });
    });
  }

  workspace({ workspace = this.scope.workspace }: { workspace?: string }): string {
    if (workspace === undefined) throw new HandoffError("invalid_request", "name the workspace");
    return workspace;
  }

  /** Refuses an operation of another workspace, when the tools are confined to one. */
  confine<T extends { id: string; workspace: string }>(operation: T): T {
    if (!this.scope.workspace || operation.workspace === this.scope.workspace) return operation;
    throw new HandoffError("operation_not_found", `${this.scope.workspace} has no operation ${operation.id}`);
  }
}

function refusal(error: unknown): ToolResult {
  const failure = failureOf(error, "internal_error");
  return { facts: { error: failure, next: adviceAfter(failure.code) }, isError: true };
}

function overdue({ facts }: Call): ToolResult {
  if (facts.operation) return { facts: { next: "Handoff is slow to answer. Call check; do not run it again." } };
  const message = "Handoff has not answered yet. Make exactly this call again: it continues this one, and runs once.";
  return refusal(new HandoffError("service_unreachable", message));
}

function resultOf({ facts, text, image, isError = false }: ToolResult): CallToolResult {
  const texts = text ? [JSON.stringify(facts), text] : [JSON.stringify(facts)];
  const content: CallToolResult["content"] = texts.map((part) => ({ type: "text", text: part }));
  if (image) content.push({ type: "image", ...image });
  return { content, isError };
}
