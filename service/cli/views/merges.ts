import { describeNote } from "../../api/merge-words.js";
import type { ConflictPage, MergePreview } from "../../api/merges.js";
import { sidesAsPatches } from "../../client/conflict-text.js";
import { diffLines } from "./files.js";
import { columns, count, fields } from "./format.js";

export function previewLines(workspace: string, preview: MergePreview): string[] {
  const { from, head, upToDate, changes, moreChanges, conflicts, notes } = preview;
  const source = `version ${from.version} of ${from.workspace}`;
  if (upToDate) return [`${workspace} has all of ${source}. There is nothing to merge.`];
  const outcome = conflicts.length > 0 ? `would be held for ${count(conflicts.length, "conflict")}` : "would merge";
  return [
    `Dry run: ${source} ${outcome} with version ${head} of ${workspace}.`,
    ...fields({
      Changes: [...diffLines(changes), moreChanges && "and more"],
      Notes: notes.map((note) => `${note.path}: ${describeNote(note)}`),
      Conflicts: columns(conflicts.map(({ path, reason }) => [path, reason])),
    }),
  ];
}

export async function conflictLines(id: string, { head, total, items }: ConflictPage): Promise<string[]> {
  const lines: string[] = [];
  for (const item of items) {
    const patches = await sidesAsPatches(item);
    lines.push(
      `${item.path}: ${item.reason}${item.byLine ? " (it can merge by line)" : ""}`,
      ...patches.split("\n"),
      "",
    );
  }
  const choices = total > 0 ? " --choose PATH=operation|head|lines --content PATH=FILE" : "";
  return [
    ...lines,
    `${count(total, "conflict")} with version ${head}.`,
    ...fields({ "Next:": `handoff merge ${id} --head ${head}${choices}` }),
  ];
}
