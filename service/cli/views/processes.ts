import { join as shellWords } from "shlex";
import type { Process } from "../../api/process.js";
import { isAlive } from "../../api/states.js";
import { age, clipped, table } from "./format.js";

function stateOf({ state, exitCode, signal }: Process): string {
  const ending = state === "exited" ? (signal ?? exitCode) : null;
  return ending === null ? state : `${state} (${ending})`;
}

export function processTable(processes: Process[], { all }: { all?: boolean }): string[] {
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
  // One that has ended is listed among the live ones for this reason alone.
  const due = all ? [] : processes.filter((process) => !isAlive(process));
  const restarts = due.map(({ name }) => `${name} is started again before its task's next action.`);
  return [...table(heading, rows, "No processes."), ...troubled.map(processLine), ...restarts];
}

/** How it stands, in a sentence or two. */
export function processLine(process: Process): string {
  const { name, id, state, reason, storedVersion } = process;
  const why = reason ? `: ${reason.message} [${reason.code}]` : "";
  const stored = storedVersion === null ? "" : ` Its writes are stored up to version ${storedVersion}.`;
  return `${name} (${id}) ${state === "exited" ? "has" : "is"} ${stateOf(process)}${why}.${stored}`;
}
