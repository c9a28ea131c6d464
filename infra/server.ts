import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { hasCode } from "../common/errors.js";

const START_MS = 60_000;
const POLL_MS = 25;
const OUTPUT_KEPT_CHARACTERS = 4000;
/** Below the range that outgoing connections draw from, so that none takes a port while its server restarts. */
const PORTS = [15_000, 32_000] as const;

export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(...PORTS);
    const listener = createServer().listen(port, "127.0.0.1");
    try {
      await once(listener, "listening");
    } catch (error) {
      if (hasCode(error, "EADDRINUSE")) continue;
      throw error;
    }
    await once(listener.close(), "close");
    return port;
  }
}

export interface Recipe {
  program: string;
  args: string[];
  options: SpawnOptions;
  /** Ends it with no chance to save anything. */
  crashSignal: NodeJS.Signals;
  /** Rejects until it serves. */
  ready(): Promise<unknown>;
}

const running = new Set<() => void>();
process.on("exit", () => {
  for (const crash of running) crash();
});

/** One server process, which keeps its port and its data across restarts. */
export class Server {
  readonly #recipe: Recipe;
  #child: ChildProcess | undefined;

  constructor(recipe: Recipe) {
    this.#recipe = recipe;
  }

  /** Resolves once it serves. Starting a running server does nothing. */
  async start(): Promise<void> {
    if (this.#child) return;
    const { program, args, options, crashSignal, ready } = this.#recipe;
    const child = spawn(program, args, { ...options, stdio: ["ignore", "pipe", "pipe"] });
    const crash = () => child.kill(crashSignal);
    let output = "";
    const keep = (text: unknown) => {
      output = `${output}${text}`.slice(-OUTPUT_KEPT_CHARACTERS);
    };
    child.stdout?.on("data", keep);
    child.stderr?.on("data", keep);
    child.on("error", keep).on("close", () => {
      running.delete(crash);
      this.#child = undefined;
    });
    running.add(crash);
    this.#child = child;

    for (const deadline = Date.now() + START_MS; this.#child && Date.now() < deadline; await sleep(POLL_MS)) {
      try {
        await ready();
        return;
      } catch {
        // Not serving yet.
      }
    }
    await this.stop();
    throw new Error(`${program} did not start:\n${output}`);
  }

  /** Stops it the way a crash would. */
  async stop(): Promise<void> {
    if (!this.#child) return;
    const closed = once(this.#child, "close");
    this.#child.kill(this.#recipe.crashSignal);
    await closed;
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.start();
  }
}
