import { sameContent } from "../../../../exporters/format/tree.js";
import { contentOf, diffTrees } from "../../../../exporters/format/tree-diff.js";
import { eachSide, OWNERS, SIDES, type Sides, winner } from "../sides.js";
import { quoted, Unmergeable } from "./files.js";
import { signature } from "./history.js";
import type { Merging } from "./merging.js";
import { short } from "./objects.js";
import { type LogLine, logText, mergeLogs, mergeStashes, readLog, STASH, STASH_LOG } from "./reflogs.js";
import { type RefValue, targetOf } from "./refs.js";

type Values = Sides<RefValue | undefined>;

/** Merges each ref by itself, and then the reflogs. A tip that a side made and that loses its place is kept. */
export async function mergeRefs(merging: Merging): Promise<void> {
  const { files, sides, newObjects, refs, tips } = merging;
  const hasStashes = await mergeStash(merging);
  const names = new Set([...sides.operation.refs.differingFrom(sides.head.refs), ...tips.keys()]);
  const values = new Map<string, Values>();
  await files.each(
    [...names].filter((name) => name.startsWith("refs/") && !(hasStashes && name === STASH)),
    () => 0,
    async (name) => void values.set(name, await eachSide(sides, (side) => side.refs.get(name))),
  );
  const results: { name: string; was: Values; value: RefValue | undefined }[] = [];
  for (const name of [...values.keys()].sort()) {
    const was = values.get(name) as Values;
    for (const side of SIDES) {
      const id = newTip(was, side);
      if (id) await newObjects[side].assertComplete(id, quoted(name));
    }
    results.push({ name, was, value: tips.has(name) ? tips.get(name) : await mergedValue(merging, name, was) });
  }
  // Deletions come first, since they can make room for a name.
  for (const { name, value } of results) if (value === undefined) refs.set(name, undefined);
  for (const { name, was, value } of results) {
    const hasRoom = refs.hasRoomFor(name);
    if (!hasRoom && value !== undefined && (tips.has(name) || targetOf(value))) {
      throw new Unmergeable(`${quoted(name)} cannot exist beside a ref of the other side`);
    }
    const result = hasRoom ? value : undefined;
    if (result !== was.head) refs.set(name, result, sides.operation.refs);
    tips.set(name, targetOf(result) ? undefined : result);
    for (const side of SIDES) {
      const id = newTip(was, side);
      if (!id || id === result) continue;
      if (result && !targetOf(result) && isBranch(name) && (await merging.history.contains(result, id))) continue;
      merging.note(`${OWNERS[side]} ${name} is kept as ${refs.keep(name, id)}`);
    }
  }
  await mergeReflogs(merging, hasStashes);
}

function newTip(was: Values, side: (typeof SIDES)[number]): string | undefined {
  return was[side] === was.base || targetOf(was[side]) ? undefined : was[side];
}

/** Whether it is meant to move forward, as a tag is not. */
function isBranch(name: string): boolean {
  return !/^refs\/(?:tags\/|replace\/|stash$)/.test(name);
}

async function mergedValue(merging: Merging, name: string, was: Values): Promise<RefValue | undefined> {
  const side = winner(was);
  if (side) return was[side];
  const { operation, head } = was;
  // A ref that one side deleted and the other moved holds work that the first never saw.
  if (!operation || !head) return operation ?? head;
  if (targetOf(operation) || targetOf(head)) throw new Unmergeable(`they pointed ${quoted(name)} at different refs`);
  if (!isBranch(name) || !(await merging.history.contains(operation, head))) return head;
  merging.note(`${name} was fast-forwarded to ${short(operation)}`);
  return operation;
}

/** Merges the list of stashes, unless the sides agree on it or a `refs/stash` is not the end of such a list. */
async function mergeStash({ files, sides, newObjects, refs, edits }: Merging): Promise<boolean> {
  if (sameContent(await sides.operation.entry(STASH_LOG), await sides.head.entry(STASH_LOG))) return false;
  const logs = await eachSide(sides, (side) => readLog(side, STASH_LOG));
  for (const side of SIDES) {
    if ([...logs[side].values()].at(-1)?.to !== (await sides[side].refs.get(STASH))) return false;
    for (const { to } of logs[side].values()) await newObjects[side].assertComplete(to, "stash");
  }
  const lines = mergeStashes(logs);
  refs.set(STASH, lines.at(-1)?.to);
  edits.set(STASH_LOG, lines.length > 0 ? files.textFile(logText(lines, sides.head.format)) : undefined);
  return true;
}

async function mergeReflogs(merging: Merging, hasStashes: boolean): Promise<void> {
  const { files, sides, refs, tips, edits } = merging;
  const { format } = sides.head;
  const logs = await eachSide(sides, async (side) => contentOf(await side.entry("logs")));
  const names = new Set(tips.keys());
  for await (const changes of diffTrees(files.editor.reader, logs.base, logs.operation, { removedContent: true })) {
    for (const { path, before, after } of changes) {
      if (path.startsWith("refs/") && [before, after].some((entry) => entry?.type === "file")) names.add(path);
    }
  }
  if (hasStashes) names.delete(STASH);
  const mergeLog = async (name: string): Promise<void> => {
    const isRef = name.startsWith("refs/");
    const path = isRef ? `logs/${name}` : name.replace(/HEAD$/, "logs/HEAD");
    const entries = await eachSide(sides, async (side) => {
      const entry = await side.entry(path);
      return entry?.type === "folder" ? undefined : entry;
    });
    if (isRef && !refs.has(name)) {
      if (entries.head) edits.set(path, undefined);
      return;
    }
    const side = winner(entries, sameContent);
    if (side === "operation") edits.set(path, entries.operation);
    if (side) return;
    const tip = tips.get(name);
    const read = async (of: keyof Sides<unknown>) => (entries[of] ? readLog(sides[of], path) : new Map());
    const lines: LogLine[] = mergeLogs(
      { base: await read("base"), operation: await read("operation"), head: await read("head") },
      tip,
    );
    if (tip && lines.at(-1)?.to !== tip) {
      lines.push({ from: format.zero, to: tip, rest: `${signature(files.editor.mtime)}\thandoff: merge` });
    }
    edits.set(path, files.textFile(logText(lines, format)));
  };
  await files.each(names, () => 0, mergeLog);
}
