import type { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import type { CallToolResult, ToolAnnotations } from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";
import { failureOf, HandoffError } from "../../exporters/format/errors.js";

export interface Scope {
  /** If given, the only workspace that the tools reach. */
  workspace: string | undefined;
  task: string | undefined;
}

export interface Answer {
  facts: Record<string, unknown>;
  /** Shown as it is, since escaping it into JSON would make it harder for a model to read. */
  text?: string;
  isError?: boolean;
}

interface Tool<Shape extends z.ZodRawShape> {
  description: string;
  input: Shape;
  annotations: ToolAnnotations;
  call(input: z.output<z.ZodObject<Shape>> & { workspace?: string }, signal: AbortSignal): Promise<Answer>;
}

/** The most text in one answer: about 10,000 tokens. */
export const ANSWER_CHARACTERS = 40_000;

export class Tools {
  readonly scope: Scope;
  readonly #server: McpServer;

  constructor(server: McpServer, scope: Scope) {
    this.#server = server;
    this.scope = scope;
  }

  add<Shape extends z.ZodRawShape>(name: string, { input, call, ...about }: Tool<Shape>): void {
    const workspace = z.string().optional().describe("The workspace. Needed unless an operation is named");
    const inputSchema: z.ZodType = z.strictObject(this.scope.workspace ? input : { workspace, ...input });
    this.#server.registerTool(name, { ...about, inputSchema }, async (given, { signal }) =>
      resultOf(
        await call(given as Parameters<typeof call>[0], signal).catch((error) => ({
          facts: { error: failureOf(error, "internal_error") },
          isError: true,
        })),
      ),
    );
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

function resultOf({ facts, text, isError = false }: Answer): CallToolResult {
  const texts = text ? [JSON.stringify(facts), text] : [JSON.stringify(facts)];
  return { content: texts.map((part) => ({ type: "text", text: part })), isError };
}
