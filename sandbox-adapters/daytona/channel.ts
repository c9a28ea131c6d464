import { randomUUID } from "node:crypto";
import { quote, join as shellWords } from "shlex";
import { z } from "zod";
import { sha256 } from "../../exporters/format/digest.js";
import { HandoffError, hasCode, messageOf } from "../../exporters/format/errors.js";
import { decodeFrame, encodeFrame, type Frame } from "../../exporters/format/frame.js";
import { MAX_FRAME_BYTES } from "../../exporters/format/limits.js";
import { type Delivery, isWhole, type Parcel, RELAY_MARK, spoolFolder } from "../runner/relay-protocol.js";
import { install, runnerWords } from "./install.js";
import { type Layout, runnerConfig, unexpected } from "./layout.js";
import type { Toolbox } from "./toolbox.js";

/** A shell reads its piped command a byte at a time, so past this an upload's extra round trip is cheaper. */
const MAX_INLINE_BYTES = 64 * 1024;
/** Tries for one call whose frames arrive damaged. Other faults go straight to the service. */
const MAX_DELIVERIES = 4;
const NOT_INSTALLED = "handoff-not-installed";

const proof = { size: z.int().nonnegative().max(MAX_FRAME_BYTES), digest: z.string() };
const parcelSchema = z.union([z.object({ ...proof, base64: z.string() }), z.object({ ...proof, file: z.uuid() })]);

/** Carries frames to one sandbox's runner and back, checked by length and hash both ways. */
export class Channel {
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

  async call(toolbox: Toolbox, request: Frame, signal: AbortSignal): Promise<Frame> {
    const bytes = Buffer.concat(encodeFrame(request));
    const secret = Object.keys((request.header as { secrets?: object } | null)?.secrets ?? {}).length > 0;
    let output = "";
    for (let delivery = 0; delivery < MAX_DELIVERIES; delivery++) {
      output = await this.#deliver(toolbox, bytes, secret, signal);
      const line = output.split("\n").findLast((text) => text === NOT_INSTALLED || text.startsWith(RELAY_MARK));
      // A shell that fails may quote its command.
      if (!line) throw unexpected(toolbox, "a call", secret ? "(withheld: the call carried secrets)" : output);
      if (line === NOT_INSTALLED) await this.#install(toolbox);
      else {
        const reply = await this.#collect(toolbox, line.slice(RELAY_MARK.length), signal);
        if (reply) return decodeFrame(reply);
      }
    }
    if (output.includes(NOT_INSTALLED)) throw unexpected(toolbox, `starting ${this.#layout.node}`, "");
    const message = `a call to sandbox ${toolbox.id} or its reply arrived damaged ${MAX_DELIVERIES} times`;
    throw new HandoffError("invalid_frame", message);
  }

  async #deliver(toolbox: Toolbox, bytes: Buffer, secret: boolean, signal: AbortSignal): Promise<string> {
    // A new name each time, so that a late replay of an upload cannot overwrite a request that is being read.
    const file = !secret && bytes.length > MAX_INLINE_BYTES ? randomUUID() : undefined;
    try {
      const uploaded = file !== undefined && (await this.#upload(toolbox, file, bytes, signal));
      const request: Parcel = {
        size: bytes.length,
        digest: sha256(bytes),
        ...(uploaded ? { file } : { base64: bytes.toString("base64") }),
      };
      const delivery: Delivery = { request, discard: [...this.#spent, ...(file && !uploaded ? [file] : [])] };
      const words = await runnerWords(this.#layout, "relay");
      const installed = `[ -x ${quote(words[0])} ] && [ -f ${quote(words[1])} ]`;
      // printf is built into the shell and a pipe needs no file, so the request is in no argument list, on no disk.
      const relay = `printf %s '${JSON.stringify(delivery)}' | ${shellWords(words)}`;
      const command = `if ${installed}; then ${relay}; else echo; echo ${NOT_INSTALLED}; fi`;
      const output = await toolbox.execute(command, signal);
      if (output.includes(RELAY_MARK)) for (const name of delivery.discard) this.#spent.delete(name);
      else if (file) this.#spent.add(file);
      return output;
    } catch (error) {
      if (file) this.#spent.add(file);
      throw error;
    }
  }

  /** False if the disk may be full. The request then travels in the command, which is slow but gets the work out. */
  async #upload(toolbox: Toolbox, file: string, bytes: Buffer, signal: AbortSignal): Promise<boolean> {
    try {
      await toolbox.upload(`${this.#spool}/${file}`, bytes, signal);
      return true;
    } catch (error) {
      // Only words tell a full disk from other faults. Exports, which send no body, must not depend on them.
      const full = decodeFrame(bytes).body.length === 0 || /no space left|disk quota/i.test(messageOf(error));
      if (full && hasCode(error, "provider_error")) return false;
      throw error;
    }
  }

  /** Undefined if the request or the reply was damaged on its way. */
  async #collect(toolbox: Toolbox, printed: string, signal: AbortSignal): Promise<Buffer | undefined> {
    const parcel = parseParcel(printed);
    if (!parcel) return undefined;
    let bytes: Buffer;
    if ("base64" in parcel) bytes = Buffer.from(parcel.base64, "base64");
    else {
      const download = toolbox.download(`${this.#spool}/${parcel.file}`, parcel.size, signal);
      bytes = await download.finally(() => this.#spent.add(parcel.file));
    }
    return isWhole(parcel, bytes) ? bytes : undefined;
  }

  #install(toolbox: Toolbox): Promise<void> {
    this.#installing ??= install(toolbox, this.#layout, this.#nodeBinary).finally(() => {
      this.#installing = undefined;
    });
    return this.#installing;
  }
}

function parseParcel(printed: string): Parcel | undefined {
  try {
    return parcelSchema.parse(JSON.parse(printed));
  } catch {
    return undefined;
  }
}
