import { join as shellWords } from "shlex";
import type { Process } from "../../api/process.js";
import { age, clipped, table } from "./format.js";

function stateOf({ state, exitCode, signal }: Process): string {
  const ending = state === "exited" ? (signal ?? exitCode) : null;
  return ending === null ? state : `${state} (${ending})`;
}

export function processTable(processes: Process[]): string[] {
  const rows = processes.map((process) => [
    process.id,
    process.name,
    stateOf(process),
    process.workspace,
    process.task,
    process.port,
    age(process.startedAt),
    clipped(shellWords(process.command), 60),
  ]);
  const heading = ["PROCESS", "NAME", "STATE", "WORKSPACE", "TASK", "PORT", "AGE", "COMMAND"];
  const troubled = processes.filter(({ state, reason }) => reason && (state === "paused" || state === "lost"));
  return [...table(heading, rows, "No processes."), ...troubled.map(processLine)];
}

/** How it stands, in a sentence or two. */
export function processLine(process: Process): string {
  const { name, id, state, reason, storedVersion } = process;
  const why = reason ? `: ${reason.message} [${reason.code}]` : "";
  const stored = storedVersion === null ? "" : ` Its writes are stored up to version ${storedVersion}.`;
  return `${name} (${id}) ${state === "exited" ? "has" : "is"} ${stateOf(process)}${why}.${stored}`;
}
