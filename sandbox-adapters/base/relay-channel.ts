import { randomUUID } from "node:crypto";
import { quote, join as shellWords } from "shlex";
import { z } from "zod";
import { HandoffError, hasCode, messageOf } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import { decodeFrame, encodeFrame, type Frame } from "../../exporters/format/frame.js";
import { MAX_FRAME_BYTES } from "../../exporters/format/limits.js";
import { type Delivery, isWhole, type Parcel, RELAY_MARK, spoolFolder } from "../runner/transport/relay-protocol.js";
import { install, uploadRunner } from "./install.js";
import { installationOf, type Layout, nodeOf, runnerConfig, runnerWords } from "./layout.js";
import { type TextShell, unexpected } from "./shell.js";

/** A shell reads its piped command a byte at a time, so past this an upload's extra round trip is cheaper. */
const MAX_INLINE_BYTES = 64 * 1024;
/** Tries for one call whose frames arrive damaged. Other faults go straight to the service. */
const MAX_DELIVERIES = 4;
const NO_NODE = "handoff-no-node";
const NO_RUNNER = "handoff-no-runner";

const proof = { size: z.int().nonnegative().max(MAX_FRAME_BYTES), digest: z.string() };
const parcelSchema = z.union([z.object({ ...proof, base64: z.string() }), z.object({ ...proof, file: z.uuid() })]);

/** Carries frames to one sandbox's runner and back as text and files, checked by length and hash both ways. */
export class RelayChannel {
  readonly #layout: Layout;
  readonly #nodeBinary: string | undefined;
  readonly #spool: string;
  readonly #spent = new Set<string>();
  #installing?: Promise<void>;

  constructor(layout: Layout, nodeBinary: string | undefined) {
    this.#layout = layout;
    this.#nodeBinary = nodeBinary;
    this.#spool = spoolFolder(runnerConfig(layout).state);
  }

  async call(shell: TextShell, request: Frame, signal: AbortSignal): Promise<Frame> {
    const bytes = Buffer.concat(encodeFrame(request));
    const secret = Object.keys((request.header as { secrets?: object } | null)?.secrets ?? {}).length > 0;
    let output = "";
    for (let delivery = 0; delivery < MAX_DELIVERIES; delivery++) {
      output = await this.#deliver(shell, bytes, secret, signal);
      const line = output.split("\n").findLast((text) => isAbsence(text) || text.startsWith(RELAY_MARK));
      // A shell that fails may quote its command.
      if (!line) throw unexpected(shell, "a call", secret ? "(withheld: the call carried secrets)" : output);
      if (isAbsence(line)) await this.#install(shell, line === NO_NODE ? install : uploadRunner);
      else {
        const reply = await this.#collect(shell, line.slice(RELAY_MARK.length), signal);
        if (reply) return decodeFrame(reply);
      }
    }
    if (output.split("\n").some(isAbsence)) throw unexpected(shell, `starting ${nodeOf(this.#layout)}`, "");
    const message = `a call to ${shell.name} or its reply arrived damaged ${MAX_DELIVERIES} times`;
    throw new HandoffError("invalid_frame", message);
  }

  async #deliver(shell: TextShell, bytes: Buffer, secret: boolean, signal: AbortSignal): Promise<string> {
    // A new name each time, so that a late replay of an upload cannot overwrite a request that is being read.
    const file = !secret && bytes.length > MAX_INLINE_BYTES ? randomUUID() : undefined;
    try {
      const uploaded = file !== undefined && (await this.#upload(shell, file, bytes, signal));
      const request: Parcel = {
        size: bytes.length,
        digest: sha256(bytes),
        ...(uploaded ? { file } : { base64: bytes.toString("base64") }),
      };
      const delivery: Delivery = { request, discard: [...this.#spent, ...(file && !uploaded ? [file] : [])] };
      const words = await runnerWords(this.#layout, "relay");
      // printf is built into the shell and a pipe needs no file, so the request is in no argument list, on no disk.
      const relay = `printf %s '${JSON.stringify(delivery)}' | ${shellWords(words)}`;
      const command =
        `if [ ! -x ${quote(words[0])} ]; then echo; echo ${NO_NODE}; ` +
        `elif [ ! -f ${quote(words[1])} ]; then echo; echo ${NO_RUNNER}; else ${relay}; fi`;
      const output = await shell.execute(command, signal);
      if (output.includes(RELAY_MARK)) for (const name of delivery.discard) this.#spent.delete(name);
      else if (file) this.#spent.add(file);
      return output;
    } catch (error) {
      if (file) this.#spent.add(file);
      throw error;
    }
  }

  /** False if the disk may be full. The request then travels in the command, which is slow but gets the work out. */
  async #upload(shell: TextShell, file: string, bytes: Buffer, signal: AbortSignal): Promise<boolean> {
    try {
      await shell.upload(`${this.#spool}/${file}`, bytes, signal);
      return true;
    } catch (error) {
      // Only words tell a full disk from other faults. Exports, which send no body, must not depend on them.
      const full = decodeFrame(bytes).body.length === 0 || /no space left|disk quota/i.test(messageOf(error));
      if (full && hasCode(error, "provider_error")) return false;
      throw error;
    }
  }

  /** Undefined if the request or the reply was damaged on its way. */
  async #collect(shell: TextShell, printed: string, signal: AbortSignal): Promise<Buffer | undefined> {
    const parcel = parseParcel(printed);
    if (!parcel) return undefined;
    let bytes: Buffer;
    if ("base64" in parcel) bytes = Buffer.from(parcel.base64, "base64");
    else {
      const download = shell.download(`${this.#spool}/${parcel.file}`, parcel.size, signal);
      bytes = await download.finally(() => this.#spent.add(parcel.file));
    }
    return isWhole(parcel, bytes) ? bytes : undefined;
  }

  async #install(shell: TextShell, put: typeof install): Promise<void> {
    const installation = await installationOf(this.#layout, this.#nodeBinary);
    this.#installing ??= put(shell, installation).finally(() => {
      this.#installing = undefined;
    });
    return this.#installing;
  }
}

function isAbsence(line: string): boolean {
  return line === NO_NODE || line === NO_RUNNER;
}

function parseParcel(printed: string): Parcel | undefined {
  try {
    return parcelSchema.parse(JSON.parse(printed));
  } catch {
    return undefined;
  }
}
