import type { DiffEntry, TreeEntry } from "../../api/files.js";
import { columns, size } from "./format.js";

const MARKS = { added: "A", removed: "D", modified: "M" };
const TYPES = { file: "-", folder: "d", link: "l" };
const OMITTED = { binary: "(binary)", too_large: "(too large for a patch)" };

function nameOf({ path, type, target }: TreeEntry): string {
  if (type === "link") return `${path} -> ${target}`;
  return type === "folder" ? `${path}/` : path;
}

function modeOf({ type, mode }: TreeEntry): string {
  return TYPES[type] + [..."rwxrwxrwx"].map((letter, at) => ((mode ?? 0o777) & (0o400 >> at) ? letter : "-")).join("");
}

export function entryLines(entries: TreeEntry[]): string[] {
  return columns(
    entries.map((entry) => [modeOf(entry), size(entry.size), `${entry.modifiedAt.slice(0, 19)}Z`, nameOf(entry)]),
  );
}

export function diffLines(entries: DiffEntry[]): string[] {
  return entries.flatMap(({ path, change, before, after, patch, patchOmitted }) => {
    const entry = after ?? before;
    const modes = before && after && modeOf(before) !== modeOf(after) && `(${modeOf(before)} to ${modeOf(after)})`;
    const heading = [MARKS[change], entry ? nameOf(entry) : path, modes, patchOmitted && OMITTED[patchOmitted]];
    return [heading.filter(Boolean).join(" "), ...(patch?.replace(/\n$/, "").split("\n") ?? [])];
  });
}
