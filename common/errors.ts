/** A failure with a stable `code`. The API, CLI and console all show that code, so nobody parses messages. */
export class HandoffError extends Error {
  override name = "HandoffError";
  readonly code: string;
  /** JSON-safe facts that help the caller act, such as the winner of a lost race. */
  readonly details: Record<string, unknown>;

  constructor(code: string, message: string, options: { cause?: unknown; details?: Record<string, unknown> } = {}) {
    super(message, { cause: options.cause });
    this.code = code;
    this.details = options.details ?? {};
  }
}

/** The `code` of a Handoff, system or library error. */
export function codeOf(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes(codeOf(error) ?? "");
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message || (codeOf(error) ?? error.name) : String(error);
}

export interface Failure {
  code: string;
  message: string;
}

/** Reduces any error to a stable code and a message. */
export function failureOf(error: unknown, fallbackCode: string): Failure {
  if (error instanceof HandoffError) return { code: error.code, message: error.message };
  const full = hasCode(error, "ENOSPC", "EDQUOT", "SQLITE_FULL");
  return { code: full ? "disk_full" : fallbackCode, message: messageOf(error) };
}
