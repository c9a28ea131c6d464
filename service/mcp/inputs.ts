import { z } from "zod";
import { TIMING } from "./call.js";

// The inputs that several tools share.

const WAIT_SECONDS = TIMING.waitMs / 1000;

export const operationId = z.string().describe("The operation's id");
export const waitSeconds = z
  .number()
  .min(0)
  .max(3600)
  .default(WAIT_SECONDS)
  .describe(
    `How long this call waits; more than ${WAIT_SECONDS} counts as ${WAIT_SECONDS}. The operation goes on after that; follow it with check`,
  );

export const filePath = z.string().describe("Relative to the workspace, or under /workspace");
export const command = z
  .union([z.string(), z.array(z.string())])
  .describe("A line for sh, or a program and its arguments");
export const commandSettings = {
  cwd: z.string().optional().describe("A folder of the workspace. Default: its root"),
  env: z.record(z.string(), z.string()).optional().describe("Recorded, so not for secrets"),
  secrets: z.array(z.string()).optional().describe("Names of secrets that the operator has configured"),
};

export function wordsOf(given: z.output<typeof command>): string[] {
  return typeof given === "string" ? ["sh", "-c", given] : given;
}

export const cursor = z.string().optional().describe("The nextCursor of the previous answer");
export const versionOrTag = z.union([z.int().min(0), z.string()]).optional();
export const where = {
  version: versionOrTag.describe("A number or a tag. Default: the newest"),
  operation: z.string().optional().describe("Instead of a version: what this operation left"),
};
