import { clocked } from "./figures.js";
import { assertSame, FINGERPRINT } from "./inputs.js";
import { install, Served } from "./installation.js";
import { run, timed } from "./processes.js";
import { measure, type Round } from "./round.js";

const SEARCHED_FILES = 20_000;
const SEARCHES = 5;
const TURNS = 15;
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

/** Two services with the same small project. One's sandbox also has `node_modules`, which its workspace carries. */
export async function carried(round: Round): Promise<void> {
  const [project, modules] = [await round.inputs.generated(100), await round.inputs.nodeModules()];
  // Long enough that the release, which is timed, stores the first copy.
  const config = {
    environments: { local: { adapter: "local", mounts: [modules.path] } },
    limits: { carryIdleSeconds: 600 },
  };
  const [plain, carrying] = [
    await Served.start(await install(round, config)),
    await Served.start(await install(round, config)),
  ];
  await carrying.command("workspaces", "set", "w", "--carry", "node_modules/");
  for (const served of [plain, carrying]) await served.command("push", project.path);
  await plain.turn("true");
  await carrying.command("run", "--", "cp", "-a", modules.path, "node_modules");
  const release = async () =>
    carrying.command("sandboxes", "replace", (await carrying.client.sandboxes.list()).items[0].id);
  await measure(round, "carried node_modules: release that stores it", release);
  await measure(round, "carried node_modules: first turn in a new sandbox", () => carrying.turn("true"));
  assertSame(modules, (await carrying.client.exec("w", `cd node_modules; ${FINGERPRINT}`)).stdout);
  for (let turn = 0; turn < TURNS; turn++) {
    await measure(round, "carried node_modules: one-file turn", () => carrying.turn(`echo ${turn} >> log`));
    await measure(round, "no node_modules: one-file turn", () => plain.turn(`echo ${turn} >> log`));
  }
  await measure(round, "carried node_modules: release with no change", release);
}
