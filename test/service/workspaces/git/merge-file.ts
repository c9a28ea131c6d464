// Compares the line merge with `git merge-file`, for the tests and for scripts/compare-merges.ts.
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { mergeText } from "../../../../service/workspaces/merge/text.js";
import { Dice } from "../../../simulation/dice.js";

export type Versions = Record<"base" | "operation" | "head", Buffer>;

/** The last two are faults. */
export const VERDICTS = [
  "same bytes",
  "both conflict",
  "only we conflict",
  "only git conflicts",
  "other bytes",
] as const;
export type Verdict = (typeof VERDICTS)[number];

export function noVerdicts(): Record<Verdict, number> {
  return Object.fromEntries(VERDICTS.map((verdict) => [verdict, 0])) as Record<Verdict, number>;
}

export function compareWithGit(scratch: string, versions: Versions): Verdict {
  for (const [name, bytes] of Object.entries(versions)) writeFileSync(join(scratch, name), bytes);
  const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  const options = { cwd: scratch, env, maxBuffer: 2 ** 30 };
  const git = spawnSync("git", ["merge-file", "-p", "head", "base", "operation"], options);
  if (git.status === null) throw git.error ?? new Error(`git ended with ${git.signal}`);
  const ours = mergeText(versions);
  if ("conflict" in ours) return git.status === 0 ? "only we conflict" : "both conflict";
  if (git.status !== 0) return "only git conflicts";
  return ours.merged.equals(git.stdout) ? "same bytes" : "other bytes";
}

/** A text and two edits of it. From none to most of its lines are drawn from a few that repeat, as in code. */
export function randomVersions(seed: number): Versions {
  const dice = new Dice(seed);
  const repeating = dice.pick([0, 0.2, 0.4, 0.7]) as number;
  const ending = dice.chance(0.1) ? "\r\n" : "\n";
  let made = 0;
  const line = () => (dice.chance(repeating) ? dice.pick(["", "", "}", "  return;", "caf\xe9"]) : `line ${made++}`);
  const lines = (count: number) => Array.from({ length: count }, line);
  const edit = (from: (string | undefined)[], times: number) => {
    const text = [...from];
    for (let left = times; left > 0; left--) {
      const at = dice.below(text.length + 1);
      const size = 1 + dice.below(dice.chance(0.15) ? 14 : 3);
      const kind = dice.pick(["insert", "insert", "delete", "replace", "replace", "move", "copy"]);
      if (kind === "insert") text.splice(at, 0, ...lines(size));
      else if (kind === "delete") text.splice(at, size);
      else if (kind === "replace") text.splice(at, 1 + dice.below(size), ...lines(size));
      else {
        const block = kind === "move" ? text.splice(at, size) : text.slice(at, at + size);
        text.splice(dice.below(text.length + 1), 0, ...block);
      }
    }
    return text;
  };
  // Now and then one side rewrites so much of a long text that git no longer finds the shortest diff.
  const isRewrite = seed % 50 === 0;
  const base = lines(isRewrite ? 3000 : dice.below(150));
  const onBothSides = edit(base, dice.chance(0.25) ? 1 : 0);
  const unended = dice.chance(0.15);
  const bytes = (text: (string | undefined)[]) =>
    Buffer.from(text.join(ending) + (unended === dice.chance(0.05) ? ending : ""), "latin1");
  const side = (most: number) => bytes(edit(onBothSides, 1 + dice.below(most)));
  return { base: bytes(base), operation: side(3), head: side(isRewrite ? 600 : 3) };
}
