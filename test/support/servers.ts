import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { get } from "node:http";
import { relative } from "node:path";
import { text } from "node:stream/consumers";
import { expect, inject, onTestFinished } from "vitest";
import { findProgram, type ServerPrograms } from "../../infra/programs.js";

export { findProgram };

type Env = Record<string, string>;

const servers = inject("servers");

/** Lists the suite at the end of the run. CI must run everything, so there it fails instead. */
export function didNotRun(suite: string, reason: string): false {
  const line = `${relative(".", expect.getState().testPath ?? "")}: ${suite}: ${reason}`;
  appendFileSync(inject("notRunFile"), `${line}\n`);
  if (process.env.CI) throw new Error(`CI must run every suite, but cannot run ${line}`);
  return false;
}

/** For `describe.runIf(hasPrograms("sshd", "ssh"))`. */
export function hasPrograms(...names: string[]): boolean {
  const lacks = inject("lacks");
  const unknown = names.find((name) => !(name in lacks));
  if (unknown) throw new Error(`Add ${unknown} to infra/test-programs.ts, so that \`npm test\` can install it.`);
  const missing = names.filter((name) => lacks[name]);
  const reasons = missing.map((name) => lacks[name]).join("; ");
  return missing.length === 0 || didNotRun(`tests that need ${missing.join(", ")}`, `${reasons}.`);
}

/** For `describe.each(isolations())`: those that this machine can give a local sandbox. */
export function isolations(): string[] {
  return hasPrograms("bwrap") ? ["none", "bubblewrap"] : ["none"];
}

/** For `describe.runIf(hasServers())`. */
export function hasServers(): boolean {
  return "programs" in servers || didNotRun("tests on PostgreSQL, Valkey and MinIO", servers.missing);
}

function available() {
  if ("missing" in servers) throw new Error(`${servers.missing} Guard this suite with hasServers().`);
  return servers;
}

/** For a test that starts servers of its own, because it stops or flushes them. */
export function programs(): ServerPrograms {
  return available().programs;
}

/** A fresh store prefix on the shared servers. The database is not the caller's own: that takes `productionEnv`. */
export async function sharedEnv(): Promise<Env> {
  const [response] = await once(get({ socketPath: available().socket, agent: false }), "response");
  const body = await text(response);
  if (response.statusCode !== 200) throw new Error(body);
  const env = JSON.parse(body);
  return { ...env, HANDOFF_STORE_URL: `${env.HANDOFF_STORE_URL}-${randomBytes(8).toString("hex")}` };
}

/** A new installation on the shared servers: its own database and store prefix. */
export async function productionEnv(): Promise<Env> {
  const [env, { query }] = await Promise.all([sharedEnv(), import("../../infra/servers.js")]);
  const shared = env.HANDOFF_DATABASE_URL as string;
  const database = `test_${randomBytes(8).toString("hex")}`;
  await query(shared, `create database ${database}`);
  try {
    onTestFinished(async () => void (await query(shared, `drop database ${database} with (force)`)));
  } catch {
    // Called for a whole suite, so the database goes with the server.
  }
  return { ...env, HANDOFF_DATABASE_URL: new URL(database, shared).href };
}

export interface Stack {
  name: string;
  env(): Promise<Env>;
}

const embedded: Stack = { name: "embedded", env: async () => ({}) };

/** For `describe.each(stacks)("… on the $name stack", ({ env }) => …)`. */
export const stacks: Stack[] = [embedded];
if ("programs" in servers) stacks.push({ name: "production", env: productionEnv });
else {
  // Reported when a suite reads the list, and not in every file that imports this one.
  Object.defineProperty(stacks, 0, {
    get() {
      hasServers();
      return embedded;
    },
  });
}
