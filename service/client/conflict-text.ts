import type { ConflictSides } from "../api/merges.js";

/** The search for the shortest patch is quadratic. */
const SEARCH = { maxEditLength: 2000, timeout: 1000, context: 3 };

/** What a side is, where it has no text to show. */
export function describeSide(side: ConflictSides["base"]): string {
  if (!side) return "absent";
  const { type, target, size, mode } = side.entry;
  if (type === "link") return `a link to ${target}`;
  return `a ${type} of ${size} bytes, mode ${mode?.toString(8)}`;
}

/** What each side made of the base, as a unified diff where both are text. */
export async function sidesAsPatches(conflict: ConflictSides): Promise<string> {
  const { FILE_HEADERS_ONLY, formatPatch, structuredPatch } = await import("diff");
  const { base, path } = conflict;
  const old = base ? base.text : "";
  const parts = (["operation", "head"] as const).map((name) => {
    const side = conflict[name];
    const patch =
      old !== undefined &&
      side?.text !== undefined &&
      structuredPatch(`base/${path}`, `${name}/${path}`, old, side.text, undefined, undefined, SEARCH);
    if (!patch || patch.hunks.length === 0) return `${name}: ${describeSide(side)}; base: ${describeSide(base)}`;
    return formatPatch(patch, FILE_HEADERS_ONLY).replace(/\n$/, "");
  });
  return parts.join("\n");
}
