import { randomUUID } from "node:crypto";
import { mkdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Cluster, type Member } from "../../infra/cluster.js";
import { HandoffClient } from "../../service/client/client.js";
import { clocked, type Sample } from "./figures.js";
import { assertSame, FINGERPRINT, type Input } from "./inputs.js";
import { alongside, type Env, run, timed } from "./processes.js";
import { measure, measureExport, measureRestore, type Round } from "./round.js";

const CLI = fileURLToPath(new URL("../../dist/handoff.js", import.meta.url));
const ASK_EVERY_MS = 50;

/** An installation with an empty ledger, and an empty store in the round's MinIO. */
export async function install(round: Round, config: object = {}, env: Record<string, string> = {}): Promise<Cluster> {
  const store = { ...round.minio, HANDOFF_STORE_URL: `s3://handoff/${randomUUID()}` };
  const cluster = await Cluster.create({ ...store, ...env }, config);
  round.atEnd(() => cluster.close());
  return cluster;
}

function handoff(env: Env, args: string[]): Promise<Sample> {
  return timed("cli", [process.execPath, CLI, "-w", "w", ...args], env);
}

/** A `handoff serve` that is already running, and commands on its workspace `w`. */
export class Served {
  readonly client: HandoffClient;
  readonly #env: Env;

  private constructor(
    cluster: Cluster,
    private readonly member: Member,
    apiKey: string,
  ) {
    this.client = new HandoffClient({ url: member.url, apiKey });
    this.#env = { ...cluster.env, HANDOFF_URL: member.url, HANDOFF_API_KEY: apiKey };
  }

  static async start(cluster: Cluster): Promise<Served> {
    const key = await cluster.createKey("operator");
    const member = await cluster.serve();
    await member.listening;
    return new Served(cluster, member, key);
  }

  async command(...args: string[]): Promise<Sample> {
    const before = await this.#uploaded();
    const sample = await alongside(this.member.child.pid as number, () => handoff(this.#env, args));
    return { ...sample, uploaded: (await this.#uploaded()) - before };
  }

  turn(script: string): Promise<Sample> {
    return this.command("run", "--", "sh", "-c", script);
  }

  /** Asks the service something trivial for as long as `work` lasts, and returns its slowest answer. */
  async slowestAnswerDuring(work: Promise<void>): Promise<Sample> {
    let seconds = 0;
    const over = work.then(() => true);
    while (!(await Promise.race([over, sleep(ASK_EVERY_MS, false)]))) {
      seconds = Math.max(seconds, (await clocked(() => this.client.whoami())).seconds);
    }
    return { seconds };
  }

  async assertSandboxHolds(input: Input): Promise<void> {
    const args = [CLI, "run", "-w", "w", "--cwd", "input", "--", "sh", "-c", FINGERPRINT];
    assertSame(input, (await run(process.execPath, args, { env: this.#env })).stdout);
  }

  async #uploaded(): Promise<number> {
    const metrics = await (await fetch(`${this.member.url}/metrics`)).text();
    return Number(/^handoff_store_bytes_total\{.*"uploaded".*\} (\S+)/m.exec(metrics)?.[1] ?? 0);
  }
}

/** With no service running, so each command also starts one, probes the store and opens the ledger. */
export async function measurePushAndPull(round: Round, input: Input): Promise<void> {
  const { env } = await install(round);
  await measureExport(round, input, "push", () => handoff(env, ["push", input.path]));
  await measureRestore(round, input, "pull", (target) => handoff(env, ["pull", target]));
}

/** Through a service that has just started. Leaves the input at `input/` in a warm sandbox. */
export async function measureSandboxes(round: Round, input: Input): Promise<Served> {
  const root = round.freshPath();
  mkdirSync(root);
  const local = { adapter: "local", attach: { default: { roots: [root] } } };
  const served = await Served.start(await install(round, { environments: { local } }));
  const attached = await served.client.sandboxes.attach({ workspace: "w", task: "attached", root });
  const moved = { ...input, path: join(root, "input") };
  renameSync(input.path, moved.path);
  await measureExport(round, moved, "export from a sandbox", () => served.command("checkpoint", "--task", "attached"));
  await served.client.sandboxes.detach(attached.id);
  renameSync(moved.path, input.path);
  await measure(round, `${input.name}: restore into a sandbox`, () => served.command("run", "--", "true"));
  await served.assertSandboxHolds(input);
  return served;
}
