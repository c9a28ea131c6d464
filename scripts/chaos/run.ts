import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Cluster } from "../../infra/cluster.js";
import { startServers } from "../../infra/servers.js";
import { check, type Evidence, type Seen, type Verdict } from "./checker.js";
import { Faults, type Victims } from "./faults.js";
import { contentOf, type Planned, plan, requestOf, seeded } from "./plan.js";

export interface ChaosOptions {
  operations: number;
  workspaces: number;
  workers: number;
  seed: string;
  leaseSeconds: number;
  /** The mean calm between one fault's end and the next one. */
  calmSeconds: number;
  /** Default: faults go on until the last operation ends. */
  maxFaults?: number;
  /** With no operation ending for this long, whatever is open counts as stuck. */
  stuckSeconds: number;
  onProgress?(ended: number): void;
}

export interface ChaosReport extends Verdict {
  faults: Record<string, number>;
  /** From the first submission to the last ending. */
  seconds: number;
}

/** Commands mark a tally outside their sandbox, which bubblewrap would hide from them. */
const CONFIG = { environments: { local: { adapter: "local", isolation: "none" } } };
const RESEND_MS = 300;
const WAIT_SECONDS = 10;

export async function runChaos(options: ChaosOptions): Promise<ChaosReport> {
  const servers = await startServers();
  const cluster = await Cluster.create({ ...servers.env, HANDOFF_LEASE_SECONDS: `${options.leaseSeconds}` }, CONFIG);
  try {
    const api = await cluster.api();
    const workers = await Promise.all(Array.from({ length: options.workers }, () => cluster.worker()));
    const [key] = await Promise.all([cluster.createKey("agent"), ...cluster.members.map((one) => one.listening)]);
    return await drive({ cluster, servers, api, workers, leaseMs: options.leaseSeconds * 1000 }, key, options);
  } finally {
    await cluster.close();
    await servers.close();
  }
}

async function drive(victims: Victims, key: string, options: ChaosOptions): Promise<ChaosReport> {
  const tally = join(victims.cluster.folder, "tally");
  await writeFile(tally, "");
  const planned = plan(options.operations, options.workspaces, seeded(`${options.seed} plan`));
  const submitted: Evidence["submitted"] = planned.map((one) => ({ planned: one, id: undefined }));
  const random = seeded(`${options.seed} faults`);
  const faults = new Faults(victims, random);
  const startedAt = Date.now();
  let [ended, lastEndedAt, isOver] = [0, startedAt, false];
  const isLive = () => !isOver && Date.now() - lastEndedAt < options.stuckSeconds * 1000;

  const send = (path: string, init: RequestInit = {}) =>
    fetch(`${victims.api.url}/v1${path}`, { ...init, headers: { authorization: `Bearer ${key}`, ...init.headers } });

  /** Sends again until there is an answer, as a careful caller would. Undefined once the run has been given up. */
  const insist = async (path: string, init?: RequestInit): Promise<Seen | undefined> => {
    for (; isLive(); await sleep(RESEND_MS)) {
      const answer = await send(path, init)
        .then(async (response) => ({ status: response.status, body: await response.json() }))
        .catch(() => undefined);
      if (answer && answer.status < 300) return answer.body;
      if (answer && answer.status < 500) throw new Error(`${path} was refused: ${JSON.stringify(answer.body)}`);
    }
    return undefined;
  };

  const submit = (one: Planned) => {
    const headers = { "idempotency-key": one.name, "content-type": "application/json" };
    const route = `/workspaces/${one.workspace}`;
    return one.kind === "import"
      ? insist(`${route}/files/${one.name}?task=${one.task}`, { method: "PUT", headers, body: `${contentOf(one)}` })
      : insist(`${route}/operations`, { method: "POST", headers, body: JSON.stringify(requestOf(one, tally)) });
  };

  const awaitEnd = async (operation: Seen | undefined) => {
    for (let seen = operation; seen; seen = await insist(`/operations/${seen.id}?wait=${WAIT_SECONDS}&until=ended`)) {
      if (!seen.endedAt) continue;
      lastEndedAt = Date.now();
      ended++;
      options.onProgress?.(ended);
      return;
    }
  };

  /** Keeps two operations open in a workspace, one in each task. */
  const feed = async (workspace: string) => {
    let previous: Seen | undefined;
    for (const [index, entry] of submitted.entries()) {
      if (entry.planned.workspace !== workspace) continue;
      // Holds some work back, so that even a short run meets every kind of fault.
      while (isLive() && index / submitted.length > faults.coverage + 0.1) await sleep(RESEND_MS);
      const operation = await submit(entry.planned);
      entry.id = operation?.id;
      await awaitEnd(previous);
      previous = operation;
    }
    await awaitEnd(previous);
  };

  const stop = () => {
    isOver = true;
  };
  const harass = async () => {
    for (let caused = 0; caused !== options.maxFaults; caused++) {
      await sleep(random() * options.calmSeconds * 2000);
      if (!isLive()) break;
      await faults.next();
    }
    await faults.end();
  };
  const feeding = Promise.all([...new Set(planned.map(({ workspace }) => workspace))].map(feed)).finally(stop);
  const harassing = harass();
  harassing.catch(stop);
  for (const result of await Promise.allSettled([feeding, harassing])) {
    if (result.status === "rejected") throw result.reason;
  }

  // A new process answers the checker, so nothing that it is shown comes from a cache.
  const crashed = faults.crashed().map((member) => `a process ended by itself: ${member.log().slice(-2000)}`);
  victims.api = await victims.cluster.api();
  await victims.api.listening;
  const verdict = await check({ submitted, tally: await readFile(tally, "utf8"), get: send });
  const seconds = Math.round((lastEndedAt - startedAt) / 1000);
  return { ...verdict, problems: [...crashed, ...verdict.problems], faults: faults.counts, seconds };
}
