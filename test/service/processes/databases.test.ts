import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import Sqlite from "better-sqlite3";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { removeTree } from "../../../exporters/directory/remove.js";
import { postgresUser } from "../../../infra/programs.js";
import { scratchFolder } from "../../sandbox-adapters/runner/fixtures.js";
import { hasServers, programs } from "../../support/servers.js";
import { operator } from "../../support/service.js";
import { sized } from "../../support/sizes.js";
import { eventually, freePort, NODE, startWorld, type World } from "./world.js";

const TURNS = sized({ usual: 15, long: 50 });
const PATIENTLY = { timeout: 1_800_000 };
/** PostgreSQL is started on each version that is checked. */
const CHECK_EVERY = sized({ usual: 10, long: 1 });
const moduleAt = (name: string) => JSON.stringify(createRequire(import.meta.url).resolve(name));

/** Each writer numbers its rows from 1, and notes a row outside the sandbox once the database has acknowledged it. */
const ACKNOWLEDGE = `const ack = (n) => require("fs").appendFileSync(process.env.ACKS, n + "\\n");`;
const SQLITE_WRITER = `${ACKNOWLEDGE}
const db = new (require(${moduleAt("better-sqlite3")}))("app.db");
db.exec("pragma journal_mode = wal; pragma wal_autocheckpoint = 50; create table if not exists rows (n integer primary key, filler text unique)");
const insert = db.prepare("insert into rows (filler) values (hex(randomblob(40)))");
setInterval(() => ack(insert.run().lastInsertRowid), 1);`;
const POSTGRES_WRITER = `${ACKNOWLEDGE}
(async () => {
  const client = new (require(${moduleAt("pg")}).Client)({ host: "127.0.0.1", port: process.env.PORT, user: "app", database: "postgres" });
  await client.connect();
  await client.query("create table if not exists rows (n integer primary key, filler text unique)");
  for (;;) {
    const { rows } = await client.query("insert into rows select coalesce(max(n), 0) + 1, md5(random()::text) from rows returning n");
    ack(rows[0].n);
    if (rows[0].n % 200 === 0) await client.query("checkpoint");
  }
})();`;

const lastAcknowledged = (file: string) => Number(readFileSync(file, "utf8").trimEnd().split("\n").at(-1));

/** Takes turns, each once the writer has got further, and then replaces the sandbox. Returns the versions made meanwhile. */
async function writeThroughTurns(world: World, acks: string): Promise<number[]> {
  const head = async () => (await world.service.workspaces.get(operator, "w")).head;
  await eventually(() => lastAcknowledged(acks)).toBeGreaterThan(0);
  const first = (await world.run("w", { kind: "checkpoint" })).handoff.version;
  const processes = (await world.all()).map(({ id }) => ({ id, state: "running" }));
  for (let turn = 0; turn < TURNS; turn++) {
    const before = lastAcknowledged(acks);
    await eventually(() => lastAcknowledged(acks)).toBeGreaterThan(before);
    expect((await world.sh("w", `echo ${turn} > turn`)).state).toBe("completed");
  }
  expect(await world.all()).toMatchObject(processes);
  expect((await world.replace()).state).toBe("released");
  expect((await world.operations()).filter(({ state }) => state !== "completed")).toEqual([]);
  const versions = Array.from({ length: (await head()) - first + 1 }, (_, index) => first + index);
  expect(versions.length).toBeGreaterThan(TURNS);
  return versions;
}

/** From the store alone. */
async function checkOut({ service }: World, version: number, folder: string) {
  await removeTree(folder);
  mkdirSync(folder);
  const content = service.context.content("default");
  const { tree } = await service.workspaces.version(operator, "w", version);
  for await (const { path, entry } of content.reader.walk(tree)) {
    if (entry.type === "folder") mkdirSync(join(folder, path), { mode: entry.mode });
    if (entry.type !== "file") continue;
    const parts = [];
    for await (const part of content.readFile(entry)) parts.push(part);
    writeFileSync(join(folder, path), Buffer.concat(parts), { mode: entry.mode });
  }
}

