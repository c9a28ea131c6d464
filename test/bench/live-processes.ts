import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Agent, request } from "node:http";
import type { Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { MIB } from "../../exporters/format/limits.js";
import type { Operation, Process, StartOptions } from "../../service/client/index.js";
import { startDaytona } from "../fakes/daytona/index.js";
import { clocked } from "./figures.js";
import { install, Served } from "./installation.js";
import { measure, type Round } from "./round.js";

const SMALL_FILES = 100;
const MANY_FILES = 20_000;
const WARM_UP_TURNS = 5;
const TIMED_TURNS = 15;
const LOCAL_REQUESTS = 200;
const DAYTONA_REQUESTS = 10;
const DAYTONA_LATENCY_MS = 50;
const ECHOED_BYTES = 32 * MIB;
const SITE = readFileSync(new URL("../service/previews/site.cjs", import.meta.url));
const PORT_IN_LOG = /listening on (\d+)/;

/** Prints when each gap in its own running began and how long it lasted. With an argument it writes all the time. */
const HEARTBEAT = `let last = Date.now();
setInterval(() => {
  const now = Date.now();
  if (now - last > 5) console.log(last, now - last);
  last = now;
  if (process.argv[1]) require("fs").appendFileSync(process.argv[1], "x");
}, 1)`;

function completed({ id, state, error }: Operation): void {
  if (state !== "completed") throw new Error(`${id} is ${state}: ${error?.message}`);
}

async function start(served: Served, name: string, command: string[], options: StartOptions): Promise<Process> {
  const { process, operation } = await served.client.processes.start("w", name, command, options);
  completed(operation);
  return process as Process;
}

/** Its workspace is deleted at the end, which ends its processes. */
async function servedWith(round: Round, files: number, config = {}, env = {}): Promise<Served> {
  const served = await Served.start(await install(round, config, env));
  await served.command("push", (await round.inputs.generated(files)).path);
  round.atEnd(() => served.client.workspaces.delete("w"));
  await served.client.operations.wait((await served.client.files.upload("w", "site.cjs", SITE)).id);
  return served;
}

async function startSite(served: Served, task: string): Promise<{ id: string; port: number }> {
  const { id } = await start(served, "web", ["node", "site.cjs", "0"], { task });
  for await (const { text } of served.client.processes.logs(id, { follow: true })) {
    if (PORT_IN_LOG.test(text)) return { id, port: Number(PORT_IN_LOG.exec(text)?.[1]) };
  }
  throw new Error("the site ended before it listened");
}

/** The three kinds of turn take turns, each in a task of its own, so that a drift in speed touches all alike. */
export async function processes(round: Round): Promise<void> {
  const served = await servedWith(round, SMALL_FILES);
  const { client } = served;
  await startSite(served, "server");
  await start(served, "py", ["python3", "-q"], { task: "repl", tty: true });
  const ask = async (): Promise<void> => {
    const { stdout } = await client.processes.input("w", "py", "6 * 7\n", { task: "repl" });
    if (!stdout.includes("42")) throw new Error(`Python answered ${JSON.stringify(stdout)}`);
  };
  const turn = async (task: string): Promise<void> => completed((await client.exec("w", ["true"], { task })).operation);
  const works = {
    "turn with no process": () => served.command("run", "--", "true"),
    "turn beside an idle server": () => served.command("run", "--task", "server", "--", "true"),
    "input with its answer": () => served.command("input", "py", "6 * 7", "--task", "repl"),
    "client: turn with no process": () => clocked(() => turn("main")),
    "client: turn beside an idle server": () => clocked(() => turn("server")),
    "client: input with its answer": () => clocked(ask),
  };
  for (let number = -WARM_UP_TURNS; number < TIMED_TURNS; number++) {
    for (const [name, work] of Object.entries(works)) await (number < 0 ? work() : measure(round, name, work));
  }
}

/** The process times its own pauses. A turn has one before its action and one after. */
export async function pauses(round: Round): Promise<void> {
  const served = await servedWith(round, MANY_FILES);
  const { client } = served;
  for (const [kind, file] of Object.entries({ "an idle process": [], "a steady writer": ["written"] })) {
    const { id } = await start(served, "heartbeat", ["node", "-e", HEARTBEAT, ...file], {});
    const turns: { from: number; to: number }[] = [];
    for (let number = -WARM_UP_TURNS; number < TIMED_TURNS; number++) {
      const from = Date.now();
      completed((await client.exec("w", ["sleep", "0.1"])).operation);
      if (number >= 0) turns.push({ from, to: Date.now() });
    }
    await client.processes.stop(id);
    let log = "";
    for await (const { text } of client.processes.logs(id)) log += text;
    const gaps = log.split("\n").map((line) => line.split(" ").map(Number));
    for (const { from, to } of turns) {
      const own = gaps.filter(([at]) => at >= from - 1 && at < to).map(([, ms]) => ms / 1000);
      const name = `${MANY_FILES.toLocaleString("en-US")} files, ${kind}`;
      round.figures.add(`${name}: longest pause of a turn`, { seconds: Math.max(0, ...own) });
      round.figures.add(`${name}: all pauses of a turn`, { seconds: own.reduce((sum, seconds) => sum + seconds, 0) });
    }
  }
}

/** Over a connection that stays open, as a browser's does. */
async function measureVisits(round: Round, name: string, address: string, requests: number, bulk: boolean) {
  const { host, port } = new URL(address);
  const agent = new Agent({ keepAlive: true });
  const begin = (path: string, headers = {}, method = "GET") =>
    request({ host: "127.0.0.1", port, path, method, agent, headers: { host, ...headers } });
  const fetched = async (path: string, body?: Buffer): Promise<void> => {
    const [response] = await once(begin(path, {}, body ? "POST" : "GET").end(body), "response");
    const { length } = await buffer(response);
    if (response.statusCode !== 200 || length < (body?.length ?? 1)) throw new Error(`${name} failed`);
  };
  const upgrade = begin("/", { connection: "Upgrade", upgrade: "websocket" }).end();
  const [, socket, early] = (await once(upgrade, "upgrade")) as [unknown, Socket, Buffer];
  if (early.length === 0) await once(socket, "data");
  socket.setNoDelay(true);
  const echoed = (): Promise<unknown> => Promise.all([once(socket, "data"), socket.write("x")]);
  for (let number = -requests / 2; number < requests; number++) {
    const samples = {
      "small request": await clocked(() => fetched("/")),
      "WebSocket round trip": await clocked(echoed),
    };
    if (number >= 0)
      for (const [work, sample] of Object.entries(samples)) round.figures.add(`${name}: ${work}`, sample);
  }
  if (bulk) {
    const body = Buffer.alloc(ECHOED_BYTES);
    await measure(round, `${name}: ${ECHOED_BYTES / MIB} MiB each way`, () => clocked(() => fetched("/echo", body)));
  }
  socket.destroy();
  agent.destroy();
}

export async function previews(round: Round): Promise<void> {
  const served = await servedWith(round, SMALL_FILES);
  const { id, port } = await startSite(served, "main");
  await measureVisits(round, "server, directly", `http://localhost:${port}`, LOCAL_REQUESTS, true);
  await measureVisits(round, "server's preview", (await served.client.processes.preview(id)).url, LOCAL_REQUESTS, true);

  const standIn = await startDaytona({ latencyMs: DAYTONA_LATENCY_MS });
  round.atEnd(() => standIn.close());
  const remote = await servedWith(round, SMALL_FILES, { environments: { remote: standIn.environment } }, standIn.env);
  const { url } = await remote.client.processes.preview((await startSite(remote, "main")).id);
  await measureVisits(round, "preview on the Daytona stand-in", url, DAYTONA_REQUESTS, false);
}
