import { setTimeout as sleep } from "node:timers/promises";
import { SandboxPtySessionNotFoundError } from "@openai/agents/sandbox";
import { withoutTerminalCodes } from "../../../common/terminal-codes.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { isAlive } from "../../api/states.js";
import type { Process } from "../../client/index.js";
import { Excerpt } from "../../mcp/excerpt.js";
import type { AgentTask } from "../agent-task.js";
import { notesOn } from "../words.js";

/** By process id, how far the model has read its log. */
export type Offsets = Record<string, { stdout: number; stderr: number }>;

export interface Answer {
  output: string;
  notes: string[];
  exitCode?: number | null;
  /** Given while the process is alive. */
  sessionId?: number;
}

const CTRL_C = "\u0003";
const POLL_MS = 250;
const MAX_WAIT_MS = 600_000;
/** More than any model is shown. It only bounds memory. */
const KEPT_CHARACTERS = 1_000_000;

/** The framework knows a process by a number. This one needs no table, so it holds in a resumed session. */
export function sessionIdOf(processId: string): number {
  return Number.parseInt(sha256(processId).slice(0, 7), 16);
}

/** The framework's running sessions, as processes of the task. */
export class Terminals {
  constructor(
    private readonly task: AgentTask,
    private readonly offsets: Offsets,
  ) {}

  /** Types into it, or with no `chars` only reads what is new. */
  async write(sessionId: number, chars: string, waitMs: number): Promise<Answer> {
    const process = (await this.task.processes()).find(({ id }) => sessionIdOf(id) === sessionId);
    if (!process) throw new SandboxPtySessionNotFoundError(`there is no session ${sessionId}`);
    if (chars === "") return this.read(process.id, waitMs);
    // Without a terminal nothing turns the key into a signal.
    if (chars === CTRL_C && !process.tty) {
      await this.task.client.processes.stop(process.id);
      return this.read(process.id, 0);
    }
    const request = { kind: "input", process: process.name, content: chars } as const;
    const turn = await this.task.turns.carryOut({
      identity: request,
      request: () => ({ ...request, waitMs: Math.min(waitMs, MAX_WAIT_MS) }),
    });
    const answer = await this.read(process.id, 0);
    return { ...answer, notes: [...notesOn(turn), ...answer.notes] };
  }

  /** What it has printed since the last read, until it ends or the time is up. */
  async read(id: string, waitMs: number): Promise<Answer> {
    const { processes } = this.task.client;
    const deadline = Date.now() + Math.min(waitMs, MAX_WAIT_MS);
    const excerpt = new Excerpt(KEPT_CHARACTERS);
    for (;;) {
      // The state comes first, so that the log of one that has ended is read to its end.
      const process = await processes.get(id);
      const page = await processes.logPage(id, this.offsets[id]);
      const skipped = (page.skipped?.stdout ?? 0) + (page.skipped?.stderr ?? 0);
      excerpt.add(`${skipped > 0 ? `[${skipped} bytes left out]\n` : ""}${page.stdout}${page.stderr}`);
      this.offsets[id] = page.next;
      const left = deadline - Date.now();
      if (isAlive(process) ? left <= 0 : page.done || page.stdout + page.stderr === "") {
        return { output: withoutTerminalCodes(String(excerpt)), ...stateOf(process) };
      }
      if (isAlive(process)) await sleep(Math.min(left, POLL_MS));
    }
  }
}

function stateOf(process: Process): Omit<Answer, "output"> {
  const { id, state, exitCode, signal, reason } = process;
  if (isAlive(process)) return { sessionId: sessionIdOf(id), notes: [] };
  if (state === "exited" && exitCode !== null) return { exitCode, notes: [] };
  const why = reason?.message ?? signal;
  return { exitCode, notes: [`The process ${state === "exited" ? "ended" : `was ${state}`}${why ? `: ${why}` : ""}.`] };
}
