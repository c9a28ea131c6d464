// `npm run bench -- [--rounds N] [--no-peers | --goal-peers] [SUITE…]`. docs/performance.md has the method.
import { mkdirSync, mkdtempSync, realpathSync } from "node:fs";
import { availableParallelism, cpus, tmpdir, totalmem } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { removeTree } from "../../exporters/directory/remove.js";
import { condaProgram, serverPrograms } from "../../infra/programs.js";
import { startMinio } from "../../infra/servers.js";
import { carried, search } from "./agents.js";
import { docker, kubernetes } from "./containers.js";
import { Figures } from "./figures.js";
import { Inputs } from "./inputs.js";
import { ledger } from "./ledger.js";
import { pauses, previews, processes } from "./live-processes.js";
import { maintenance } from "./maintenance.js";
import { report } from "./report.js";
import { rivals } from "./rivals.js";
import type { Round } from "./round.js";
import { tenants } from "./tenants.js";
import { file, huge, scale, tree } from "./transfers.js";
import { aged, daytona, empty, production } from "./turns.js";

/** In this order, so that no suite makes many files just after another has deleted as many. */
const SUITES = {
  empty,
  processes,
  previews,
  daytona,
  docker,
  kubernetes,
  production,
  tenants,
  ledger,
  pauses,
  search,
  rivals,
  carried,
  tree,
  aged,
  file,
  huge,
  scale,
  maintenance,
};
/** These take long, or already repeat their own work. */
const MOST_ROUNDS: Record<string, number> = {
  previews: 1,
  pauses: 1,
  rivals: 1,
  daytona: 1,
  docker: 1,
  kubernetes: 1,
  production: 1,
  tenants: 1,
  ledger: 1,
  aged: 1,
  file: 2,
  huge: 1,
  scale: 1,
  maintenance: 1,
};
/** Few files are quick to delete, and these need the room. Trees wait until the end. */
const CLEARED_EACH_ROUND = ["file", "huge"];

const { values, positionals } = parseArgs({
  options: {
    rounds: { type: "string", default: "3" },
    "no-peers": { type: "boolean" },
    "goal-peers": { type: "boolean" },
  },
  allowPositionals: true,
});
const rounds = Number(values.rounds);
if (!Number.isInteger(rounds) || rounds < 1 || !positionals.every((name) => Object.hasOwn(SUITES, name))) {
  console.error(`usage: npm run bench -- [--rounds N] [--no-peers | --goal-peers] [${Object.keys(SUITES).join("|")}]…`);
  process.exit(2);
}

const { minio } = await serverPrograms();
const peers = values["no-peers"]
  ? undefined
  : { restic: await condaProgram("restic"), rclone: await condaProgram("rclone"), zstd: await condaProgram("zstd") };
const folder = realpathSync(mkdtempSync(join(tmpdir(), "handoff-bench-")));
const inputs = new Inputs(join(folder, "inputs"));
const figures = new Figures();

async function runRound(name: string, suite: (round: Round) => Promise<void>, number: number): Promise<void> {
  const own = join(folder, `${name}-${number}`);
  mkdirSync(own);
  const server = await startMinio(minio);
  const closers: (() => Promise<unknown>)[] = [server.close];
  let paths = 0;
  try {
    await suite({
      ...{ inputs, figures, peers, minio: server.env, isFirst: number === 1 },
      allPeers: peers !== undefined && !values["goal-peers"] && number === 1,
      freshPath: () => join(own, `${++paths}`),
      atEnd: (close) => closers.unshift(close),
    });
  } finally {
    for (const close of closers) await close();
    if (CLEARED_EACH_ROUND.includes(name)) await removeTree(own);
  }
}

// Ctrl-C also reaches the programs being run, whose failure then ends the run with its report and clean-up.
process.once("SIGINT", () => {});
const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
console.log(`${availableParallelism()} cores of ${cpus()[0].model}, ${memory}, Node ${process.version}\n`);
try {
  for (const [name, suite] of Object.entries(SUITES)) {
    if (positionals.length > 0 && !positionals.includes(name)) continue;
    const count = Math.min(rounds, MOST_ROUNDS[name] ?? rounds);
    for (let number = 1; number <= count; number++) {
      console.error(`${Math.round(process.uptime())} s: ${name}, round ${number} of ${count}`);
      await runRound(name, suite, number);
    }
  }
} finally {
  console.log(report(figures));
  await removeTree(folder);
}
