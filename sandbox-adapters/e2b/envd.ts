import {
  CommandExitError,
  type CommandHandle,
  NotEnoughSpaceError,
  RateLimitError,
  type Sandbox,
  SandboxError,
} from "e2b";
import { join as shellWords } from "shlex";
import { HandoffError } from "../../common/errors.js";
import { MAX_FRAME_BYTES, MIB } from "../../exporters/format/limits.js";
import { SandboxBusy } from "../adapter.js";
import type { TextShell } from "../base/shell.js";
import { BUSY_WAIT_MS, reasonOf } from "./account.js";

/** Beyond every deadline of the service, which ends a call through its signal. The SDK's default is a minute. */
const COMMAND_MS = 2 * 3600_000;
/** For work that comes with no signal: installing and removing. */
const UNATTENDED_MS = 10 * 60_000;
/** The largest frame as base64, and room for what a login shell prints unasked. */
const MAX_OUTPUT_CHARACTERS = (MAX_FRAME_BYTES * 4) / 3 + MIB;

/** Commands and files in one running sandbox, through E2B's daemon in it. The SDK gives output only as text. */
export class Envd implements TextShell {
  readonly name: string;
  readonly #connect: () => Promise<Sandbox>;

  constructor(id: string, connect: () => Promise<Sandbox>) {
    this.name = `sandbox ${id}`;
    this.#connect = connect;
  }

  /** The daemon logs a command and puts it in an argument list, so the real one follows on stdin. */
  execute(command: string, signal = AbortSignal.timeout(UNATTENDED_MS)): Promise<string> {
    return this.#attempt("run a command", signal, async ({ commands }) => {
      let shell: CommandHandle | undefined;
      let characters = 0;
      // The SDK keeps all that a command prints, and whoever controls the sandbox decides how much that is.
      const count = (text: string): void => {
        characters += text.length;
        if (characters > MAX_OUTPUT_CHARACTERS) throw new Error("it printed more than any reply holds");
      };
      try {
        const options = { stdin: true, timeoutMs: COMMAND_MS, onStdout: count, onStderr: count, signal };
        shell = await commands.run("exec /bin/sh 2>&1", { ...options, background: true });
        await shell.sendStdin(`{ ${command}\n} </dev/null; exit\n`, { requestTimeoutMs: 0, signal });
        return (await shell.wait()).stdout;
      } catch (error) {
        if (error instanceof CommandExitError) return error.stdout + error.stderr;
        // A shell that never got its command would wait for it until the deadline.
        void shell?.kill().catch(() => {});
        await shell?.disconnect();
        throw error;
      }
    });
  }

  script(source: string, ...args: string[]): Promise<string> {
    return this.execute(shellWords(["/bin/sh", "-c", source, "sh", ...args]));
  }

  upload(path: string, bytes: Buffer, signal = AbortSignal.timeout(UNATTENDED_MS)): Promise<void> {
    return this.#attempt("store a file", signal, async ({ files }) => {
      const content = new Blob([bytes as Buffer<ArrayBuffer>]);
      await files.write(path, content, { requestTimeoutMs: 0, signal }).catch(withoutBody);
    });
  }

  download(path: string, maxBytes: number, signal: AbortSignal): Promise<Buffer> {
    return this.#attempt("read a file", signal, async ({ files }) => {
      const chunks: Uint8Array[] = [];
      let size = 0;
      for await (const chunk of await files.read(path, { format: "stream", signal }).catch(withoutBody)) {
        size += chunk.length;
        if (size > maxBytes) throw new Error("it is longer than the runner said");
        chunks.push(chunk);
      }
      return Buffer.concat(chunks);
    });
  }

  async #attempt<T>(doing: string, signal: AbortSignal, request: (sandbox: Sandbox) => Promise<T>): Promise<T> {
    const sandbox = await this.#connect();
    try {
      return await request(sandbox);
    } catch (error) {
      signal.throwIfAborted();
      const message = `E2B could not ${doing} in ${this.name}: ${reasonOf(error)}`;
      if (error instanceof RateLimitError) throw new SandboxBusy(message, BUSY_WAIT_MS, error);
      throw new HandoffError("provider_error", message, { cause: error });
    }
  }
}

/** The SDK follows a sandbox's redirects and quotes the answer, which may then be another server's. */
function withoutBody(error: unknown): never {
  if (error instanceof NotEnoughSpaceError) throw new Error("no space left on its disk");
  if (error instanceof Error && (error instanceof SandboxError || error.name === "AuthenticationError")) {
    error.message = `its daemon answered with ${error.name}`;
  }
  throw error;
}
