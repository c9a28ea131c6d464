// Imports nothing of Handoff. What must be true comes from the plan and the tally; what is true, from HTTP and tar.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { contentOf, forkOf, NOTES, notesWith, type Planned } from "./plan.js";

/** The workspace of the commands that show when work has resumed. They are not in the plan. */
export const PROBES = "probes";
const CHECKS_AT_ONCE = 3;
const MARKING: Planned["kind"][] = ["exec", "failing exec", "start", "input"];
const FILELESS: Planned["kind"][] = ["notes", "start", "merge"];

export interface Seen {
  id: string;
  workspace: string;
  request: { kind: string };
  mergedFrom?: { version: number };
  state: string;
  effect: string;
  error: { code: string; message: string } | null;
  waiting: { code: string } | null;
  handoff: { version: number } | null;
  endedAt: string | null;
}

export interface Evidence {
  /** Each task's in the order that they were submitted. */
  submitted: { planned: Planned; id: string | undefined }[];
  /** One line for each time that a command started. */
  tally: string;
  /** A path under /v1. */
  get(path: string): Promise<Response>;
}

export interface Verdict {
  states: Record<string, number>;
  executions: number;
  versionsRestored: number;
  problems: string[];
}

async function extract(archive: Response): Promise<Map<string, Buffer>> {
  if (!archive.ok) throw new Error(await archive.text());
  const folder = mkdtempSync(join(tmpdir(), "handoff-check-"));
  try {
    execFileSync("tar", ["-xf", "-", "-C", folder], { input: Buffer.from(await archive.arrayBuffer()) });
    return new Map(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** The whole tree that these completed operations leave, in the order given. */
function treeAfter(completed: Planned[]): Map<string, Buffer> {
  const tree = new Map<string, Buffer>();
  const latest: Record<string, string> = {};
  for (const planned of completed) {
    const { name, task, kind } = planned;
    if (!FILELESS.includes(kind)) tree.set(name, contentOf(planned));
    const history = `history-${task}`;
    if (kind === "exec" || kind === "input") tree.set(history, Buffer.from(`${tree.get(history) ?? ""}${name}\n`));
    if (kind === "exec") latest[task] = name;
  }
  if (completed.some(({ kind }) => kind === "notes")) tree.set(NOTES, Buffer.from(notesWith(latest)));
  return tree;
}

function differences(found: Map<string, Buffer>, expected: Map<string, Buffer>): string[] {
  const names = new Set([...found.keys(), ...expected.keys()]);
  return [...names].filter((name) => !found.has(name) || !expected.get(name)?.equals(found.get(name) as Buffer));
}

/** Says what is wrong with how one operation ended, given how often its command started. */
function judgeEnding(
  { kind }: Planned,
  { state, effect, error, waiting, endedAt }: Seen,
  runs: number,
): string | undefined {
  if (runs > 1) return `ran ${runs} times`;
  if (!endedAt) return `is stuck: ${state} ${waiting?.code ?? error?.code ?? ""}`;
  // An outage that outlasts the retries may fail an operation before it starts, and only then.
  if (state === "failed" && effect === "none") return runs === 0 ? undefined : "ran, but says that it had no effect";
  if (MARKING.includes(kind) && runs === 0) return `is ${state}, but never ran`;
  const isRight = kind === "failing exec" ? error?.code === "exit_code" : state === "completed";
  return isRight ? undefined : `is ${state}: ${error?.message}`;
}

export async function check({ submitted, tally, get }: Evidence): Promise<Verdict> {
  const runs = new Map<string, number>();
  const marks = tally.split("\n").filter(Boolean);
  for (const name of marks) runs.set(name, (runs.get(name) ?? 0) + 1);
  const seen = new Map<string, Seen>();
  for (let cursor: string | null = ""; cursor !== null; ) {
    const page: { items: Seen[]; nextCursor: string | null } = await (
      await get(`/operations?limit=200${cursor && `&cursor=${encodeURIComponent(cursor)}`}`)
    ).json();
    for (const operation of page.items) seen.set(operation.id, operation);
    cursor = page.nextCursor;
  }

  const verdict: Verdict = { states: {}, executions: marks.length, versionsRestored: 0, problems: [] };
  // The service checkpoints what a process wrote by itself.
  const unplanned = [...seen.values()].filter(
    ({ workspace, request }) => workspace === PROBES || request.kind === "checkpoint",
  );
  const existing = seen.size - unplanned.length;
  if (existing !== submitted.length) verdict.problems.push(`${submitted.length} submitted, but ${existing} exist`);
  for (const { id, state } of unplanned.filter(({ request, endedAt }) => request.kind === "checkpoint" && !endedAt)) {
    // The last ones may be under way just now.
    const { endedAt } = await (await get(`/operations/${id}?wait=60&until=ended`)).json();
    if (!endedAt) verdict.problems.push(`the checkpoint ${id} is stuck: ${state}`);
  }

  /** The completed operations whose work is in a version, each task's in order. */
  const workIn = (workspace: string, version: number): Planned[] => {
    const own = submitted.filter(
      ({ planned, id }) =>
        planned.workspace === workspace && (seen.get(id ?? "")?.handoff?.version ?? Infinity) <= version,
    );
    const merged = Math.max(0, ...own.map(({ id }) => seen.get(id ?? "")?.mergedFrom?.version ?? 0));
    const inherited = submitted.filter(
      ({ planned, id }) =>
        planned.kind === "notes" && forkOf(planned.workspace) === workspace && seen.get(id ?? "")?.handoff,
    );
    return [
      ...[...inherited, ...own].map(({ planned }) => planned),
      ...(merged > 0 ? workIn(forkOf(workspace), merged) : []),
    ];
  };

  const judgeBytes = async (
    planned: Planned,
    { id, workspace, state, effect, handoff }: Seen,
  ): Promise<string | undefined> => {
    if (effect === "none") return undefined;
    if (MARKING.includes(planned.kind) && planned.kind !== "start") {
      const { stdout } = await (await get(`/operations/${id}/logs`)).json();
      if (stdout !== `${planned.name}\n`) return `has the log ${JSON.stringify(stdout)}`;
    }
    if (state !== "completed") {
      const salvage = await extract(await get(`/operations/${id}/archive`));
      return salvage.get(planned.name)?.equals(contentOf(planned)) ? undefined : "lost its salvage";
    }
    const version = handoff?.version ?? 0;
    const restored = await extract(await get(`/workspaces/${workspace}/versions/${version}/archive`));
    verdict.versionsRestored++;
    const wrong = differences(restored, treeAfter(workIn(workspace, version)));
    return wrong.length > 0 ? `restores with the wrong ${wrong.join(", ")}` : undefined;
  };

  const judge = async ({ planned, id }: Evidence["submitted"][number]): Promise<void> => {
    const operation = seen.get(id ?? "");
    const ending = operation ? `${operation.state}${operation.error ? ` (${operation.error.code})` : ""}` : "lost";
    verdict.states[ending] = (verdict.states[ending] ?? 0) + 1;
    const problem = operation
      ? (judgeEnding(planned, operation, runs.get(planned.name) ?? 0) ??
        (await judgeBytes(planned, operation).catch((error: Error) => `does not restore: ${error.message}`)))
      : "is not in the ledger";
    if (problem) verdict.problems.push(`${planned.name} (${id}) ${problem}`);
  };
  const waiting = submitted.values();
  const judgeAll = async (): Promise<void> => {
    for (const each of waiting) await judge(each);
  };
  await Promise.all(Array.from({ length: CHECKS_AT_ONCE }, judgeAll));
  return verdict;
}
