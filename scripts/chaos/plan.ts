import { createHash } from "node:crypto";

/** One operation, and enough about it to work out what it must leave. */
export interface Planned {
  /** Its idempotency key, its mark in the tally, and the name of its file. */
  name: string;
  workspace: string;
  task: string;
  kind: "exec" | "failing exec" | "write" | "import";
  size: number;
  sleepSeconds: number;
}

const TASKS = ["main", "side"];
const LARGE_BYTES = 5 * 1024 * 1024;

/** Numbers from 0 up to 1 that depend only on the seed. */
export function seeded(seed: string): () => number {
  let drawn = 0;
  return () => createHash("sha256").update(`${seed} ${drawn++}`).digest().readUInt32BE() / 2 ** 32;
}

/** Two tasks in each workspace, so that commits also merge. */
export function plan(operations: number, workspaces: number, random: () => number): Planned[] {
  return Array.from({ length: operations }, (_, index) => {
    const draw = random();
    const kind = draw < 0.8 ? "exec" : draw < 0.87 ? "failing exec" : draw < 0.94 ? "write" : "import";
    return {
      name: `n${index}`,
      workspace: `w${index % workspaces}`,
      task: TASKS[Math.floor(index / workspaces) % TASKS.length] as string,
      kind,
      size: kind === "exec" && random() < 0.01 ? LARGE_BYTES : 1 + Math.floor(random() * 100_000),
      sleepSeconds: random() < 0.05 ? 3 : Math.round(random() * 30) / 100,
    };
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
export function requestOf(planned: Planned, tally: string): object {
  const { name, task, kind, size, sleepSeconds } = planned;
  if (kind === "write") return { kind, task, path: name, content: contentOf(planned).toString() };
  const script = [
    `echo ${name} >> "$TALLY"`,
    `echo ${name} >> history-${task}`,
    `sleep ${sleepSeconds}`,
    `yes ${name} | head -c ${size} > ${name}`,
    `echo ${name}`,
    `exit ${kind === "exec" ? 0 : 7}`,
  ];
  return {
    kind: "exec",
    task,
    command: ["sh", "-c", script.join("\n")],
    env: { TALLY: tally },
    outputs: [{ path: name }],
  };
}
