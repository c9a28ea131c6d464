import { setTimeout as sleep } from "node:timers/promises";
import { HandoffError, messageOf } from "../../common/errors.js";
import type { Area } from "../../exporters/directory/ignore/carried.js";
import type { ExportSource } from "../../exporters/export.js";
import type { Digest } from "../../exporters/format/digest.js";
import { unpack } from "../../exporters/format/pack.js";
import {
  type SandboxAdapter,
  SandboxBusy,
  type SandboxHandle,
  type SandboxPresence,
  SandboxRefused,
} from "../../sandbox-adapters/adapter.js";
import type { Calls, Report, Scope, Watching } from "../../sandbox-adapters/runner/protocol.js";
import { RunnerClient, RunnerRefused } from "../../sandbox-adapters/runner-client.js";
import type { Context } from "../app/context.js";
import type { SandboxRow } from "../ledger/tables.js";
import { withInherited } from "./inherited.js";

/** One `missing` can be the provider's own fault. */
const MISSING_ANSWERS = 3;

export interface RunnerReply<Reply> {
  reply: Reply;
  body: Buffer;
}

/** The only place that concludes `gone`. */
export async function presenceOf(
  adapter: SandboxAdapter,
  handle: SandboxHandle,
  signal: AbortSignal,
): Promise<Exclude<SandboxPresence, "missing"> | "gone"> {
  for (let answers = 1; ; answers++) {
    const presence = await adapter.inspect(handle);
    if (presence !== "missing") return presence;
    if (answers === MISSING_ANSWERS) return "gone";
    await sleep(adapter.missingSpacingMs, undefined, { signal });
  }
}

/** Calls a sandbox's runner, restarting the sandbox if it has stopped. Throws `sandbox_gone` or `sandbox_unreachable`. */
export class SandboxConnection {
  readonly #runner: RunnerClient;

  constructor(
    private readonly adapter: SandboxAdapter,
    private readonly handle: SandboxHandle,
    private readonly signal: AbortSignal,
    private readonly inherit: <Request extends object>(launch: Request) => Request,
  ) {
    this.#runner = new RunnerClient(adapter, handle, signal);
  }

  async call<Name extends keyof Calls>(
    name: Name,
    given: Calls[Name]["request"],
    body?: Buffer,
  ): Promise<RunnerReply<Calls[Name]["reply"]>> {
    const request = name === "launch" ? this.inherit(given) : given;
    try {
      return await this.#runner.call(name, request, body);
    } catch (error) {
      this.signal.throwIfAborted();
      if (error instanceof SandboxBusy || error instanceof SandboxRefused) throw error;
      // A runner that is still in memory can answer for a sandbox whose disk has been deleted.
      if (error instanceof RunnerRefused && ["fenced", "claimed", "tree_changing", "pause_ended"].includes(error.code))
        throw error;
      const presence = await presenceOf(this.adapter, this.handle, this.signal);
      const { name: id } = this.handle;
      if (presence === "gone")
        throw new HandoffError("sandbox_gone", `sandbox ${id} no longer exists`, { cause: error });
      if (presence !== "stopped") {
        if (error instanceof RunnerRefused) throw error;
        throw new HandoffError("sandbox_unreachable", `sandbox ${id} does not answer: ${messageOf(error)}`, {
          cause: error,
        });
      }
      await this.adapter.start(this.handle);
      // Every call is safe to deliver twice.
      return this.#runner.call(name, request, body);
    }
  }
}

export async function connect(context: Context, sandbox: SandboxRow, signal: AbortSignal): Promise<SandboxConnection> {
  if (!sandbox.handle) throw new Error(`sandbox ${sandbox.id} has no handle`);
  return new SandboxConnection(
    await context.environments.adapter(sandbox.definition),
    sandbox.handle,
    signal,
    (launch) => withInherited(launch, sandbox.definition, context.env),
  );
}

/** What exporting and recovering may do in a sandbox. It cannot launch an action or change a file. */
export interface SandboxView {
  watch(watching: Watching): Promise<RunnerReply<Report>>;
  /** Watches after spending the ticket, so that a launch still on its way does nothing. */
  withdraw(watching: Watching): Promise<RunnerReply<Report>>;
  scan(scope: Scope, beside?: Omit<Calls["scan"]["request"], "scope">): Promise<Calls["scan"]["reply"]>;
  /** With `search`, bytes that have left their path are sought by digest. Throws `artifact_lost`. */
  source(options: { search: boolean; area?: Area }): ExportSource;
}

export function viewOf(connection: SandboxConnection): SandboxView {
  return {
    watch: (watching) => connection.call("watch", watching),
    withdraw: (watching) => connection.call("cancel", { ...watching, kill: false }),
    scan: async (scope, beside) => (await connection.call("scan", { scope, ...beside })).reply,
    source: ({ search, area }) => ({
      async nodes(wanted) {
        const found = new Map<Digest, Buffer>();
        for (let digests = wanted; digests.length > 0; ) {
          const { body } = await connection.call("nodes", { digests, area });
          const nodes = body.length > 0 ? await unpack(body) : new Map<Digest, Buffer>();
          const sent = digests.filter((digest) => nodes.has(digest));
          if (sent.length === 0) break;
          for (const digest of sent) found.set(digest, nodes.get(digest) as Buffer);
          digests = digests.filter((digest) => !nodes.has(digest));
        }
        return found;
      },
      async objects(wants) {
        const atTheirPaths = await connection.call("objects", { wants, search: false, area });
        // A search hashes everything and takes the runner's lock, so it is only for after a miss.
        const searches = search && atTheirPaths.reply.missing.length > 0;
        const { reply, body } = searches ? await connection.call("objects", { wants, search }) : atTheirPaths;
        if (reply.missing.length === 0) return body;
        const missing = new Set(reply.missing);
        const paths = [...new Set(wants.filter(({ digest }) => missing.has(digest)).map(({ path }) => path))];
        const shown = paths.slice(0, 5).map((path) => JSON.stringify(path));
        throw new HandoffError("artifact_lost", `the sandbox no longer has the scanned bytes of ${shown.join(", ")}`);
      },
    }),
  };
}
