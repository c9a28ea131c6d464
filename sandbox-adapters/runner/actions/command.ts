import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, mkdirSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Readable, Writable } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import { HandoffError, hasCode, messageOf } from "../../../common/errors.js";
import { parsePath } from "../../../exporters/format/names.js";
import type { RunnerConfig } from "../config.js";
import {
  bubblewrapProgram,
  exitUnderBubblewrap,
  hasRunConfined,
  INNER_HOME,
  INNER_WORKSPACE,
  OPTIONS_DESCRIPTOR,
  STATUS_DESCRIPTOR,
  viewOptions,
} from "../isolation/bubblewrap.js";
import type { Network } from "../isolation/network.js";
import { findProgram, toolFolders } from "../isolation/programs.js";
import type { ProcessName } from "../processes/protocol.js";
import { onTerminal, TERMINAL_TYPE } from "../processes/terminal.js";
import type { Action, Command, Ending, Exit, PerStream } from "../protocol.js";
import { killedBeforeRunner } from "../system/memory.js";
import { MARK_VARIABLE, markingPrefix } from "../system/process-family.js";
import { Leftovers } from "./leftovers.js";
import type { OutputPipes } from "./output-pipes.js";
import { normalised } from "./outputs.js";
import { Redactor } from "./redactor.js";

export type ExecAction = Extract<Action, { kind: "exec" }>;
export type Outcome = Pick<Ending, "exit" | "killed" | "process">;

/** It keeps no reference to a chunk. */
export interface Sink {
  write(chunk: Buffer): void;
}

/** Makes a process of what a command leaves running. */
export interface Adopter {
  own(running: Running): unknown[];
  adopt(running: Running, how: { leftovers: true }): Promise<ProcessName>;
}

/** A command that has been started. */
export interface Running {
  pid: number;
  /** By `performance.now()`. */
  startedAt: number;
  /** How its first process ended. Under bubblewrap that is not yet the command's own exit. */
  exited: Promise<Exit>;
  /** Takes what has been printed so far. */
  catchUp(): Promise<void>;
  /** Takes the rest of its output, once all of it has ended. */
  drain(): Promise<void>;
  /** The start of its stderr. */
  complaint(): string;
  explain(exit: Exit): Exit;
}

/** Once every known process is dead the pipes close at once. This bounds the wait for one that escaped. */
const DRAIN_MS = 1000;
const MAX_TIMER_MS = 2 ** 31 - 1;
const COMPLAINT_BYTES = 2048;

export interface CommandContext {
  config: RunnerConfig;
  pipes: OutputPipes;
  mark: string;
  secrets: Record<string, string>;
  logs: PerStream<Sink>;
  /** The loopback of the sandbox's processes, where it is private. */
  network?: Network;
  /** Comes just before the effect, and lets paused processes go on. False if the action has been cancelled. */
  begin(): Promise<boolean>;
  /** Settles if the action is cancelled. */
  cancelled: Promise<void>;
  onStart(pid: number): void;
}

interface Invocation {
  argv: string[];
  cwd: string;
  env: Record<string, string | undefined>;
  /** Bubblewrap's options. They hold the action's variables, so they go through a pipe. */
  options?: string[];
}

function baseVariables(config: RunnerConfig): Record<string, string | undefined> {
  if (config.inheritEnv) return { ...process.env, PWD: undefined, OLDPWD: undefined };
  const LANG = process.platform === "darwin" ? "en_US.UTF-8" : "C.UTF-8";
  const common = { PATH: toolFolders().join(":"), LANG, TMPDIR: "/tmp" };
  // Root has no privileges inside bubblewrap, and tar would fail trying to give files to their recorded owners.
  const TAR_OPTIONS = process.getuid?.() === 0 ? "--no-same-owner" : undefined;
  if (config.bubblewrap) return { ...common, HOME: INNER_HOME, TAR_OPTIONS };
  const HOME = join(config.state, "home");
  mkdirSync(HOME, { recursive: true });
  // Without a ceiling, git in a workspace that has no repository would work on one that surrounds the sandbox.
  return { ...common, HOME, GIT_CEILING_DIRECTORIES: config.attached ? undefined : dirname(config.workspace) };
}

