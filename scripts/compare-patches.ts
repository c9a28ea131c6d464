// Compares `patch` with `git apply`: npm run compare-patches -- [CLONE] [--commits 200] [--seeds N] [--first SEED]
// It only reads the clone, and runs a service of its own in a temporary folder.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../common/errors.js";
import { type HandoffClient, openHandoff } from "../service/index.js";
import { comparePatch, git, treeIn } from "../test/service/operations/editing/random-patches.js";
import { withFolder } from "../test/support/trees.js";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    commits: { type: "string", default: "200" },
    seeds: { type: "string", default: "0" },
    first: { type: "string", default: "1" },
  },
});
const [clone] = positionals;
if (!Object.values(values).every((value) => /^\d{1,9}$/.test(value)) || (!clone && values.seeds === "0")) {
  console.error("give the folder of a clone, or --seeds; --commits, --seeds and --first are whole numbers");
  process.exit(2);
}

const counts: Record<string, number> = {};
const count = (what: string, more = 1): void => {
  counts[what] = (counts[what] ?? 0) + more;
};
const SECTIONS = ["diff --git", "new file", "deleted file", "rename to", "copy to", "new mode", "GIT binary patch"];

function printed(cwd: string, args: string[], input?: Buffer): Buffer {
  const { status, stdout, stderr, error } = git(cwd, args, input);
  if (status !== 0) throw new Error(`git ${args.join(" ")} failed in ${cwd}: ${error?.message ?? stderr}`);
  return stdout;
}

/** Plays the newest commits of the main line, oldest first, on one folder with git and on one workspace. */
async function compareCommits(source: string, root: string, client: HandoffClient): Promise<void> {
  const [repository, theirs, ours] = [join(root, "git"), join(root, "theirs"), join(root, "ours")];
  printed(root, ["clone", "-q", "--bare", "--shared", source, repository]);
  for (const folder of [join(repository, "info"), theirs]) mkdirSync(folder, { recursive: true });
  // Both sides get the committed bytes, whatever the project's attributes ask of a checkout.
  writeFileSync(join(repository, "info/attributes"), "* -text -ident -filter -working-tree-encoding\n");
  const log = ["rev-list", "--first-parent", `--max-count=${Number(values.commits) + 1}`, "HEAD"];
  const [start = "", ...commits] = String(printed(repository, log)).trim().split("\n").reverse();
  const inTheirs = [`--git-dir=${repository}`, "--work-tree=."];
  printed(theirs, [...inTheirs, "read-tree", "--reset", "-u", start]);
  await client.workspaces.set("w", { exclude: [] });
  await client.files.importTar("w", execFileSync("tar", ["-cf", "-", "."], { cwd: theirs, maxBuffer: 2 ** 31 }));

  for (const commit of commits) {
    const patch = printed(repository, ["diff", "--binary", "-C", "--ignore-submodules", `${commit}^`, commit]);
    if (patch.length === 0) {
      count("commits that change no file");
      continue;
    }
    printed(theirs, [...inTheirs, "apply", "--whitespace=nowarn"], patch);
    const { state, error } = await client.run("w", {
      kind: "patch",
      patch: patch.toString("base64"),
      encoding: "base64",
    });
    assert.equal(state, "completed", `${commit}: ${error?.message}`);
    await client.pull(ours, { workspace: "w" });
    assert.deepEqual(treeIn(ours), treeIn(theirs));
    count("commits with the same tree");
    for (const section of SECTIONS)
      count(`"${section}" lines`, String(patch).split(new RegExp(`^${section}`, "m")).length - 1);
  }
}

function disagree(error: unknown): void {
  console.error(`${messageOf(error)}\n`);
  count("failures");
  process.exitCode = 1;
}

if (clone) {
  await withFolder(async (root) => {
    const handoff = await openHandoff({ env: { PATH: process.env.PATH, HANDOFF_HOME: join(root, "home") } });
    const client = handoff.client("compare");
    await compareCommits(resolve(clone), root, client).catch(disagree);
    for await (const { id } of client.sandboxes.list()) await client.sandboxes.replace(id);
    await handoff.close();
  });
}
for (let done = 0; done < Number(values.seeds); done++) {
  await comparePatch(Number(values.first) + done).then((outcome) => count(`random patches, ${outcome}`), disagree);
}
console.log(JSON.stringify(counts, null, 2));
