import { HandoffError } from "../../../common/errors.js";
import { holdsNoData } from "../../../exporters/directory/families/families.js";
import type { Contents } from "../../../exporters/directory/families/family-data.js";
import { FamilyFinder, sameData, type Unit } from "../../../exporters/directory/families/family-finder.js";
import { splitPath } from "../../../exporters/format/names.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import { isReliedOn } from "../../api/merge-words.js";
import type { Conflict } from "../../api/operation.js";
import { type Choice as Requested, treePath } from "../../api/requests.js";
import type { OperationRow, WorkspaceRow } from "../../ledger/tables.js";
import type { Choice } from "../../workspaces/merge/merge.js";

export type Choices = Record<string, Choice>;

export function decodeChoices(requested: Record<string, Requested>): Choices {
  const decode = (choice: Requested): Choice =>
    typeof choice === "string" ? choice : { bytes: Buffer.from(choice.content, choice.encoding) };
  return Object.fromEntries(Object.entries(requested).map(([path, choice]) => [path, decode(choice)]));
}

/** A hold is stored for good, and this sentence is where it names the head that the conflict was with. */
export function conflictMessage(
  head: number,
  conflicts: Conflict[],
  { baseVersion, mergedFrom }: OperationRow,
): string {
  const rival = mergedFrom
    ? `as version ${mergedFrom.version} of ${mergedFrom.workspace}`
    : `since version ${baseVersion}`;
  const reliedOn = conflicts.filter(isReliedOn).length;
  const changes = [
    reliedOn < conflicts.length && `${conflicts.length - reliedOn} of the same paths ${rival}`,
    reliedOn > 0 && `${reliedOn} ${reliedOn === 1 ? "path" : "paths"} that this operation relied on`,
  ];
  return `version ${head} changed ${changes.filter(Boolean).join(", and ")}`;
}

export function headInMessage(message: string): number {
  return Number(message.split(" ")[1]);
}

/**
 * A hold of an earlier release lists the members of a family one by one, and a choice for one of them is then a choice
 * for the family. Throws `unresolved_conflict` if the choices would split a family.
 */
export async function choicesByFamily(finder: FamilyFinder, choices: Choices, listed: Conflict[]): Promise<Choices> {
  const wasListed = new Set(listed.map(({ path }) => path));
  const firstChosen = new Map<string, string>();
  const whole = new Map(Object.entries(choices));
  for (const [path, side] of Object.entries(choices)) {
    const unit = await finder.unitOf(treePath(path));
    if (!unit.kind || isScratch(unit, path)) continue;
    const shown = unit.path || ".";
    const first = firstChosen.get(shown) ?? path;
    firstChosen.set(shown, first);
    if (choices[first] !== side) {
      const message = `${JSON.stringify(first)} and ${JSON.stringify(path)} belong to one ${unit.kind}; choose the same side for both`;
      const conflicts = [{ path: shown, reason: `both sides changed this ${unit.kind}, which merges as one unit` }];
      throw new HandoffError("unresolved_conflict", message, { details: { conflicts } });
    }
    if (wasListed.has(path)) whole.set(shown, side);
  }
  return Object.fromEntries(whole);
}

/** Whoever picks a side for a lock or a `-shm` file does not mean to decide about the data. */
function isScratch({ files }: Unit, path: string): boolean {
  return files !== undefined && holdsNoData(files.family, splitPath(path).at(-1) ?? "", Number.POSITIVE_INFINITY);
}

/** A choice made against an older head would drop a change that nobody has seen. Throws `head_moved`. */
export async function assertUnmoved(
  contents: Contents,
  { name, head, tree }: WorkspaceRow,
  trees: Record<"base" | "operation" | "seen", TreeRef>,
  chosen: string[],
): Promise<void> {
  const finder = new FamilyFinder(contents.reader, [...Object.values(trees), tree]);
  const unmoved = new Map<string, boolean>();
  const paths: string[] = [];
  for (const path of chosen) {
    const unit = await finder.unitOf(treePath(path));
    if (!unmoved.has(unit.path)) unmoved.set(unit.path, await sameData(contents, unit, trees.seen, tree));
    if (!unmoved.get(unit.path)) paths.push(path);
  }
  if (paths.length === 0) return;
  const message =
    `nothing was merged: ${JSON.stringify(paths[0])}${paths.length > 1 ? ` and ${paths.length - 1} more` : ""} ` +
    `changed again at the head. Look at version ${head} (handoff pull DIR -w ${name} --version ${head}), ` +
    `then choose again and name it as the head that you saw (--head ${head})`;
  throw new HandoffError("head_moved", message, { details: { paths, head } });
}
