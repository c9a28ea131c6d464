import type { Tool, ToolSet } from "ai";
import type { Sandbox } from "bash-tool";
import { z } from "zod";
import { HandoffError, messageOf } from "../../common/errors.js";
import { hasEnded, type OperationState, type Preview, type PreviewRequest } from "../client/index.js";
import { AgentTask, type BackendOptions } from "./agent-task.js";
import type { Found } from "./files.js";
import { commandNotes, type ExtraTool, extraTool, processTools } from "./process-tools.js";
import { fileUpload } from "./tar.js";
import { currentCall, ToolCall } from "./tool-call.js";
import { withNotes } from "./words.js";

export type HandoffSandboxOptions = BackendOptions;

type ExtraName =
  "editFile" | "grep" | "glob" | "startProcess" | "processInput" | "processOutput" | "stopProcess" | "previewPort";

export interface HandoffBashSandbox extends Sandbox {
  /** The given tools with each call's id as its idempotency key, and tools to edit, search and run processes. */
  tools<Given extends ToolSet>(given: Given): Given & Record<ExtraName, Tool>;
  /** An address for the server that listens on this port in the sandbox. */
  preview(port: number, request?: Omit<PreviewRequest, "port">): Promise<Preview>;
  /** Stops the processes that it started. The files stay. */
  close(): Promise<void>;
}

/** `bash-tool` needs a number even if there is no exit code. `timeout` and `env` use this one for their own failures. */
const NO_EXIT_CODE = 125;
const MOST_FOUND = 200;
/** What `bash-tool` puts before each command. The folder has that name only in some sandboxes. */
const CHANGE_FOLDER = /^(mkdir -p \/tmp\/bash-tool && )?cd "\/workspace(\/[^"]*)?" && /;

/** A sandbox for `createBashTool`, whose files are in a Handoff workspace. */
export function handoffSandbox(options: HandoffSandboxOptions): HandoffBashSandbox {
  const task = new AgentTask(options);
  const { files } = task;
  return {
    async executeCommand(command) {
      const line = command.replace(
        CHANGE_FOLDER,
        (_, before = "", below) => before + (below ? `cd ".${below}" && ` : ""),
      );
      const ran = await task.exec({ line });
      return {
        stdout: ran.stdout,
        stderr: withNotes(commandNotes(ran), ran.stderr),
        exitCode: ran.exitCode ?? NO_EXIT_CODE,
      };
    },
    readFile: async (path) => String(await files.read(await files.locate(path))),
    async writeFiles(given) {
      const all = await Promise.all(
        given.map(async ({ path, content }) => ({ path: await files.locate(path), bytes: Buffer.from(content) })),
      );
      if (all.length > 1) await files.upload(all.map(({ path, bytes }) => fileUpload(path, bytes)));
      else if (all[0]) await files.write(all[0].path, all[0].bytes);
    },
    tools<Given extends ToolSet>(given: Given) {
      const extras = Object.entries(extraTools(task)).map(([name, { description, schema, run }]): [string, Tool] => [
        name,
        { description, inputSchema: schema, execute: run },
      ]);
      const all = [...extras, ...Object.entries(given)].map(([name, tool]) => [name, withCallId(tool)]);
      return Object.fromEntries(all) as Given & Record<ExtraName, Tool>;
    },
    preview: (port, request) => task.preview(port, request),
    close: () => task.close(),
  };
}

function withCallId(tool: Tool): Tool {
  const { execute } = tool;
  if (!execute) return tool;
  const keyed: Tool["execute"] = (input, options) => {
    const call = new ToolCall(options.toolCallId, String(options.messages.length));
    const result = currentCall.run(call, () => execute.call(tool, input, options));
    return result instanceof Promise ? result.catch(waitingAsResult) : result;
  };
  return { ...tool, execute: keyed } as Tool;
}

/** `writeFiles` can say that it has not written only by throwing, and a model takes an error as a reason to retry. */
function waitingAsResult(error: unknown): { success: false; message: string } {
  const state = error instanceof HandoffError && (error.details.state as OperationState | undefined);
  if (!state || hasEnded({ state })) throw error;
  return { success: false, message: messageOf(error) };
}

function extraTools(task: AgentTask): Record<ExtraName, ExtraTool> {
  const { files } = task;
  const { start, input, output, stop, preview } = processTools(task);
  const folder = z.string().optional().describe("Where to look. Default: the whole workspace");
  return {
    editFile: extraTool(
      "Replace text in a file. The old text must be there exactly once, unless `all` is set.",
      { path: z.string(), old: z.string(), new: z.string(), all: z.boolean().optional() },
      async (given) => {
        await files.edit(await files.locate(given.path), given.old, given.new, given.all ?? false);
        return `Edited ${given.path}.`;
      },
    ),
    grep: extraTool(
      "Find the lines that match a JavaScript regular expression, as path:line:text.",
      { pattern: z.string(), path: folder, glob: z.string().optional().describe("Only these files, such as *.ts") },
      async ({ pattern, path = ".", glob }) => {
        const found = await files.search(pattern, await files.locate(path), { glob, regex: true, most: MOST_FOUND });
        return linesOf(found, (match) => `${match.path}:${match.line}:${match.text}`);
      },
    ),
    glob: extraTool(
      "Find files by name, such as *.ts at any depth, or src/**/*.test.ts.",
      { pattern: z.string(), path: folder },
      async ({ pattern, path = "." }) =>
        linesOf(await files.list(await files.locate(path), { glob: pattern, most: MOST_FOUND }), (entry) => entry.path),
    ),
    startProcess: start,
    processInput: input,
    processOutput: output,
    stopProcess: stop,
    previewPort: preview,
  };
}

function linesOf<Item>({ items, truncated }: Found<Item>, lineOf: (item: Item) => string): string {
  const lines = [...items.map(lineOf), ...(truncated ? ["There are more; narrow the search."] : [])];
  return lines.join("\n") || "Nothing matches.";
}
