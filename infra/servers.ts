// Real PostgreSQL, Valkey and MinIO on free loopback ports, for tests and benchmarks.
// As a script (`npx tsx infra/servers.ts`) it prints the variables to export, and runs until interrupted.
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { chown, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { CreateBucketCommand } from "@aws-sdk/client-s3";
import { Redis } from "ioredis";
import pg from "pg";
import { createS3Client } from "../exporters/stores/s3-client.js";
import { postgresUser, serverPrograms } from "./programs.js";
import { freePort, Server } from "./server.js";

export interface Started {
  server: Server;
  /** The variables that point Handoff at it. */
  env: Record<string, string>;
  /** Stops it and deletes its data. */
  close(): Promise<void>;
}

export interface Servers {
  postgres: Server;
  valkey: Server;
  minio: Server;
  env: Record<string, string>;
  close(): Promise<void>;
}

export interface ServerOptions {
  /** False spares PostgreSQL its syncs. It then survives a crash of its own, but not of the machine. */
  fsync?: boolean;
}

const ANSWER_MS = 5000;
const secret = () => randomBytes(16).toString("hex");

/** Gives a server a folder of its own, and leaves nothing behind if it does not start. */
async function startIn(name: string, prepare: (folder: string) => Promise<Omit<Started, "close">>): Promise<Started> {
  const folder = await mkdtemp(join(tmpdir(), `handoff-${name}-`));
  const remove = () => rm(folder, { recursive: true, force: true, maxRetries: 5 });
  try {
    const { server, env } = await prepare(folder);
    await server.start();
    return { server, env, close: () => server.stop().then(remove) };
  } catch (error) {
    await remove();
    throw error;
  }
}

export async function query<Row extends pg.QueryResultRow>(url: string, text: string): Promise<Row[]> {
  const client = new pg.Client({ connectionString: url, connectionTimeoutMillis: ANSWER_MS });
  client.on("error", () => {});
  await client.connect();
  try {
    return (await client.query<Row>(text)).rows;
  } finally {
    await client.end();
  }
}

export async function redisCommand(url: string, command: string): Promise<unknown> {
  const redis = new Redis(url, { lazyConnect: true, retryStrategy: null, disconnectTimeout: 0 });
  redis.on("error", () => {});
  try {
    await redis.connect();
    return await redis.call(command);
  } finally {
    redis.disconnect();
  }
}

export function startPostgres(program: string, { fsync = true }: ServerOptions = {}): Promise<Started> {
  return startIn("postgres", async (folder) => {
    const [port, password, data] = [await freePort(), secret(), join(folder, "data")];
    const options = { ...postgresUser, cwd: folder, env: { LC_ALL: "C" } };
    await writeFile(join(folder, "password"), password);
    if (postgresUser) {
      for (const path of [folder, join(folder, "password")]) await chown(path, postgresUser.uid, postgresUser.gid);
    }
    const init = ["-D", data, "-U", "handoff", "-E", "UTF8", "--auth=scram-sha-256", "--pwfile=password", "--no-sync"];
    await promisify(execFile)(join(dirname(program), "initdb"), init, options);
    const settings = [
      "listen_addresses=127.0.0.1",
      "unix_socket_directories=",
      "max_connections=300",
      `fsync=${fsync}`,
    ];
    const args = ["-D", data, "-p", `${port}`, ...settings.flatMap((setting) => ["-c", setting])];
    const url = `postgres://handoff:${password}@127.0.0.1:${port}/postgres`;
    // SIGKILL would leave its backends running.
    const server = new Server({ program, args, options, crashSignal: "SIGQUIT", ready: () => query(url, "select 1") });
    return { server, env: { HANDOFF_DATABASE_URL: url } };
  });
}

/** It saves nothing, so a restart also empties it. */
export function startValkey(program: string): Promise<Started> {
  return startIn("valkey", async (folder) => {
    const [port, password] = [await freePort(), secret()];
    await writeFile(join(folder, "conf"), `bind 127.0.0.1\nport ${port}\nsave ""\nrequirepass ${password}\n`);
    const url = `redis://:${password}@127.0.0.1:${port}`;
    const options = { cwd: folder, env: { LC_ALL: "C" } };
    const ready = () => redisCommand(url, "ping");
    const server = new Server({ program, args: [join(folder, "conf")], options, crashSignal: "SIGKILL", ready });
    return { server, env: { HANDOFF_REDIS_URL: url } };
  });
}

export function startMinio(program: string): Promise<Started> {
  return startIn("minio", async (folder) => {
    const address = `127.0.0.1:${await freePort()}`;
    const env = {
      HANDOFF_STORE_URL: "s3://handoff/store",
      AWS_ENDPOINT_URL: `http://${address}`,
      AWS_ACCESS_KEY_ID: "handoff",
      AWS_SECRET_ACCESS_KEY: secret(),
      AWS_REGION: "us-east-1",
      AWS_EC2_METADATA_DISABLED: "true",
    };
    const settings = {
      HOME: folder,
      MINIO_ROOT_USER: env.AWS_ACCESS_KEY_ID,
      MINIO_ROOT_PASSWORD: env.AWS_SECRET_ACCESS_KEY,
      MINIO_UPDATE: "off",
      MINIO_BROWSER: "off",
      MINIO_CALLHOME_ENABLE: "off",
    };
    const ready = async () => {
      const client = createS3Client(env, ANSWER_MS);
      try {
        await client.send(new CreateBucketCommand({ Bucket: "handoff" }));
      } catch (error) {
        if ((error as Error).name !== "BucketAlreadyOwnedByYou") throw error;
      } finally {
        client.destroy();
      }
    };
    const args = ["server", "--quiet", "--address", address, join(folder, "data")];
    const options = { cwd: folder, env: { ...settings, PATH: process.env.PATH } };
    return { server: new Server({ program, args, options, crashSignal: "SIGKILL", ready }), env };
  });
}

export async function startServers(options: ServerOptions = {}): Promise<Servers> {
  const programs = await serverPrograms();
  const starting = [
    startPostgres(programs.postgres, options),
    startValkey(programs.valkey),
    startMinio(programs.minio),
  ] as const;
  const close = async () => {
    await Promise.allSettled(starting.map(async (started) => (await started).close()));
  };
  try {
    const [postgres, valkey, minio] = await Promise.all(starting);
    const env = { ...postgres.env, ...valkey.env, ...minio.env };
    return { postgres: postgres.server, valkey: valkey.server, minio: minio.server, env, close };
  } catch (error) {
    await close();
    throw error;
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const servers = await startServers();
  for (const [name, value] of Object.entries(servers.env)) console.log(`export ${name}=${value}`);
  console.error("The servers are running. Ctrl-C stops them and deletes their data.");
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, servers.close);
}
