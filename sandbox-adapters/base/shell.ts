import { HandoffError } from "../../common/errors.js";
import type { RunnerProcess } from "../runner/transport/connection.js";

/** Commands and files on one running host or container. Any request may be delivered twice. */
export interface Shell {
  /** Names the place in messages, as in "sandbox 1f2e" or a host's name. */
  readonly name: string;
  /** Runs `sh -c source sh ...args` with no input, and returns what it printed, whatever its exit code. */
  script(source: string, ...args: string[]): Promise<string>;
  /** Also makes the file's folder. Success need not prove that the file is whole. */
  upload(path: string, bytes: Buffer, signal?: AbortSignal): Promise<void>;
}

/** For a provider that can keep a command open, with binary input and output. */
export interface StreamShell extends Shell {
  start(command: string[]): Promise<RunnerProcess>;
}

/** For a provider that only returns a finished command's output, as text. */
export interface TextShell extends Shell {
  /** Pipes `command` to a POSIX shell, and returns what it printed. It may hold secrets, so it is no argument. */
  execute(command: string, signal: AbortSignal): Promise<string>;
  download(path: string, maxBytes: number, signal: AbortSignal): Promise<Buffer>;
}

export function unexpected(shell: Shell, what: string, output: string): HandoffError {
  const printed = JSON.stringify(output.trim().slice(-500));
  return new HandoffError("provider_error", `${shell.name} did not finish ${what}; it printed ${printed}`);
}

const DONE = "handoff-done";

/** Runs a script, and throws unless it succeeds. A provider may omit the exit code, so a printed word stands for it. */
export async function runScript(shell: Shell, what: string, source: string, ...args: string[]): Promise<void> {
  const output = await shell.script(`{ ${source}\n} && echo ${DONE}`, ...args);
  if (!output.split("\n").includes(DONE)) throw unexpected(shell, what, output);
}
