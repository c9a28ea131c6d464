import type { CarriedReceipt } from "./carried.js";

/** What a sandbox started with, for a person or an agent. */
export function carriedInWords({ state, storedAt, reason }: CarriedReceipt): string {
  if (state === "none") return "the task had no copy";
  if (state === "lost") return `the copy of ${storedAt} could not be restored: ${reason}`;
  return `restored from the copy of ${storedAt}${reason ? `; ${reason}` : ""}`;
}
