import { MIB } from "../../../exporters/format/limits.js";
import type { Process } from "../../api/process.js";
import type { Paging } from "../../client/connection.js";
import { type Commands, decimal, option, pagingOptions, port, printList, wholeNumber } from "../define.js";
import { carryOut, type SubmitFlags, submitOptions } from "../follow.js";
import type { Session } from "../session.js";
import { encoded, readWhole } from "../stdin.js";
import { note } from "../terminal.js";
import { count } from "../views/format.js";
import { processLine, processTable } from "../views/processes.js";
import { approvalPathOption, type CommandFlags, commandOptions, commandSettingsOf } from "./run.js";

const MAX_INPUT_BYTES = MIB;
const PROCESS_ID = /^pr_[0-9a-f]{25}$/;

interface StartFlags extends SubmitFlags, CommandFlags {
  port?: number;
  tty?: boolean;
  restart?: boolean;
  timeout?: number;
  approvalPath?: string[];
}

interface InputFlags extends SubmitFlags {
  close?: boolean;
  wait?: number;
  approvalPath?: string[];
}

export const taskOption = () => option("--task <name>", "the task that it belongs to (default: main)");

/** By its id, or by its name in the workspace. */
export async function processNamed(session: Session, name: string, task: string | undefined): Promise<Process> {
  const { processes } = await session.client();
  return PROCESS_ID.test(name) ? processes.get(name) : processes.find(session.workspace, name, { task });
}

export function addProcesses(commands: Commands): void {
  commands.add<[string, string[]], StartFlags>({
    usage: "start <name> <command...>",
    summary: "start a process that lives across turns, such as a server or a REPL",
    examples: ["start web -w site --port 5173 -- npm run dev", "start py -w site --tty -- python3"],
    workspace: true,
    options: [
      option("--port <port>", "wait until it answers on this port", port),
      option("--tty", "give it a terminal"),
      option("--restart", "start it again in the task's next sandbox; the command must be safe to repeat"),
      ...commandOptions(),
      option("--timeout <seconds>", "how long to wait for the port (default: 120)", decimal),
      ...submitOptions(),
      approvalPathOption(),
    ],
    action(session, [name, command], flags) {
      const { port, tty, restart, timeout: timeoutSeconds, approvalPath: approvalPaths } = flags;
      const settings = { ...commandSettingsOf(flags), port, tty, restart, timeoutSeconds, approvalPaths };
      return carryOut(session, { kind: "start", name, command, ...settings }, flags);
    },
  });

  commands.add<[string, string | undefined], InputFlags>({
    usage: "input <name> [line]",
    summary: "type a line, or stdin, into a process and print its answer",
    examples: ["input py -w site 'print(6 * 7)'", "input db -w site --wait 10000 < query.sql"],
    workspace: true,
    options: [
      option("--close", "then close its input, as Ctrl-D does"),
      option("--wait <ms>", "the longest to wait for its answer (default: 1000)", wholeNumber),
      ...submitOptions(),
      approvalPathOption(),
    ],
    async action(session, [name, line], flags) {
      const { workspace } = session;
      const { close, wait: waitMs, approvalPath: approvalPaths } = flags;
      let bytes: Buffer = Buffer.from(line === undefined ? "" : `${line}\n`);
      if (line === undefined && !(close && process.stdin.isTTY)) {
        if (process.stdin.isTTY) note(`Type the input for ${name} in ${workspace}, then Ctrl-D.`);
        bytes = await readWhole(process.stdin, "input", "handoff upload", MAX_INPUT_BYTES);
      }
      const request = { kind: "input", process: name, ...encoded(bytes), close, waitMs, approvalPaths } as const;
      return carryOut(session, request, flags);
    },
  });

  commands.add<[], Paging & { task?: string; all?: boolean }>({
    usage: "ps",
    summary: "list live processes, newest first",
    examples: ["ps", "ps -w site --all"],
    workspace: true,
    options: [
      option("--task <name>", "only this task's"),
      option("--all", "include those that have ended"),
      ...pagingOptions(),
    ],
    async action(session, _, { task, all, ...paging }) {
      const { processes } = await session.client();
      const filter = { workspace: session.optionalWorkspace, task, all };
      const lines = (items: Process[]): string[] => processTable(items, { all });
      await printList(session, paging, (page) => processes.list({ ...filter, ...page }), lines);
    },
  });

  commands.add<[string], { task?: string }>({
    usage: "stop <name>",
    summary: "end a process, and store its last writes",
    examples: ["stop web -w site"],
    workspace: true,
    options: [taskOption()],
    async action(session, [name], { task }) {
      const { id } = await processNamed(session, name, task);
      const stopped = await (await session.workingClient()).processes.stop(id);
      await session.print(stopped, () => [processLine(stopped)]);
    },
  });

  commands.add<[string], { task?: string; port?: number; ttl?: number; keepHost?: boolean; revoke?: boolean }>({
    usage: "preview <name>",
    summary: "print an address at which a browser reaches a process's server",
    examples: ["preview web -w site", "preview web -w site --port 6006 --ttl 86400"],
    workspace: true,
    options: [
      option("--port <port>", "default: the port that it was started with, or its only one", port),
      option("--ttl <seconds>", "how long the address works (default: 3600)", decimal),
      option("--keep-host", "send the server the preview's host name, instead of localhost"),
      option("--revoke", "instead, revoke every preview of the process").conflicts(["port", "ttl", "keepHost"]),
      taskOption(),
    ],
    async action(session, [name], { task, port, ttl: ttlSeconds, keepHost, revoke }) {
      const { id } = await processNamed(session, name, task);
      const { processes } = await session.client();
      if (revoke) {
        const answer = await processes.revokePreviews(id);
        return session.print(answer, () => [`Revoked ${count(answer.revoked, "preview")}.`]);
      }
      const preview = await processes.preview(id, { port, ttlSeconds, keepHost });
      const signalled = session.inProcess ? session.untilSignalled() : undefined;
      await session.print(preview, () => [preview.url]);
      note(`It leads to port ${preview.port} of ${name} until ${preview.expiresAt}. Whoever has it needs no key.`);
      if (signalled) note("With no HANDOFF_URL, this command serves it. Ctrl-C ends the preview, not the process.");
      else if (isOutOfReach(preview.url)) note(NEEDS_DOMAIN);
      await signalled;
    },
  });
}

const NEEDS_DOMAIN =
  "Note: a name under .localhost leads to the browser's own machine. Forward the service's port to it, " +
  "or set `previewDomain` in the service's config.";

function isOutOfReach(previewUrl: string): boolean {
  const isLocal = (url: string): boolean => /(^|\.)localhost$|^127\.|^\[::1]$/.test(new URL(url).hostname);
  return isLocal(previewUrl) && !isLocal(process.env.HANDOFF_URL as string);
}