function expectWhole(found: { version: number; count: number; highest: number }[], acknowledged: number) {
  expect(found.filter(({ count, highest }) => count !== highest)).toEqual([]);
  const counts = found.map(({ count }) => count);
  expect(counts).toEqual(counts.toSorted((a, b) => a - b));
  expect(new Set(counts).size).toBeGreaterThan(found.length / 3);
  expect(counts.at(-1)).toBeGreaterThanOrEqual(acknowledged);
}

test(`SQLite writes through ${TURNS} turns, and every version is whole`, PATIENTLY, async () => {
  const world = await startWorld();
  const acks = join(world.home, "acks");
  writeFileSync(acks, "");
  await world.start("writer", [NODE, "-e", SQLITE_WRITER], { env: { ACKS: acks } });
  const found = [];
  const folder = join(scratchFolder(), "version");
  for (const version of await writeThroughTurns(world, acks)) {
    await checkOut(world, version, folder);
    const db = new Sqlite(join(folder, "app.db"));
    expect(db.pragma("integrity_check", { simple: true }), `version ${version}`).toBe("ok");
    found.push({ version, ...db.prepare("select count(*) as count, max(n) as highest from rows").get() });
    db.close();
  }
  expectWhole(found, lastAcknowledged(acks));
});

describe.runIf(hasServers())("PostgreSQL", () => {
  /** It refuses root. In a user namespace without a mapping, root's files and root itself are both nobody. */
  const asUser = postgresUser ? ["unshare", "--user"] : [];
  const serverAt = (port: number) => [
    ...[...asUser, programs().postgres, "-D", "data", "-p", `${port}`, "-h", "127.0.0.1", "-k", ""],
    ...["-c", "fsync=off", "-c", "shared_buffers=1MB", "-c", "dynamic_shared_memory_type=mmap"],
  ];

  async function inspect(folder: string, port: number) {
    const [program, ...rest] = serverAt(port);
    const server: ChildProcess = spawn(program, rest, { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
    onTestFinished(() => void server.kill("SIGQUIT"));
    const exited = once(server, "exit");
    let log = "";
    await new Promise((ready, fail) => {
      server.stderr.on("data", (chunk) => {
        log += chunk;
        if (log.includes("ready to accept connections")) ready(undefined);
      });
      void exited.then(() => fail(new Error(log)));
    });
    const client = new pg.Client({ host: "127.0.0.1", port, user: "app", database: "postgres" });
    await client.connect();
    await client.query("create extension amcheck");
    expect((await client.query("select * from verify_heapam('rows')")).rows).toEqual([]);
    await client.query(
      "select bt_index_parent_check('rows_pkey', true), bt_index_parent_check('rows_filler_key', true)",
    );
    const { rows } = await client.query("select count(*)::int as count, max(n) as highest from rows");
    await client.end();
    server.kill("SIGQUIT");
    await exited;
    return rows[0];
  }

  test(`writes through ${TURNS} turns, and its versions are whole`, PATIENTLY, async () => {
    const world = await startWorld();
    const [acks, port] = [join(world.home, "acks"), await freePort()];
    writeFileSync(acks, "");
    const initdb = [join(dirname(programs().postgres), "initdb"), "-D", "data", "-U", "app", "-A", "trust"];
    const command = [...asUser, ...initdb, "--no-sync", "--locale=C", "--data-checksums", "--wal-segsize=1"];
    expect((await world.run("w", { kind: "exec", command })).error).toBeNull();
    expect((await world.start("db", serverAt(port), { port, restart: true })).error).toBeNull();
    await eventually(async () => (await world.processLog("db")).stderr).toContain("ready to accept connections");
    await world.start("writer", [NODE, "-e", POSTGRES_WRITER], { env: { ACKS: acks, PORT: `${port}` } });

    const versions = await writeThroughTurns(world, acks);
    const acknowledged = lastAcknowledged(acks);
    expect((await world.processLog("db")).stderr).toContain("database system is shut down");
    const found = [];
    const folder = join(scratchFolder(), "version");
    for (const version of versions.filter((each) => each % CHECK_EVERY === 0 || each === versions.at(-1))) {
      await checkOut(world, version, folder);
      found.push({ version, ...(await inspect(folder, port)) });
    }
    expectWhole(found, acknowledged);

    await world.sh("w", "true");
    expect(await world.process("db")).toMatchObject({ state: "running", restarts: expect.any(String) });
  });
});
