import { codeOf, HandoffError, messageOf } from "../../common/errors.js";

export interface Logger {
  debug(fields: object, message: string): void;
  info(fields: object, message: string): void;
  warn(fields: object, message: string): void;
  error(fields: object, message: string): void;
}

const LEVELS = ["debug", "info", "warn", "error", "silent"];

const ignore = (): void => {};

export const silentLog: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore };

/** One JSON object a line on stderr, since stdout carries a command's answer. */
export async function openLog(level: string): Promise<Logger> {
  if (!LEVELS.includes(level)) {
    throw new HandoffError("invalid_config", `the log level must be one of ${LEVELS.join(", ")}, not "${level}"`);
  }
  if (level === "silent") return silentLog;
  const { default: pino } = await import("pino");
  const log: Logger = pino(
    {
      level,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { err: describe, error: describe },
    },
    // Unbuffered, so that the last lines before a kill are not the ones lost.
    pino.destination({ fd: 2, sync: true }),
  );
  return log;
}

/** Leaves out an error's other fields: clients hang whole requests on them, credentials included. */
function describe(error: unknown): unknown {
  if (!(error instanceof Error)) return error;
  const stack = error instanceof HandoffError ? undefined : error.stack;
  return { code: codeOf(error), message: messageOf(error), stack };
}
