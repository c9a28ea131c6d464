import { joinPath } from "../../../../exporters/format/names.js";
import { type Entry, type FolderEntry, sameContent } from "../../../../exporters/format/tree.js";
import { contentOf, pairByName } from "../../../../exporters/format/tree-diff.js";
import { findEntry } from "../../../../exporters/format/tree-reader.js";
import { eachSide, OWNERS, SIDES, type Sides, winner } from "../sides.js";
import { MAX_TEXT_BYTES, mergeText } from "../text.js";
import { mergeConfig } from "./config.js";
import { quoted, Unmergeable } from "./files.js";
import { History } from "./history.js";
import { mergeCheckout } from "./merge-checkout.js";
import { mergeRefs } from "./merge-refs.js";
import type { Merging, Surroundings } from "./merging.js";
import { NewObjects } from "./new-objects.js";
import { RefWriter } from "./refs.js";
import { Repository, unitedShallow } from "./repository.js";
import { uniteObjects } from "./unite-objects.js";

/** What has a merge of its own: in a git folder, and in it or the folder of a linked worktree. */
const SHARED = /^(?:objects|refs|packed-refs|logs|shallow)$/;
const OF_A_CHECKOUT = /^(?:HEAD|index|logs)$/;
/** What a command leaves about itself and the next one overwrites. The head's stays. */
const LAST_COMMAND =
  /^(?:worktrees\/[^/]+\/)?(?:[A-Z]+_EDITMSG|(?:ORIG|FETCH|REBASE)_HEAD|AUTO_MERGE|MERGE_RR|gc\.(?:log|pid)|gitk\.cache|info\/refs)$/;
const LOCKS = ["HEAD.lock", "index.lock", "config.lock", "packed-refs.lock", "shallow.lock"];

/** Merges the git folder at `path`, which both sides changed. Throws `Unmergeable`. */
export async function mergeRepository(
  surroundings: Surroundings,
  path: string,
  folders: Sides<Entry | undefined>,
): Promise<FolderEntry> {
  const { files, notes } = surroundings;
  const open = (side: keyof Sides<unknown>) => Repository.open(files, folders[side], OWNERS[side]);
  const sides = { operation: await open("operation"), head: await open("head"), base: await open("base") };
  const { base, operation, head } = sides;
  for (const side of [operation, base]) head.assertSameFormat(side);
  for (const side of [operation, head]) await assertUnlocked(side);
  const shallow = await unitedShallow(head, operation);
  const merging: Merging = {
    ...surroundings,
    path,
    sides,
    newObjects: {
      operation: await NewObjects.check(files, base, operation),
      head: await NewObjects.check(files, base, head),
    },
    history: new History([head, operation], shallow),
    edits: await uniteObjects(files, base, head, operation),
    refs: new RefWriter(files, head.refs),
    tips: new Map(),
    note: (detail) => notes.push({ path, detail }),
  };
  const { edits } = merging;
  if (shallow !== (await head.text("shallow"))) edits.set("shallow", shallow ? files.textFile(shallow) : undefined);

  const inOperation = await operation.checkouts();
  const checkouts = (await head.checkouts()).filter((folder) => inOperation.includes(folder));
  // Submodules come first, so that a checkout can record the commits that joined them.
  await mergeSubmodules(merging, "modules");
  for (const folder of checkouts) await mergeCheckout(merging, folder);
  await mergeRefs(merging);
  await mergeOtherFiles(merging, checkouts, "", folders);
  const content = await files.edited(contentOf(head.folder), new Map([...edits, ...merging.refs.edits()]));
  return { ...(head.folder as FolderEntry), ...content, mtime: files.editor.mtime };
}

/** A lock that outlives its action means that git was stopped halfway through a change. */
async function assertUnlocked(repository: Repository): Promise<void> {
  const paths = (await repository.checkouts()).flatMap((folder) => LOCKS.map((name) => joinPath(folder, name)));
  for (const path of [...paths, ...repository.refs.locks]) {
    if (await repository.entry(path)) throw new Unmergeable(`${repository.shown(path)} shows that git was interrupted`);
  }
}

/** A submodule's name may have slashes, so its git folder can lie at any depth under `modules`. */
async function mergeSubmodules(merging: Merging, path: string): Promise<void> {
  const { files, sides, edits } = merging;
  const folders = await eachSide(sides, (side) => side.entry(path));
  if (winner(folders, sameContent) || SIDES.some((side) => folders[side]?.type !== "folder")) return;
  if (path === "modules" || !(await files.at(folders.head, "HEAD"))) {
    for (const { name } of await files.editor.entriesOf(folders.head))
      await mergeSubmodules(merging, `${path}/${name}`);
    return;
  }
  try {
    edits.set(path, await mergeRepository(merging, joinPath(merging.path, path), folders));
  } catch (error) {
    throw error instanceof Unmergeable ? new Unmergeable(`in ${quoted(path)}, ${error.message}`) : error;
  }
}

/** Hooks, `info/exclude`, LFS objects and whatever else is there merge as ordinary files do. */
async function mergeOtherFiles(
  merging: Merging,
  checkouts: string[],
  folder: string,
  folders: Sides<Entry | undefined>,
): Promise<void> {
  const { files, edits } = merging;
  const listed = await eachSide(folders, (entry) => files.editor.entriesOf(entry));
  for (const [name, operation, head] of pairByName(listed.operation, listed.head)) {
    const path = joinPath(folder, name);
    if (edits.has(path) || SHARED.test(path) || (checkouts.includes(folder) && OF_A_CHECKOUT.test(name))) continue;
    const entries = { base: findEntry(listed.base, name), operation, head };
    const side = winner(entries, sameContent);
    const present = [operation, head].filter((entry) => entry !== undefined);
    // Whichever index is taken may need it.
    if (name.startsWith("sharedindex.")) edits.set(path, head ?? operation);
    else if (side === "head" || (!side && LAST_COMMAND.test(path))) continue;
    // The folder of a checkout has edits of its own, which taking it whole would undo.
    else if (side && !checkouts.some((checkout) => `${checkout}/`.startsWith(`${path}/`))) edits.set(path, operation);
    else if (present.length === 1 && (await files.at(present[0], "HEAD"))) {
      throw new Unmergeable(`one removed ${quoted(path)} and the other worked in it`);
    } else if (present.every(({ type }) => type === "folder")) await mergeOtherFiles(merging, checkouts, path, entries);
    else edits.set(path, await mergeFile(merging, path, entries));
  }
}

async function mergeFile({ files, sides }: Merging, path: string, entries: Sides<Entry | undefined>): Promise<Entry> {
  const { base, operation, head } = entries;
  const refusal = new Unmergeable(`they changed ${quoted(path)} in it differently`);
  if (operation?.type !== "file" || head?.type !== "file" || operation.mode !== head.mode) throw refusal;
  if (path === "config") {
    return { ...files.textFile(mergeConfig(await eachSide(sides, ({ config }) => config))), mode: head.mode };
  }
  if (base?.type !== "file" || [base, operation, head].some(({ size }) => size > MAX_TEXT_BYTES)) throw refusal;
  const result = mergeText(await eachSide(sides, (side) => side.bytes(path)));
  if ("conflict" in result) throw refusal;
  return files.editor.file("", result.merged, head.mode);
}
