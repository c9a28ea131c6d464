import { createHash } from "node:crypto";

/** One operation, and enough about it to work out what it must leave. */
export interface Planned {
  /** Its idempotency key, its mark in the tally, and the name of its file. */
  name: string;
  workspace: string;
  task: string;
  kind: "notes" | "exec" | "failing exec" | "write" | "import" | "start" | "input" | "merge";
  size: number;
  sleepSeconds: number;
}

/** What the second of a workspace's two tasks is like. Both are always at work, so their commits merge. */
const SIDES = ["local", "process", "fork", "ssh", "local"] as const;

export interface PlannedWorkspace {
  name: string;
  side: (typeof SIDES)[number];
  /** Writes the file that both tasks edit. */
  first: Planned;
  tasks: Planned[][];
}

/** Each task has a line of its own in this file, so that it merges by line. */
export const NOTES = "notes";
const PROCESS = "shell";
const LARGE_BYTES = 5 * 1024 * 1024;

/** Numbers from 0 up to 1 that depend only on the seed. */
export function seeded(seed: string): () => number {
  let drawn = 0;
  return () => createHash("sha256").update(`${seed} ${drawn++}`).digest().readUInt32BE() / 2 ** 32;
}

export function forkOf(workspace: string): string {
  return `${workspace}-fork`;
}

export function notesWith({ main = "-", side = "-" }: Record<string, string | undefined>): string {
  return `${main}\n\n\n\n${side}\n`;
}

function kindOf(side: PlannedWorkspace["side"], task: string, turn: number, draw: number): Planned["kind"] {
  if (side === "process" && task === "side") return turn === 0 ? "start" : "input";
  if (side === "fork" && task === "main" && turn % 3 === 2) return "merge";
  return draw < 0.8 ? "exec" : draw < 0.87 ? "failing exec" : draw < 0.94 ? "write" : "import";
}

export function plan(operations: number, perWorkspace: number, random: () => number): PlannedWorkspace[] {
  let made = 0;
  const one = (workspace: string, task: string, kind: Planned["kind"]): Planned => ({
    name: `n${made++}`,
    workspace,
    task,
    kind,
    size: kind === "exec" && random() < 0.003 ? LARGE_BYTES : 1 + Math.floor(random() * 20_000),
    sleepSeconds: random() < 0.02 ? 3 : Math.round(random() * 10) / 100,
  });
  return Array.from({ length: Math.ceil(operations / perWorkspace) }, (_, index) => {
    const [name, side = "local"] = [`w${index}`, SIDES[index % SIDES.length]];
    const count = Math.min(perWorkspace, operations - made) - 1;
    const first = one(name, "main", "notes");
    const tasks = ["main", "side"].map((task, second) => {
      const workspace = second && side === "fork" ? forkOf(name) : name;
      const length = (count + 1 - second) >> 1;
      return Array.from({ length }, (_, turn) => one(workspace, task, kindOf(side, task, turn, random())));
    });
    return { name, side, first, tasks };
  });
}

/** The bytes of the file that an operation adds. */
export function contentOf({ name, size }: Planned): Buffer {
  return Buffer.alloc(size, `${name}\n`);
}

/**
 * A command first marks a tally outside every sandbox, which counts its executions whatever becomes of its result.
 * It also appends to its task's history, which shows whether it started from the right bytes.
 */
export function requestOf(planned: Planned, tally: string, environment: string): object {
  const { name, workspace, task, kind, size, sleepSeconds } = planned;
  if (kind === "write") return { kind, task, environment, path: name, content: contentOf(planned).toString() };
  if (kind === "merge") return { kind, task, from: { workspace: forkOf(workspace) } };
  const mark = `echo ${name} >> "$TALLY"`;
  const inSandbox = { task, environment, env: { TALLY: tally } };
  if (kind === "start") return { ...inSandbox, kind, name: PROCESS, command: ["sh", "-c", `${mark}; exec sh`] };
  const work = [
    mark,
    `echo ${name} >> history-${task}`,
    `sleep ${sleepSeconds}`,
    `yes ${name} | head -c ${size} > ${name}`,
  ];
  // A process that wrote the notes would be stopped whenever the other task's line arrives.
  if (kind === "input")
    return { kind, task, process: PROCESS, content: `${work.join("; ")}; echo ${name}\n`, waitMs: 120_000 };
  const note = `sed -i '${task === "main" ? "1" : "$"}s/.*/${name}/' ${NOTES}`;
  const script = [...work, note, `echo ${name}`, `exit ${kind === "exec" ? 0 : 7}`];
  return { ...inSandbox, kind: "exec", command: ["sh", "-c", script.join("\n")], outputs: [{ path: name }] };
}
