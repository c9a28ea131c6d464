import { z } from "zod";
import { withoutTerminalCodes } from "../../../common/terminal-codes.js";
import { isAlive } from "../../api/states.js";
import type { HandoffClient, Process } from "../../client/index.js";
import { ANSWER_CHARACTERS, Excerpt } from "../excerpt.js";
import { command, commandSettings, waitSeconds, wordsOf } from "../inputs.js";
import { textOfStreams } from "../outcome.js";
import { pathIn } from "../paths.js";
import { carryOut } from "../submitting.js";
import type { Toolbox } from "../toolbox.js";

const name = z.string().describe("The name that the process was started with");
const LISTED_PROCESSES = 50;
const COMMAND_CHARACTERS = 200;
/** More than a process's log holds. This ends a read that a process outruns. */
const MAX_LOG_PAGES = 12;

function factsOf(process: Process): Record<string, unknown> {
  const { name, state, port, exitCode, signal, reason, storedVersion } = process;
  const facts = { process: name, state, port, exitCode, signal, reason, storedVersion };
  return Object.fromEntries(Object.entries(facts).filter(([, value]) => value !== null));
}

export function addProcessTools(tools: Toolbox, client: HandoffClient): void {
  const { processes } = client;
  const { task = "main" } = tools.scope;
  const find = (input: { workspace?: string; name: string }): Promise<Process> =>
    processes.find(tools.workspace(input), input.name, { task });
  /** How far `tail` has read each process's log. */
  const read = new Map<string, { stdout: number; stderr: number }>();

  tools.add("start", {
    description:
      "Start a process that keeps running between calls: a dev server, a database, a REPL. It sees the workspace's " +
      "files as they change, and later commands reach it on localhost. Do not put it in the background.",
    input: {
      name: z.string().describe("A short name, such as web"),
      command,
      port: z.int().min(1).max(65_535).optional().describe("Wait until it answers on this port"),
      tty: z.boolean().optional().describe("Give it a terminal, as REPLs and shells need"),
      restart: z.boolean().optional().describe("Start it again if the sandbox is replaced. It must be safe to repeat"),
      ...commandSettings,
      timeoutSeconds: z.number().positive().optional().describe("How long to wait for the port. Default: 120"),
      waitSeconds,
    },
    annotations: { destructiveHint: true, idempotentHint: false, openWorldHint: true },
    waits: true,
    async call({ workspace: named, waitSeconds, command, cwd, ...settings }, call) {
      const workspace = tools.workspace({ workspace: named });
      const where = await pathIn(client, workspace, cwd);
      const request = { kind: "start", command: wordsOf(command), cwd: where, ...settings } as const;
      return carryOut(tools, client, call, { workspace, request, waitSeconds });
    },
  });

  tools.add("input", {
    description: "Type into a process, and get what it prints in answer. Call tail for what it prints later.",
    input: {
      name,
      content: z.string().default("").describe("Typed exactly as given, so end a line with \\n. \\u0003 is Ctrl-C"),
      close: z.boolean().optional().describe("Then close its input"),
      waitMs: z.int().min(0).max(45_000).optional().describe("The longest to wait for its answer. Default: 1000"),
    },
    annotations: { destructiveHint: true, idempotentHint: false, openWorldHint: true },
    waits: true,
    call: ({ workspace, name, ...settings }, call) =>
      carryOut(tools, client, call, {
        workspace: tools.workspace({ workspace }),
        request: { kind: "input", process: name, ...settings },
      }),
  });

  tools.add("stop", {
    description: "End a process, and store its last writes.",
    input: { name },
    annotations: { destructiveHint: true, idempotentHint: true, openWorldHint: false },
    waits: true,
    async call(input, call) {
      const found = await find(input);
      const process = (await call.within("waitMs", processes.stop(found.id))) ?? found;
      return {
        facts: { ...factsOf(process), next: isAlive(process) ? "It is stopping. Call stop again." : undefined },
      };
    },
  });

  tools.add("ps", {
    description: "List your processes, newest first.",
    input: { all: z.boolean().optional().describe("Include those that have ended") },
    annotations: { readOnlyHint: true, openWorldHint: false },
    async call({ all, ...input }) {
      const { items } = await processes.list({ workspace: tools.workspace(input), task, all, limit: LISTED_PROCESSES });
      const lineOf = ({ command }: Process): string => command.join(" ").slice(0, COMMAND_CHARACTERS);
      return { facts: { processes: items.map((process) => ({ ...factsOf(process), command: lineOf(process) })) } };
    },
  });

  tools.add("tail", {
    description: "Read what a process has printed since you last called this, and whether it still runs.",
    input: { name, all: z.boolean().optional().describe("From the start of what is kept") },
    annotations: { readOnlyHint: true, openWorldHint: false },
    async call({ all, ...input }, call) {
      const { id } = await find(input);
      const streams = { stdout: new Excerpt(ANSWER_CHARACTERS / 2), stderr: new Excerpt(ANSWER_CHARACTERS / 2) };
      let offsets = (!all && read.get(id)) || { stdout: 0, stderr: 0 };
      let skippedBytes = 0;
      for (let pages = 0; pages < MAX_LOG_PAGES; pages++) {
        const { stdout, stderr, next, done, skipped } = await processes.logPage(id, offsets);
        streams.stdout.add(stdout);
        streams.stderr.add(stderr);
        skippedBytes += (skipped?.stdout ?? 0) + (skipped?.stderr ?? 0);
        offsets = next;
        if (done || (!stdout && !stderr)) break;
      }
      // Read last, since reading the log may be what finds that it has ended.
      const facts = { ...factsOf(await processes.get(id)), skippedBytes: skippedBytes || undefined };
      if (!call.signal.aborted) read.set(id, offsets);
      return { facts, text: withoutTerminalCodes(textOfStreams(streams)) };
    },
  });

  tools.add("preview", {
    description:
      "Get an address at which a person's browser reaches a process's web server, hot reload included. " +
      "Whoever has it needs no key. Your own commands use localhost instead.",
    input: {
      name,
      port: z
        .int()
        .min(1)
        .max(65_535)
        .optional()
        .describe("Default: the one that it was started with, or its only one"),
      ttlSeconds: z.number().positive().optional().describe("Default: 3600"),
    },
    annotations: { destructiveHint: false, idempotentHint: false, openWorldHint: true },
    async call({ port, ttlSeconds, ...input }) {
      const preview = await processes.preview((await find(input)).id, { port, ttlSeconds });
      return { facts: { ...preview, process: input.name } };
    },
  });
}
