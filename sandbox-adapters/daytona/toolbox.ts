import { Daytona, type Sandbox } from "@daytonaio/sdk";
import { join as shellWords } from "shlex";
import { z } from "zod";
import { MAX_FRAME_BYTES, MIB } from "../../exporters/format/limits.js";
import type { TextShell } from "../base/shell.js";
import { type Account, translate } from "./account.js";

/** Beyond every deadline of the service, which ends a call through its signal. Daytona's default is 10 s. */
const COMMAND_SECONDS = 2 * 3600;
/** For work that comes with no signal: installing and removing. */
const UNATTENDED_MS = 10 * 60_000;
/** The largest frame as base64, and room for what a shell prints unasked. */
const MAX_OUTPUT_BYTES = (MAX_FRAME_BYTES * 4) / 3 + MIB;

const execution = z.object({ result: z.string().nullish() });

/**
 * Commands and files in one running sandbox. It uses the SDK's HTTP client, but not its `process` and `fs`: their
 * commands can be neither aborted nor bounded, their downloads can truncate, and their uploads can hide a failure.
 */
export class Toolbox implements TextShell {
  readonly name: string;
  readonly #http = Daytona.createAxiosInstance(0);

  constructor({ headers }: Account, { id, toolboxProxyUrl }: Sandbox) {
    this.name = `sandbox ${id}`;
    const baseURL = `${toolboxProxyUrl.replace(/\/$/, "")}/${id}`;
    // Whoever controls the sandbox controls these answers, so they may not send the service anywhere else.
    Object.assign(this.#http.defaults, { baseURL, maxRedirects: 0, maxContentLength: MAX_OUTPUT_BYTES });
    Object.assign(this.#http.defaults.headers.common, headers);
  }

  /** Returns stdout and stderr as one text. Daytona may omit the exit code, so only printed words count. */
  execute(command: string, signal = AbortSignal.timeout(UNATTENDED_MS)): Promise<string> {
    return this.#attempt("run a command", signal, async () => {
      const body = { command: `${command}\n`, timeout: COMMAND_SECONDS };
      return execution.parse((await this.#http.post("/process/execute", body, { signal })).data).result ?? "";
    });
  }

  /** Runs a POSIX script, whatever the sandbox's own shell is. */
  script(source: string, ...args: string[]): Promise<string> {
    return this.execute(`${shellWords(["sh", "-c", source, "sh", ...args])} </dev/null`);
  }

  /** Success does not prove that the file is whole. */
  upload(path: string, bytes: Buffer, signal = AbortSignal.timeout(UNATTENDED_MS)): Promise<void> {
    const form = new FormData();
    form.append("files[0].path", path);
    form.append("files[0].file", new Blob([bytes as Buffer<ArrayBuffer>]), "file");
    return this.#attempt("store a file", signal, async () => {
      await this.#http.post("/files/bulk-upload", form, { signal });
    });
  }

  download(path: string, maxBytes: number, signal: AbortSignal): Promise<Buffer> {
    const options = { params: { path }, responseType: "arraybuffer", maxContentLength: maxBytes, signal } as const;
    return this.#attempt("read a file", signal, async () => (await this.#http.get("/files/download", options)).data);
  }

  async #attempt<T>(doing: string, signal: AbortSignal, request: () => Promise<T>): Promise<T> {
    try {
      return await request();
    } catch (error) {
      signal.throwIfAborted();
      throw translate(error, `${doing} in ${this.name}`);
    }
  }
}
