import type { AnyErrorCode, ErrorCode } from "./codes.js";

export interface ErrorOptions {
  cause?: unknown;
  details?: Record<string, unknown>;
}

/** A failure with a stable `code`. The API, CLI and console all show that code, so nobody parses messages. */
export class HandoffError extends Error {
  override name = "HandoffError";
  readonly code: AnyErrorCode;
  /** JSON-safe facts that help the caller act, such as the winner of a lost race. */
  readonly details: Record<string, unknown>;

  constructor(code: ErrorCode, message: string, options: ErrorOptions = {}) {
    super(message, { cause: options.cause });
    this.code = code;
    this.details = options.details ?? {};
  }
}

/** The same class as the package exports it: other programs may give it codes of their own. */
export const PublicError = HandoffError as new (
  code: AnyErrorCode,
  message: string,
  options?: ErrorOptions,
) => HandoffError;
export type PublicError = HandoffError;

/** The `code` of a Handoff, system or library error. */
export function codeOf(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}

/** The codes of the system and of libraries are in capitals. */
export function hasCode(error: unknown, ...codes: (ErrorCode | Uppercase<string>)[]): boolean {
  return codes.some((code) => code === codeOf(error));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message || (codeOf(error) ?? error.name) : String(error);
}

export interface Failure {
  code: ErrorCode;
  message: string;
}

/** For a code that a sandbox, a custom adapter or a newer service gave. It is passed on, whether or not it is ours. */
export function foreignCode(code: string): ErrorCode {
  return code as ErrorCode;
}

/** Reduces any error to a stable code and a message. */
export function failureOf(error: unknown, fallbackCode: ErrorCode): Failure {
  if (error instanceof HandoffError) return { code: foreignCode(error.code), message: error.message };
  const full = hasCode(error, "ENOSPC", "EDQUOT", "SQLITE_FULL");
  return { code: full ? "disk_full" : fallbackCode, message: messageOf(error) };
}
