import { appendFileSync, readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { serverPrograms } from "../../infra/programs.js";
import { startPostgres, startValkey } from "../../infra/servers.js";
import { HandoffClient } from "../../service/client/client.js";
import { startDaytona } from "../fakes/daytona/index.js";
import { clocked } from "./figures.js";
import { fingerprintOf } from "./inputs.js";
import { install, Served } from "./installation.js";
import { run, timed } from "./processes.js";
import { measure, measureRestore, type Round } from "./round.js";

const SMALL_FILES = 100;
const WARM_UP_TURNS = 5;
const TIMED_TURNS = 15;
const AGEING_TURNS = 1000;
const AGED_RESTORES = 3;
const DAYTONA_LATENCY_MS = 50;
const BUSY_WORKSPACES = 8;
const TURNS_EACH = 25;

export async function empty(round: Round): Promise<void> {
  const served = await Served.start(await install(round));
  await served.command("push", (await round.inputs.generated(SMALL_FILES)).path);
  for (let turn = 0; turn < WARM_UP_TURNS; turn++) await served.command("run", "--", "true");
  for (let turn = 0; turn < TIMED_TURNS; turn++) {
    await measure(round, "empty turn", () => served.command("run", "--", "true"));
    await measure(round, "node -e 0", () => timed("node", [process.execPath, "-e", "0"], { PATH: process.env.PATH }));
  }
}

/** Each upload changes another file. It stores what a one-file turn does, without the two scans that a turn makes. */
export async function aged(round: Round): Promise<void> {
  const input = await round.inputs.nodeModules();
  const served = await Served.start(await install(round));
  await served.command("push", input.path);
  const edited = round.freshPath();
  await run("cp", ["-a", input.path, edited]);
  const scripts = readdirSync(edited, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile() && entry.name.endsWith(".js"))
    .map((entry) => join(entry.parentPath, entry.name))
    .sort();
  for (let turn = 0; turn < AGEING_TURNS; turn++) {
    const path = scripts[Math.floor((turn * scripts.length) / AGEING_TURNS)];
    appendFileSync(path, `// ${turn}\n`);
    const options = { overwrite: true };
    const { id } = await served.client.files.upload("w", relative(edited, path), readFileSync(path), options);
    await served.client.operations.wait(id);
  }
  const head = { ...input, fingerprint: await fingerprintOf(edited) };
  for (let restore = 0; restore < AGED_RESTORES; restore++) {
    await measureRestore(round, input, "pull of version 1", (to) => served.command("pull", to, "--version", "1"));
    await measureRestore(round, head, "pull of version 1,001", (to) => served.command("pull", to));
  }
}

export async function daytona(round: Round): Promise<void> {
  const standIn = await startDaytona({ latencyMs: DAYTONA_LATENCY_MS });
  round.atEnd(() => standIn.close());
  const config = { environments: { remote: standIn.environment } };
  const served = await Served.start(await install(round, config, standIn.env));
  await served.command("push", (await round.inputs.generated(SMALL_FILES)).path);
  await measure(round, "Daytona stand-in: first turn", () => served.turn("echo first > log"));
  for (let turn = 0; turn < WARM_UP_TURNS; turn++) {
    await measure(round, "Daytona stand-in: one-file turn", () => served.turn(`echo ${turn} >> log`));
  }
}

/** One API process and two workers on PostgreSQL, Valkey and MinIO. Every turn makes a version. */
export async function production(round: Round): Promise<void> {
  const programs = await serverPrograms();
  const servers = [await startPostgres(programs.postgres), await startValkey(programs.valkey)];
  for (const server of servers) round.atEnd(() => server.close());
  const cluster = await install(round, {}, Object.assign({}, ...servers.map(({ env }) => env)));
  const apiKey = await cluster.createKey("agent");
  const members = [await cluster.api(), await cluster.worker(), await cluster.worker()];
  await Promise.all(members.map(({ listening }) => listening));
  const client = new HandoffClient({ url: members[0].url, apiKey });
  const takeTurns = async (workspace: string, turns: number): Promise<void> => {
    for (let turn = 0; turn < turns; turn++) {
      const command = ["sh", "-c", `echo ${workspace} >> log`];
      const { id, state } = await client.run(workspace, { kind: "exec", command });
      if (state !== "completed") throw new Error(`${id} is ${state}`);
    }
  };
  const inAll = (turns: number) =>
    Promise.all(Array.from({ length: BUSY_WORKSPACES }, (_, index) => takeTurns(`w${index}`, turns)));
  await inAll(WARM_UP_TURNS);
  await measure(round, "production stack: turns in 8 workspaces", async () => ({
    ...(await clocked(() => inAll(TURNS_EACH))),
    operations: BUSY_WORKSPACES * TURNS_EACH,
  }));
}
