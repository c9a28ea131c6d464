// A turn against having no handoff at all: the bare command, and git to notice or keep what it changed.
import { Cluster } from "../../infra/cluster.js";
import { HandoffClient } from "../../service/client/client.js";
import { clocked } from "./figures.js";
import { filesIn, type Input } from "./inputs.js";
import { quiesce, run } from "./processes.js";
import type { Round } from "./round.js";

const FEW_FILES = 100;
const MANY_FILES = 20_000;
/** An agent makes hundreds of calls, so most of them meet code that is already compiled. */
const WARM_UP_TURNS = { few: 100, many: 10 };
const TIMED_TURNS = 21;
const CONFINED = ["--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"];
const COMMIT = "git add -A && git commit -qm turn";

/** Two ways to do one thing, by name. Each is told which turn it is. */
type Pair = Record<string, (turn: number) => Promise<unknown>>;

export async function rivals(round: Round): Promise<void> {
  const cluster = await Cluster.create({}, {});
  round.atEnd(() => cluster.close());
  const apiKey = await cluster.createKey("operator");
  const { url, listening } = await cluster.serve();
  await listening;
  const client = new HandoffClient({ url, apiKey, home: round.freshPath() });
  const push = async ({ name, path }: Input): Promise<(...command: string[]) => Promise<void>> => {
    const workspace = name.replace(/\W/g, "");
    await client.push(path, workspace);
    return async (...command) => {
      const { id, state } = await client.run(workspace, { kind: "exec", command });
      if (state !== "completed") throw new Error(`${id} is ${state}`);
    };
  };

  for (const input of [await round.inputs.real(FEW_FILES), await round.inputs.tiny(FEW_FILES)]) {
    const exec = await push(input);
    await alternate(round, input, WARM_UP_TURNS.few, {
      "empty turn": () => exec("true"),
      "bare bubblewrap": () => run("bwrap", [...CONFINED, "--bind", input.path, input.path, "true"]),
    });
  }

  for (const input of [await round.inputs.real(MANY_FILES), await round.inputs.tiny(MANY_FILES)]) {
    const exec = await push(input);
    const files = filesIn(input.path);
    const edit = (turn: number): string => `echo // >> '${files[(turn * 617) % files.length]}'`;
    const inRepository = await repositoryOf(round, input);
    await alternate(round, input, WARM_UP_TURNS.many, {
      "empty turn": () => exec("true"),
      "git status": () => inRepository("git", "status"),
    });
    await alternate(round, input, WARM_UP_TURNS.many, {
      "one-file turn": (turn) => exec("sh", "-c", edit(turn)),
      "git add + commit": (turn) => inRepository("sh", "-c", `${edit(turn)} && ${COMMIT}`),
    });
  }
}

/** Commits the input where it lies, and returns a way to run commands there. */
async function repositoryOf(round: Round, { path }: Input): Promise<(...command: string[]) => Promise<unknown>> {
  const env = { PATH: process.env.PATH, GIT_DIR: round.freshPath(), GIT_WORK_TREE: path };
  const inRepository = (...[program, ...args]: string[]): Promise<unknown> => run(program, args, { cwd: path, env });
  // Left on, git would start to pack the first commit's objects in the background.
  const settings = "git config gc.auto 0 && git config user.name bench && git config user.email bench@example.com";
  await inRepository("sh", "-c", `git init -q && ${settings} && ${COMMIT}`);
  return inRepository;
}

async function alternate(round: Round, { name }: Input, warmUpTurns: number, pair: Pair): Promise<void> {
  for (let turn = 0; turn < warmUpTurns + TIMED_TURNS; turn++) {
    // The first turn restores the whole input.
    if (turn === 1) await quiesce();
    for (const [way, work] of Object.entries(pair)) {
      const sample = await clocked(() => work(turn));
      if (turn >= warmUpTurns) round.figures.add(`${name}: ${way}`, sample);
    }
  }
}
