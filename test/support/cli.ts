import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, vi } from "vitest";
import { wipe, writeFiles } from "./trees.js";

type Env = Record<string, string>;

/** Built by `node scripts/build.mjs`. */
export const CLI = fileURLToPath(new URL("../../dist/handoff.js", import.meta.url));

export interface Launch {
  stdin?: string | Buffer;
  env?: Env;
}

/** A folder that is removed after the test. */
export function tempFolder(files: Record<string, string | Buffer> = {}): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "handoff-cli-")));
  // A runner outlives a killed service for a moment, and saves its stat cache on the way out.
  onTestFinished(() => vi.waitFor(() => wipe(folder), { timeout: 10_000 }));
  return writeFiles(folder, files);
}

/** Starts a program that is killed after the test, if it still runs. */
export function launch(program: string, args: string[], { stdin = "", env }: Launch) {
  const child = spawn(program, args, { env });
  const parts = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
  const text = (stream: "stdout" | "stderr") => Buffer.concat(parts[stream]).toString();
  child.stdout.on("data", (part) => parts.stdout.push(part));
  child.stderr.on("data", (part) => parts.stderr.push(part));
  child.stdin.on("error", () => {}).end(stdin);
  const ended = once(child, "close").then(([status]) => ({
    status: status as number | null,
    bytes: Buffer.concat(parts.stdout),
    stdout: text("stdout"),
    stderr: text("stderr"),
  }));
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await ended;
  });

  /** Resolves to the first match in what it has printed or will print. */
  async function printed(stream: "stdout" | "stderr", pattern: RegExp): Promise<string> {
    for (let over = false; ; ) {
      const match = pattern.exec(text(stream));
      if (match) return match[0];
      if (over) throw new Error(`it ended without printing ${pattern}:\n${text("stdout")}\n${text("stderr")}`);
      over = await Promise.race([once(child[stream], "data").then(() => false), ended.then(() => true)]);
    }
  }
  return { child, ended, printed };
}

export type Cli = ReturnType<typeof cliWith>;

function cliWith(env: Env) {
  const start = (args: string[], options: Launch = {}) =>
    launch(process.execPath, [CLI, ...args], { ...options, env: { ...env, ...options.env } });

  /** Runs a command to its end and checks its exit status. */
  async function run(args: string[], { status = 0, ...options }: Launch & { status?: number } = {}) {
    const outcome = await start(args, options).ended;
    expect(outcome.status, `handoff ${args.join(" ")}\n${outcome.stdout}\n${outcome.stderr}`).toBe(status);
    return outcome;
  }

  return {
    env,
    start,
    run,
    json: async (args: string[], options?: Launch & { status?: number }) =>
      JSON.parse((await run(["--json", ...args], options)).stdout),

    /** Starts `handoff serve` on this installation, and gives a CLI that talks to it with the first key. */
    async serve(...flags: string[]) {
      const server = start(["serve", "--port", "0", "--json", ...flags], { env: { HANDOFF_LOG_LEVEL: "warn" } });
      const { url, key } = JSON.parse(await server.printed("stdout", /^\{.*^\}/ms));
      return { ...cliWith({ ...env, HANDOFF_URL: url, HANDOFF_API_KEY: key }), server, url };
    },
  };
}

/** The built CLI on an installation of its own. It inherits no `HANDOFF_*` variable. */
export function installCli({ env = {}, config }: { env?: Env; config?: object } = {}): Cli {
  const folder = tempFolder();
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("HANDOFF_"));
  const own: Env = { HANDOFF_HOME: join(folder, "home") };
  if (config) {
    own.HANDOFF_CONFIG = join(folder, "config.json");
    writeFileSync(own.HANDOFF_CONFIG, JSON.stringify(config));
  }
  return cliWith({ ...(Object.fromEntries(inherited) as Env), ...own, ...env });
}

/** Lets a test's actions reach its folders, to count executions and to wait on a gate. */
export const UNISOLATED = { environments: { local: { adapter: "local", isolation: "none" } } };
