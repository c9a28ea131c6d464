// Compares the line merge with `git merge-file`: npm run compare-merges -- [CLONE...] [--random N]
// In each clone, it replays every file that both parents of a merge commit changed. It only reads the clone.
import { execFileSync, spawnSync } from "node:child_process";
import { parseArgs } from "node:util";
import {
  compareWithGit,
  noVerdicts,
  randomVersions,
  type Versions,
} from "../test/service/workspaces/git/merge-file.js";
import { withFolder } from "../test/support/trees.js";

const { values, positionals: clones } = parseArgs({ allowPositionals: true, options: { random: { type: "string" } } });
if (values.random === undefined ? clones.length === 0 : !/^[1-9]\d*$/.test(values.random)) {
  console.error("give the path of a clone, or --random with a whole number above 0");
  process.exit(2);
}

type Case = [merge: string, path: string, versions: Versions];

function* realMerges(clone: string): Generator<Case> {
  const git = (...args: string[]): Buffer => execFileSync("git", ["-C", clone, ...args], { maxBuffer: 2 ** 30 });
  /** The blobs before and after, for each regular file that was modified. */
  const modified = (from: string, to: string): Map<string, string[]> => {
    const rows = git("diff-tree", "-r", "--diff-filter=M", from, to).toString();
    const found = rows.matchAll(/^:100\d+ 100\d+ (\w+) (\w+) M\t(.+)$/gm);
    return new Map([...found].map(([, before = "", after = "", path = ""]) => [path, [before, after]]));
  };
  const merges = git("rev-list", "--all", "--parents", "--min-parents=2", "--max-parents=2").toString();
  for (const [, commit = "", first = "", second = ""] of merges.matchAll(/^(\w+) (\w+) (\w+)$/gm)) {
    const ancestor = spawnSync("git", ["-C", clone, "merge-base", first, second]).stdout.toString().trim();
    if (["", first, second].includes(ancestor)) continue;
    const inSecond = modified(ancestor, second);
    for (const [path, [base = "", head = ""]] of modified(ancestor, first)) {
      const operation = inSecond.get(path)?.[1];
      if (!operation || new Set([base, head, operation]).size < 3) continue;
      const blob = (id: string): Buffer => git("cat-file", "blob", id);
      yield [commit, path, { base: blob(base), operation: blob(operation), head: blob(head) }];
    }
  }
}

function* randomMerges(count: number): Generator<Case> {
  for (let seed = 1; seed <= count; seed++) yield [`seed ${seed}`, "", randomVersions(seed)];
}

const sources = clones.map((clone): [string, Iterable<Case>] => [clone, realMerges(clone)]);
if (values.random) sources.push(["random", randomMerges(Number(values.random))]);

await withFolder(async (scratch) => {
  for (const [source, cases] of sources) {
    const counts = noVerdicts();
    const merges = new Set<string>();
    for (const [merge, path, versions] of cases) {
      merges.add(merge);
      const verdict = compareWithGit(scratch, versions);
      counts[verdict]++;
      if (verdict !== "same bytes" && verdict !== "both conflict") console.error(`${verdict}: ${merge} ${path}`);
    }
    const files = Object.values(counts).reduce((a, b) => a + b);
    console.log(JSON.stringify({ source, merges: merges.size, files, ...counts }));
    if (counts["only git conflicts"] + counts["other bytes"] > 0) process.exitCode = 1;
  }
});
