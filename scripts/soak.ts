// Keeps a steady load on the production stack, and fails if memory, descriptors or disk grow with it.
// After `npm run build`, on Linux: npx tsx scripts/soak.ts [--minutes N]
import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs, promisify } from "node:util";
import { S3Store } from "../exporters/stores/s3.js";
import { Cluster, type Member } from "../infra/cluster.js";
import { query, startServers } from "../infra/servers.js";
import { HandoffClient } from "../service/client/client.js";
import { median } from "../test/bench/figures.js";
import { wholeNumber } from "./whole-number.js";

const TURN_EVERY_MS = 1000;
/** Receipts stay for as long as their workspace does, so a steady state needs workspaces that come and go. */
const TURNS_PER_WORKSPACE = 60;
const SAMPLE_EVERY_TURNS = 20;
/** Between the middle third of the run and the last. The first third is for caches and pools to fill. */
const MOST_GROWTH = 1.1;
const MB = 1e6;

const { values } = parseArgs({ options: { minutes: { type: "string", default: "60" } } });
const endsAt = Date.now() + wholeNumber(values, "minutes") * 60_000;
const servers = await startServers();
const cluster = await Cluster.create(servers.env, {
  workspaceDefaults: { exclude: ["node_modules/"], retention: { keepVersions: 5 } },
});
const store = new S3Store(servers.env.HANDOFF_STORE_URL as string, servers.env);
const samples = new Map<string, number[]>();
let turns = 0;

async function sample(members: Record<string, Member>): Promise<void> {
  const note = (name: string, value: number): void => void samples.set(name, [...(samples.get(name) ?? []), value]);
  for (const [name, { child }] of Object.entries(members)) {
    const status = readFileSync(`/proc/${child.pid}/status`, "utf8");
    note(`${name}: resident MB`, (Number(/VmRSS:\s*(\d+)/.exec(status)?.[1]) * 1024) / MB);
    note(`${name}: descriptors`, readdirSync(`/proc/${child.pid}/fd`).length);
  }
  let stored = 0;
  for await (const { size } of store.list("")) stored += size;
  note("store: MB", stored / MB);
  const size = "select pg_database_size(current_database()) as bytes";
  note("ledger: MB", Number((await query(servers.env.HANDOFF_DATABASE_URL as string, size))[0]?.bytes) / MB);
  // A file that goes while it is counted makes `du` complain, and still print its sum.
  const du = await promisify(execFile)("du", ["-sk", cluster.env.HANDOFF_HOME as string]).catch((error) => error);
  note("sandboxes: MB", (Number.parseInt(du.stdout, 10) * 1024) / MB);
}

/** Commands that write and print, a process that is typed into, uploads and reads. */
async function takeTurn(client: HandoffClient, workspace: string, turn: number): Promise<void> {
  const act = async () => {
    if (turn === 0) return (await client.processes.start(workspace, "echo", ["cat"], { task: "side" })).operation;
    if (turn % 10 === 3)
      return client.run(workspace, { kind: "input", task: "side", process: "echo", content: "hi\n" });
    if (turn % 10 !== 6)
      return (await client.exec(workspace, `head -c 50000 /dev/urandom > file-${turn % 5}; seq 100`)).operation;
    return client.operations.wait((await client.files.upload(workspace, "note", `${turns}`, { overwrite: true })).id);
  };
  const { id, state, error } = await act();
  if (state !== "completed") throw new Error(`${id} is ${state}: ${error?.message}`);
  if (turn % 10 === 9) await client.files.read({ workspace }, "file-2");
}

try {
  const apiKey = await cluster.createKey("operator");
  const members = { API: await cluster.api(), worker: await cluster.worker() };
  await Promise.all(Object.values(members).map(({ listening }) => listening));
  const client = new HandoffClient({ url: members.API.url, apiKey });
  for (let round = 0; Date.now() < endsAt; round++) {
    for (let turn = 0; turn < TURNS_PER_WORKSPACE; turn++, turns++) {
      await Promise.all([takeTurn(client, `w${round}`, turn), sleep(TURN_EVERY_MS)]);
      if (turn % SAMPLE_EVERY_TURNS === SAMPLE_EVERY_TURNS - 1) await sample(members);
    }
    await client.workspaces.delete(`w${round}`);
    await client.maintenance.gc({ graceSeconds: 0 });
    console.error(
      [`${turns} turns`, ...[...samples].map(([name, all]) => `${name} ${all.at(-1)?.toFixed(1)}`)].join(", "),
    );
  }
} finally {
  await store.close();
  await cluster.close();
  await servers.close();
}

console.log(
  `${turns} turns\n\n| Median of | First third | Middle third | Last third | Verdict |\n|---|---|---|---|---|`,
);
for (const [name, all] of samples) {
  const thirds = [0, 1, 2].map((third) => median(all.slice((third * all.length) / 3, ((third + 1) * all.length) / 3)));
  const isFlat = (thirds[2] as number) <= (thirds[1] as number) * MOST_GROWTH;
  if (!isFlat) process.exitCode = 1;
  console.log(`| ${[name, ...thirds.map((value) => value.toFixed(1)), isFlat ? "flat" : "GROWS"].join(" | ")} |`);
}
