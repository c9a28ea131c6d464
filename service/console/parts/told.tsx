import type { JSX } from "hono/jsx/jsx-runtime";
import type { Hold, Operation } from "../../api/operation.js";
import { href } from "../links.js";
import { type Call, query } from "../visit.js";
import { Notice } from "./status.js";

/** What became of a press, where the operation's page would not show it. An address names one, and carries no text. */
const TOLD = {
  repeated: "That had already been done, and was not done again. This is its result.",
  merged: "The merge had already been done, with the choices that were sent first. Any others were not applied.",
  resolved: "There is no open hold to decide on any more. This is how it stands.",
  too_late: "It was too late to cancel, so that changed nothing.",
  looking: "The look for its result is still under way. This page follows it.",
};

export function toOperation(c: Call, id: string, told?: keyof typeof TOLD, look?: string): Response {
  return c.redirect(href(["operations", id], { told, look }), 303);
}

/** This changes whenever a recovery ends. */
export function lookOf(hold: Hold | null): string | undefined {
  return hold ? `${hold.digest.slice(-12)}${hold.lastLook?.at ?? ""}` : undefined;
}

export function Told({ c, operation }: { c: Call; operation: Operation }): JSX.Element | null {
  const [told, text] = Object.entries(TOLD).find(([name]) => name === query(c, "told")) ?? [];
  if (!text || (told === "looking" && lookOf(operation.hold) !== query(c, "look"))) return null;
  return (
    <Notice tone={told === "looking" ? "busy" : "idle"} id="told">
      {text}
    </Notice>
  );
}
