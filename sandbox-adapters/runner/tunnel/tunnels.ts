import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import { HandoffError } from "../../../common/errors.js";
import { encodeFrame, type Frame, NO_BODY, readFrames } from "../../../exporters/format/frame.js";
import type { RunnerConfig } from "../config.js";
import { familyOfProcess, type ProcessTable } from "../processes/table.js";
import { ensureVolatile, volatileFolder } from "../state/volatile.js";
import type { TunnelRequest } from "./protocol.js";
import type { TunnelSpec } from "./server.js";

/** Starts the sandbox's ends of tunnels, and passes calls on to them. */
export class Tunnels {
  readonly #config: RunnerConfig;
  readonly #table: ProcessTable;
  readonly #calls = new Set<Socket>();

  constructor(config: RunnerConfig, table: ProcessTable) {
    this.#config = config;
    this.#table = table;
  }

  async answer(request: TunnelRequest, body: Buffer): Promise<Frame> {
    if (!/^[0-9a-f]{16}$/.test(request.tunnel)) throw new HandoffError("invalid_request", "that is no tunnel's name");
    const socket = join(volatileFolder(this.#config), `tunnel-${request.tunnel}`);
    if (request.call !== "tunnelOpen") return this.#pass(socket, { header: request, body });
    if (!existsSync(socket)) await this.#start(socket, request.process);
    return { header: {}, body: NO_BODY };
  }

  /** Cuts waiting calls short. The tunnels stay, for another runner to serve. */
  close(): void {
    for (const call of this.#calls) call.destroy();
  }

  async #start(socket: string, id: string): Promise<void> {
    const record = this.#table.all().find((each) => each.id === id);
    if (!record || this.#table.endOf(record)) throw new HandoffError("process_ended", "the process has ended");
    ensureVolatile(this.#config);
    const spec: TunnelSpec = { socket, family: familyOfProcess(record), ownsFolder: !this.#config.volatile };
    const runner = [process.execPath, process.argv[1] as string, "tunnel", JSON.stringify(spec)];
    const network = this.#table.openNetwork();
    const [program, ...rest] = [...(network?.prefix ?? []), ...runner];
    let complaint = "";
    try {
      const child = spawn(program as string, rest, { cwd: "/", detached: true, stdio: ["ignore", "pipe", "pipe"] });
      child.stderr.on("data", (text) => (complaint += text));
      await Promise.race([once(child.stdout, "data"), once(child, "close")]);
      for (const stream of [child.stdout, child.stderr]) stream.destroy();
      child.unref();
    } finally {
      network?.close();
    }
    // If the call was delivered twice, the socket may be the other delivery's.
    if (!existsSync(socket)) throw new HandoffError("runner_failed", `no tunnel could start: ${complaint.trim()}`);
  }

  async #pass(socket: string, request: Frame): Promise<Frame> {
    const call = connect(socket);
    this.#calls.add(call);
    try {
      call.write(Buffer.concat(encodeFrame(request)));
      for await (const reply of readFrames(call)) return reply;
    } catch {
      // Nobody listens there any more.
    } finally {
      this.#calls.delete(call);
      call.destroy();
    }
    throw new HandoffError("tunnel_closed", "the process has ended, or the way to it was cut");
  }
}
