import { z } from "zod";
import { failure, logPage, time } from "./operation.js";

export const processState = z.enum(["running", "paused", "exited", "stopped", "lost"]);

export const process = z
  .object({
    id: z.string(),
    name: z.string(),
    workspace: z.string(),
    task: z.string(),
    state: processState,
    operation: z.string().describe("The operation that started it"),
    exitCode: z.int().nullable(),
    signal: z.string().nullable(),
    command: z.array(z.string()),
    port: z.int().nullable(),
    tty: z.boolean(),
    restart: z.boolean().describe("Whether it is started again if it is lost, or stopped by Handoff"),
    restarts: z.string().nullable().describe("The process that it is a restart of"),
    sandbox: z.string(),
    reason: failure.nullable().describe("Why it is paused, stopped or lost"),
    storedVersion: z.int().nullable().describe("What it wrote is stored up to this version"),
    startedAt: time,
    endedAt: time.nullable(),
  })
  .meta({ id: "Process" });

export const processLogPage = logPage.extend({
  skipped: z
    .object({ stdout: z.int(), stderr: z.int() })
    .optional()
    .describe("How many bytes after each offset the log no longer has"),
});

export type Process = z.output<typeof process>;
export type ProcessState = z.output<typeof processState>;
export type ProcessLogPage = z.output<typeof processLogPage>;
