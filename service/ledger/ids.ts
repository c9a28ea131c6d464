import { randomBytes } from "node:crypto";

let latest = 0;

/** Unique, and sorted by time of creation; strictly so within one process. */
export function newId(prefix: string): string {
  latest = Math.max(latest + 1, Date.now() * 256);
  return `${prefix}_${latest.toString(16).padStart(13, "0")}${randomBytes(6).toString("hex")}`;
}

/** When an id was made, in milliseconds since 1970. */
export function timeOfId(id: string): number {
  return Math.floor(Number.parseInt(id.slice(-25, -12), 16) / 256);
}
