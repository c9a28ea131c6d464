import { z } from "zod";
import { messageOf } from "../../common/errors.js";
import { withoutTerminalCodes } from "../../common/terminal-codes.js";
import type { Process } from "../client/index.js";
import { ANSWER_CHARACTERS, Excerpt } from "../mcp/excerpt.js";
import type { AgentTask, Ran } from "./agent-task.js";
import { withNotes } from "./words.js";

/** A tool that a framework lacks. It answers with text, also when it fails. */
export interface ExtraTool {
  description: string;
  schema: z.ZodObject;
  run(input: unknown): Promise<string>;
}

export function extraTool<Shape extends z.ZodRawShape>(
  description: string,
  shape: Shape,
  run: (input: z.output<z.ZodObject<Shape>>) => Promise<string>,
): ExtraTool {
  const schema = z.object(shape);
  return { description, schema, run: (input) => run(schema.parse(input)).catch(messageOf) };
}

/** The notes of a command, in a framework whose model knows processes by name. */
export function commandNotes({ notes, process }: Ran): string[] {
  return process ? [...notes, `What it left running is now the process ${process.name}.`] : notes;
}

export function processTools(task: AgentTask): Record<"start" | "input" | "output" | "stop" | "preview", ExtraTool> {
  const { client, workspace } = task;
  const name = z.string().describe("The process's name: letters, digits, '.', '_' or '-'");
  const find = (wanted: string): Promise<Process> => client.processes.find(workspace, wanted, { task: task.name });
  const answer = ({ notes, output }: Ran): string =>
    withNotes(notes, withoutTerminalCodes(String(new Excerpt(ANSWER_CHARACTERS).add(output))));
  return {
    start: extraTool(
      "Start a command that keeps running, such as a server or a REPL. Later commands reach it on localhost.",
      {
        name,
        command: z.string(),
        port: z.int().optional().describe("Wait until it listens here"),
        tty: z.boolean().optional().describe("Give it a terminal, which a REPL needs"),
      },
      async ({ command, ...options }) => {
        const ran = await task.start({ line: command }, options);
        return answer(ran) + (ran.process ? `\nStarted ${ran.process.name}.` : "");
      },
    ),
    input: extraTool(
      "Type into a process, and get what it prints in answer. End a line with \\n.",
      { name, text: z.string() },
      async (given) =>
        answer(await task.report(await task.turns.run({ kind: "input", process: given.name, content: given.text }))),
    ),
    output: extraTool("Get a process's state, and what it has printed.", { name }, async (given) => {
      const process = await find(given.name);
      const excerpt = new Excerpt(ANSWER_CHARACTERS);
      for await (const { text } of client.processes.logs(process.id)) excerpt.add(text);
      return `${stateOf(process)}\n${withoutTerminalCodes(String(excerpt))}`;
    }),
    stop: extraTool("Stop a process. A command's `kill` may not reach it.", { name }, async (given) =>
      stateOf(await client.processes.stop((await find(given.name)).id)),
    ),
    preview: extraTool(
      "Get an address at which the user can open a running server in a browser.",
      { port: z.int() },
      async ({ port }) => (await task.preview(port)).url,
    ),
  };
}

function stateOf({ name, state, exitCode, reason }: Process): string {
  return `${name}: ${state}${exitCode === null ? "" : ` with code ${exitCode}`}${reason ? ` (${reason.message})` : ""}.`;
}
