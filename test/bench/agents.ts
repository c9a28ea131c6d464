import { clocked } from "./figures.js";
import { install, Served } from "./installation.js";
import { run, timed } from "./processes.js";
import { measure, type Round } from "./round.js";

const SEARCHED_FILES = 20_000;
const SEARCHES = 5;
/** Each matches one line of the last file that is searched, so every tool reads everything. */
const PATTERNS = { text: ["-F", "// 19999"], "regular expression": ["-E", "^// (1|2)9{4}$"] };

export async function search(round: Round): Promise<void> {
  const input = await round.inputs.generated(SEARCHED_FILES);
  const served = await Served.start(await install(round));
  await served.command("push", input.path);
  const git = ["git", "-C", input.path, "--git-dir", round.freshPath(), "--work-tree", input.path];
  for (const args of [["init"], ["add", "."]]) await run("git", [...git.slice(1), ...args]);
  for (let repeat = 0; repeat < SEARCHES; repeat++) {
    for (const [kind, [flag, pattern]] of Object.entries(PATTERNS)) {
      const asked = async (): Promise<void> => {
        const { items } = await served.client.files.search({ workspace: "w" }, pattern, { regex: flag === "-E" });
        if (items.length !== 1) throw new Error(`${pattern} matched ${items.length} lines`);
      };
      await measure(round, `${input.name}: search for ${kind}`, () => clocked(asked));
      await measure(round, `${input.name}: handoff grep for ${kind}`, () => served.command("grep", flag, pattern));
      await measure(round, `${input.name}: git grep for ${kind}`, () =>
        timed("git", [...git, "grep", "-n", flag, pattern], { PATH: process.env.PATH }),
      );
    }
  }
}