function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory();
  } catch {
    return false;
  }
}

/** Decides how to start a command, changing nothing in the workspace. Throws if it cannot be started. */
export function planCommand(action: Command & { tty?: boolean }, context: CommandContext): Invocation {
  const { config, mark, secrets, network } = context;
  const base = { ...baseVariables(config), ...(action.tty && { TERM: TERMINAL_TYPE }) };
  const env: Invocation["env"] = { ...base, ...action.env, ...secrets, [MARK_VARIABLE]: mark };
  const argv = action.tty ? onTerminal(action.command, env.SHELL) : action.command;
  const variables = Object.entries(env).filter((pair): pair is [string, string] => pair[1] !== undefined);
  if ([...action.command, ...variables.flat()].some((text) => text.includes("\0"))) {
    throw new HandoffError("invalid_request", "a command, variable or secret cannot hold a NUL character");
  }
  const relative = parsePath(action.cwd);
  if (config.bubblewrap) {
    const program = bubblewrapProgram();
    if (!program) throw new HandoffError("isolation_failed", "bwrap is no longer installed; install bubblewrap");
    return {
      argv: [...(network?.prefix ?? []), program, "--args", `${OPTIONS_DESCRIPTOR}`, "--", ...argv],
      cwd: "/",
      // The action's own variables stay out: LD_PRELOAD would act on bubblewrap, outside the sandbox.
      env: { [MARK_VARIABLE]: mark },
      options: [
        ...viewOptions(config, network ? { ...config.bubblewrap, network: true } : config.bubblewrap),
        ...variables.flatMap(([name, value]) => ["--setenv", name, value]),
        ...["--chdir", join(INNER_WORKSPACE, relative), "--json-status-fd", `${STATUS_DESCRIPTOR}`],
      ],
    };
  }
  if (action.confined || hasRunConfined(config)) {
    throw new HandoffError(
      "isolation_failed",
      "this sandbox has been under bubblewrap, which does not work now, so nothing was run. Repair it as " +
        "`handoff doctor` says and restart the service, or replace the sandbox to go on without isolation",
    );
  }
  const cwd = join(config.workspace, relative);
  if (!isFolder(cwd)) throw new HandoffError("cwd_missing", `the workspace has no folder ${JSON.stringify(relative)}`);
  const [name = ""] = action.command;
  if (!findProgram(name, (new Map(variables).get("PATH") ?? "/usr/bin:/bin").split(":"), cwd)) {
    throw new HandoffError("program_not_found", `cannot run ${name}: no executable file has that name or is on PATH`);
  }
  return { argv, cwd, env };
}

function cannotStart(error: unknown): HandoffError {
  const code = hasCode(error, "ENOENT", "EACCES") ? "program_not_found" : "start_failed";
  return new HandoffError(code, `the command could not be started: ${messageOf(error)}`);
}

async function start(
  invocation: Invocation,
  context: CommandContext,
  sinks: ((chunk: Buffer) => void)[],
  stdin?: number,
) {
  const { argv, cwd, env, options } = invocation;
  const [program, ...rest] = [...markingPrefix(context.mark), ...argv];
  const pipes = context.pipes.open(sinks);
  const output = pipes?.map(({ writeEnd }) => writeEnd) ?? (["pipe", "pipe"] as const);
  const extra = options ? (["pipe", "pipe"] as const) : [];
  const begin = (): ChildProcess =>
    spawn(program as string, rest, { cwd, env, detached: true, stdio: [stdin ?? "ignore", ...output, ...extra] });
  let child: ChildProcess;
  try {
    // Only a container's runner inherits variables. On a shared machine, other programs' memory would count too.
    child = context.config.inheritEnv ? killedBeforeRunner(begin) : begin();
  } catch (error) {
    throw cannotStart(error);
  } finally {
    for (const { writeEnd } of pipes ?? []) closeSync(writeEnd);
    if (stdin !== undefined) closeSync(stdin);
  }
  if (child.pid === undefined) throw cannotStart(await new Promise((resolve) => child.once("error", resolve)));
  const readers: Readable[] =
    pipes?.map(({ reader }) => reader) ?? sinks.map((sink, at) => (child.stdio[at + 1] as Readable).on("data", sink));
  return { child, pid: child.pid, readers };
}

