import type { ResolutionAction } from "../api/operation.js";
import { rejection } from "../api/states.js";
import { type Call, field } from "./visit.js";

// A double click sends a form twice, and the browser shows only the second answer, which is a refusal.

/** The operation that shows what this same decision did, if this visitor has already made it. */
export type FirstPress = (c: Call, id: string) => Promise<string | undefined>;

export const approved: FirstPress = async (c, id) => {
  const { approval } = await c.var.client.operations.get(id);
  return approval?.by === c.var.visit.identity.name && approval.digest === field(c, "digest") ? id : undefined;
};

export const rejected: FirstPress = async (c, id) => {
  const { state, error } = await c.var.client.operations.get(id);
  const own = rejection(c.var.visit.identity.name, field(c, "reason"));
  return state === "rejected" && error?.message === own ? id : undefined;
};

export const reviewed: FirstPress = async (c, id) => {
  const { review } = await c.var.client.operations.get(id);
  return review?.by === c.var.visit.identity.name && review.verdict === field(c, "verdict") ? id : undefined;
};

export function resolved(action: ResolutionAction): FirstPress {
  return async (c, id) => {
    const { items } = await c.var.client.holds.list({ operation: id, brief: true });
    const resolution = items.find(({ digest }) => digest === field(c, "hold"))?.resolution;
    const isSame = resolution?.action === action && resolution.by === c.var.visit.identity.name;
    return isSame ? (resolution.successor ?? id) : undefined;
  };
}
