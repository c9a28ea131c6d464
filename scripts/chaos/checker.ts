// Imports nothing of Handoff. What must be true comes from the plan and the tally; what is true, from HTTP and tar.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { contentOf, type Planned } from "./plan.js";

export interface Seen {
  id: string;
  workspace: string;
  state: string;
  effect: string;
  error: { code: string; message: string } | null;
  waiting: { code: string } | null;
  handoff: { version: number } | null;
  endedAt: string | null;
}

export interface Evidence {
  /** In the order that they were submitted. */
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
  for (const planned of completed) {
    tree.set(planned.name, contentOf(planned));
    const history = `history-${planned.task}`;
    if (planned.kind === "exec") tree.set(history, Buffer.from(`${tree.get(history) ?? ""}${planned.name}\n`));
  }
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
  if (kind.endsWith("exec") && runs === 0) return `is ${state}, but never ran`;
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
  if (seen.size !== submitted.length) verdict.problems.push(`${submitted.length} submitted, but ${seen.size} exist`);
  const versionOf = (id: string | undefined) => seen.get(id ?? "")?.handoff?.version ?? Number.POSITIVE_INFINITY;

  const judgeBytes = async (planned: Planned, { id, workspace, state, effect }: Seen): Promise<string | undefined> => {
    if (effect === "none") return undefined;
    if (planned.kind.endsWith("exec")) {
      const { stdout } = await (await get(`/operations/${id}/logs`)).json();
      if (stdout !== `${planned.name}\n`) return `has the log ${JSON.stringify(stdout)}`;
    }
    if (state !== "completed") {
      const salvage = await extract(await get(`/operations/${id}/archive`));
      return salvage.get(planned.name)?.equals(contentOf(planned)) ? undefined : "lost its salvage";
    }
    const version = versionOf(id);
    const before = submitted.filter((other) => other.planned.workspace === workspace && versionOf(other.id) <= version);
    if (before.length !== version) return `made version ${version}, after ${before.length - 1} other results`;
    const restored = await extract(await get(`/workspaces/${workspace}/versions/${version}/archive`));
    verdict.versionsRestored++;
    const wrong = differences(restored, treeAfter(before.map((other) => other.planned)));
    return wrong.length > 0 ? `restores with the wrong ${wrong.join(", ")}` : undefined;
  };

  for (const { planned, id } of submitted) {
    const operation = seen.get(id ?? "");
    const ending = operation ? `${operation.state}${operation.error ? ` (${operation.error.code})` : ""}` : "lost";
    verdict.states[ending] = (verdict.states[ending] ?? 0) + 1;
    const problem = operation
      ? (judgeEnding(planned, operation, runs.get(planned.name) ?? 0) ??
        (await judgeBytes(planned, operation).catch((error: Error) => `does not restore: ${error.message}`)))
      : "is not in the ledger";
    if (problem) verdict.problems.push(`${planned.name} (${id}) ${problem}`);
  }
  return verdict;
}