/** Takes over the descriptor `stdin`. It throws only if nothing was started. */
export async function spawnCommand(invocation: Invocation, context: CommandContext, stdin?: number): Promise<Running> {
  const { logs } = context;
  const secrets = Object.values(context.secrets);
  let stderrStart = "";
  let status = "";
  const startedAt = performance.now();
  const { child, pid, readers } = await start(
    invocation,
    context,
    [
      (chunk) => logs.stdout.write(chunk),
      (chunk) => {
        if (stderrStart.length < COMPLAINT_BYTES) stderrStart += chunk.toString("utf8", 0, COMPLAINT_BYTES);
        logs.stderr.write(chunk);
      },
    ],
    stdin,
  );
  const exited = new Promise<Exit>((resolve) => {
    child.once("exit", (code, signal) => {
      resolve(code !== null ? { kind: "exited", code } : signal ? { kind: "signalled", signal } : { kind: "lost" });
    });
  });
  if (invocation.options) {
    const options = child.stdio[OPTIONS_DESCRIPTOR] as Writable;
    options.on("error", () => {}).end(invocation.options.map((option) => `${option}\0`).join(""));
    readers.push((child.stdio[STATUS_DESCRIPTOR] as Readable).on("data", (chunk) => (status += chunk)));
  }
  const drained = Promise.all(
    readers.map((reader) => new Promise((resolve) => reader.on("error", resolve).on("close", resolve))),
  );
  context.onStart(pid);
  const complaint = (): string => Redactor.text(secrets, stderrStart);
  return {
    pid,
    startedAt,
    exited,
    complaint,
    // One read takes all that a pipe holds, and the loop reads between two of its turns.
    catchUp: () => nextTurn().then(nextTurn),
    async drain() {
      await within(DRAIN_MS, drained);
      for (const reader of readers) reader.destroy();
    },
    explain: (own) => (!invocation.options || isInterrupted(own) ? own : exitUnderBubblewrap(own, status, complaint())),
  };
}

/** Follows a command until every process of it has ended, or `keeper` has adopted those that it left. */
export async function followCommand(
  action: ExecAction,
  running: Running,
  context: CommandContext,
  keeper?: Adopter,
): Promise<Outcome> {
  const { mark } = context;
  const { pid, startedAt, exited } = running;
  const secrets = Object.values(context.secrets);
  let isCancelled = false;
  const cancelled = context.cancelled.then((): Exit => {
    isCancelled = true;
    return { kind: "cancelled" };
  });
  let own: Exit = (await within(action.timeoutSeconds * 1000, Promise.race([exited, cancelled]))) ?? {
    kind: "timeout",
  };
  const { workspace, bubblewrap } = context.config;
  const outputs = action.outputs.flatMap(({ path }) => normalised(path) ?? []);
  const leftovers = new Leftovers({ mark, leader: pid, startedAt }, { workspace, confined: !!bubblewrap, outputs });
  // What is to be kept is waited for only so that a declared output is whole.
  const waits = !isInterrupted(own) && (!keeper || outputs.length > 0);
  if (waits && !(await leftovers.letFinish(() => isCancelled))) own = { kind: "cancelled" };
  if (keeper && !isInterrupted(own) && !leftovers.isWritingOutput && keeper.own(running).length > 0) {
    await running.catchUp();
    return { exit: running.explain(own), killed: [], process: await keeper.adopt(running, { leftovers: true }) };
  }
  const killed = await leftovers.end((line) => Redactor.text(secrets, line));
  await running.drain();
  return { exit: running.explain(own), killed };
}

function isInterrupted({ kind }: Exit): boolean {
  return kind === "timeout" || kind === "cancelled";
}

async function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<undefined>((resolve) => {
    // One more turn of the loop, so that what happened while this process was not scheduled still counts.
    timer = setTimeout(() => setImmediate(resolve, undefined), Math.min(ms, MAX_TIMER_MS));
  });
  try {
    return await Promise.race([work, late]);
  } finally {
    clearTimeout(timer);
  }
}
