import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { sha256 } from "../../exporters/format/digest.js";

/** One attempt at a tool call. Every attempt at the same call gives its submissions the same keys. */
export class ToolCall {
  readonly #submitted = new Map<string, number>();

  /** `place` says where in a conversation the call is, because some models number their calls afresh in each turn. */
  constructor(
    readonly id: string,
    readonly place: string = "",
  ) {}

  keyFor(fingerprint: string): string {
    // A tool may submit the same thing twice on purpose.
    const count = (this.#submitted.get(fingerprint) ?? 0) + 1;
    this.#submitted.set(fingerprint, count);
    const readable = this.id.replace(/[^!-~]/g, "_").slice(0, 128);
    return `${readable}:${sha256(JSON.stringify([this.id, this.place, fingerprint, count]))}`;
  }
}

/** No framework hands a call's id to its backend, so it travels beside the call. */
export const currentCall = new AsyncLocalStorage<ToolCall>();

export function keyFor(call: ToolCall | undefined, fingerprint: string): string {
  return call?.keyFor(fingerprint) ?? randomUUID();
}
