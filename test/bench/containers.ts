import { ContainerEngine } from "../../infra/container-engine.js";
import { namespacesProblem } from "../../infra/namespaces.js";
import { findProgram } from "../../infra/programs.js";
import { clusterProblem, TestCluster } from "../kubernetes/cluster.js";
import { clocked } from "./figures.js";
import { install, Served } from "./installation.js";
import { measure, type Round } from "./round.js";

const SMALL_FILES = 100;
const WARM_UP_TURNS = 5;
const TIMED_TURNS = 15;

/** Takes turns in an environment and in a local one by turns, so that the machine's drift affects both alike. */
export async function measureBesideLocal(round: Round, name: string, environment: object, env = {}): Promise<void> {
  const sides = {
    [name]: await Served.start(await install(round, { environments: { other: environment } }, env)),
    [`local beside ${name}`]: await Served.start(await install(round)),
  };
  for (const [side, served] of Object.entries(sides)) {
    await served.command("push", (await round.inputs.generated(SMALL_FILES)).path);
    await measure(round, `${side}: first turn`, () => served.turn("echo first > log"));
    for (let turn = 0; turn < WARM_UP_TURNS; turn++) await served.turn("echo warm >> log");
  }
  for (let turn = 0; turn < TIMED_TURNS; turn++) {
    for (const [side, served] of Object.entries(sides)) {
      await measure(round, `${side}: one-file turn`, () => served.turn("echo timed >> log"));
      // Starting the CLI takes half of that time, which would hide a slow channel.
      await measure(round, `${side}: one-file turn by the client`, () =>
        clocked(async () => {
          const { id, state } = await served.client.run("w", { kind: "exec", command: ["sh", "-c", "echo >> log"] });
          if (state !== "completed") throw new Error(`${id} is ${state}`);
        }),
      );
    }
  }
}

export async function docker(round: Round): Promise<void> {
  const problem = findProgram("dockerd") ? namespacesProblem() : "dockerd is not installed";
  if (problem) return console.error(`Docker is left out: ${problem}`);
  const engine = await ContainerEngine.start("docker");
  round.atEnd(() => engine.close());
  await engine.addImage();
  await measureBesideLocal(round, "Docker", engine.environment);
}

export async function kubernetes(round: Round): Promise<void> {
  const problem = clusterProblem();
  if (problem) return console.error(`Kubernetes is left out: ${problem}`);
  const cluster = await TestCluster.start();
  round.atEnd(() => cluster.close());
  await measureBesideLocal(round, "Kubernetes", cluster.environment);
}
