import type { Failure } from "../../../common/errors.js";

/** What one side may send on a connection that the other has not yet read. Less is slower over a distant provider. */
export const WINDOW_BYTES = 1024 * 1024;
/** Small enough that a provider which carries only text prints it, without a second round trip for a file. */
export const BATCH_BYTES = 768 * 1024;
export const BATCH_MESSAGES = 2048;
export const MAX_PORTS = 1000;
/** A tunnel that has had no call for this long ends, since its API process may have died. */
export const TUNNEL_IDLE_MS = 120_000;

/** `id` names a connection. The bytes of each `data` follow one another in the frame's body. */
export type Message =
  | { type: "open"; id: number; port: number }
  /** With `credit`, the receiver has read this many more bytes. */
  | { type: "data" | "credit"; id: number; bytes: number }
  | { type: "end"; id: number }
  | { type: "reset"; id: number; failure?: Failure };

export interface Batch {
  messages: Message[];
  body: Buffer;
}

/**
 * A tunnel carries TCP connections to one process. Its caller names it, and batches are numbered from 0 in each
 * direction, so a call that is delivered twice, or whose reply is lost, neither repeats nor drops a byte. Every call
 * to a tunnel that has ended is refused with `tunnel_closed`.
 */
export interface TunnelCalls {
  /** Refuses with `process_ended`. */
  tunnelOpen: { request: { tunnel: string; process: string }; reply: Record<string, never> };
  /** The ports that a connection may be opened to. At most `MAX_PORTS`, lowest first. */
  tunnelPorts: { request: { tunnel: string }; reply: { ports: number[] } };
  tunnelSend: { request: { tunnel: string; batch: number; messages: Message[] }; reply: Record<string, never> };
  /** Waits up to `waitMs` for a message. Asking for a batch confirms the one before it. */
  tunnelReceive: { request: { tunnel: string; batch: number; waitMs: number }; reply: { messages: Message[] } };
  tunnelClose: { request: { tunnel: string }; reply: Record<string, never> };
}

export type TunnelRequest = { [K in keyof TunnelCalls]: TunnelCalls[K]["request"] & { call: K } }[keyof TunnelCalls];
