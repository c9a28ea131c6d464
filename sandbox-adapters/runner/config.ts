/**
 * Tells the runner where one sandbox keeps things. It holds no secret, so it travels as an argument:
 * `node runner.cjs COMMAND CONFIG_AS_JSON`. Every folder is an absolute path.
 */
export interface RunnerConfig {
  workspace: string;
  /** Claims, logs and seals. Outside the workspace, and best on its disk, so that a rollback takes both back. */
  state: string;
  /** Holds the ticket and the lock, and must not outlast a restart. Default: a private folder on a memory disk. */
  volatile?: string;
  /** The workspace is a caller's, named with links resolved. Scans change nothing in it, and `remove` spares it. */
  attached?: boolean;
  /**
   * Actions start from the runner's own variables, HOME included. For a provider's image, where those are the
   * image's and not the service's. Otherwise they get a minimal set and a HOME of their own.
   */
  inheritEnv?: boolean;
  bubblewrap?: BubblewrapConfig;
}

export interface BubblewrapConfig {
  network: boolean;
  /** Shown read-only, besides the system's folders and those of the tools on PATH. */
  mounts: string[];
  /** Never shown, even where they lie inside a folder that is. */
  hidden: string[];
}

/**
 * - `init` makes the folders. Repeating it is harmless.
 * - `call` reads one request frame on stdin and writes one reply frame on stdout.
 * - `relay` is `call` for a provider that carries only text and files.
 * - `serve` answers numbered frames until stdin closes.
 * - `stop` ends every action and forgets the ticket.
 * - `remove` stops, then deletes the state and, unless it is attached, the workspace.
 *
 * Each exits with 0, or with 1 and a message on stderr. A refused call is a reply, so it exits with 0.
 */
export type RunnerCommand = "init" | "call" | "relay" | "serve" | "stop" | "remove";

export const MIN_NODE_MAJOR = 18;

/** What follows `node runner.cjs`. */
export function runnerArguments(command: RunnerCommand, config: RunnerConfig): string[] {
  return [command, JSON.stringify(config)];
}
