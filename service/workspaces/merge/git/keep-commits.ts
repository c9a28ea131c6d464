// A choice takes one side's repository. The other side's commits would then be in no repository of the head.
import { joinPath } from "../../../../exporters/format/names.js";
import { type Entry, type FolderEntry, sameContent } from "../../../../exporters/format/tree.js";
import { contentOf, diffTrees } from "../../../../exporters/format/tree-diff.js";
import { OWNERS, type Side, type Sides } from "../sides.js";
import { type Edits, type Files, quoted, Unmergeable } from "./files.js";
import { History } from "./history.js";
import type { Surroundings } from "./merging.js";
import { NewObjects } from "./new-objects.js";
import { readLog, STASH, STASH_LOG } from "./reflogs.js";
import { RefWriter, targetOf } from "./refs.js";
import { Repository, unitedShallow } from "./repository.js";
import { uniteObjects } from "./unite-objects.js";

type Tip = [name: string, id: string];

/**
 * The chosen side's git folder, with the other's objects and with its new tips under `refs/handoff/`. The chosen side's
 * own refs, index and config stay as they are. Throws `Unmergeable`.
 */
export async function keepCommits(
  { files, notes }: Surroundings,
  path: string,
  folders: Sides<Entry | undefined>,
  chosen: Side,
): Promise<Entry | undefined> {
  const dropped = chosen === "head" ? "operation" : "head";
  const own = await Repository.open(files, folders[chosen], OWNERS[chosen]);
  const other = await Repository.open(files, folders[dropped], OWNERS[dropped]);
  const base = await Repository.open(files, folders.base, OWNERS.base).catch(
    orElse(() => Repository.open(files, undefined, OWNERS.base)),
  );
  own.assertSameFormat(other);
  const note = (detail: string): undefined => void notes.push({ path, detail });
  const shallow = await unitedShallow(own, other);
  const history = new History([own, other], shallow);
  const isReachable = async (name: string, id: string): Promise<boolean> => {
    const { id: tip } = await own.refs.resolve(name);
    return tip !== undefined && history.contains(tip, id);
  };
  const skip = orElse((error) => note(`a ref was not kept, because ${error.message}`));
  const lost: Tip[] = [];
  let newObjects: NewObjects | undefined;
  for (const [name, id] of await newTips(base, other, skip)) {
    if (await isReachable(name, id).catch(orElse(() => false))) continue;
    // Damage must not spread to a repository that may have been chosen for being sound.
    newObjects ??= await NewObjects.check(files, base, other);
    await newObjects.assertComplete(id, quoted(name)).then(() => lost.push([name, id]), skip);
  }
  if (lost.length === 0) return folders[chosen];

  const edits = new Map([...(await uniteObjects(files, base, own, other)), ...(await lfsObjects(files, own, other))]);
  if (shallow !== (await own.text("shallow"))) edits.set("shallow", shallow ? files.textFile(shallow) : undefined);
  const refs = new RefWriter(files, own.refs);
  for (const [name, id] of lost) {
    if (name.startsWith("refs/handoff/") && !refs.has(name) && refs.hasRoomFor(name)) refs.set(name, id);
    else note(`${other.owner} ${name} is kept as ${refs.keep(name.startsWith("refs/") ? name : "HEAD", id)}`);
  }
  const content = await files.edited(contentOf(own.folder), new Map([...edits, ...refs.edits()]));
  return { ...(own.folder as FolderEntry), ...content, mtime: files.editor.mtime };
}

/** A commit holds only pointers to these. */
async function lfsObjects(files: Files, into: Repository, from: Repository): Promise<Edits> {
  const found: Edits = new Map();
  const [ours, theirs] = [await into.entry("lfs/objects"), await from.entry("lfs/objects")];
  for await (const changes of diffTrees(files.editor.reader, contentOf(ours), contentOf(theirs))) {
    for (const { path: inner, before, after } of changes) {
      if (!before && after?.type === "file") found.set(`lfs/objects/${inner}`, after);
    }
  }
  return found;
}

/** The refs, detached `HEAD`s and stashes that a side made or moved. One that is damaged does not cost the others. */
async function newTips(base: Repository, side: Repository, skip: (error: unknown) => void): Promise<Tip[]> {
  const tips: Tip[] = [];
  const addRef = async (name: string): Promise<void> => {
    const value = await side.refs.get(name);
    const was = await base.refs.get(name).catch(orElse(() => undefined));
    if (value && !targetOf(value) && value !== was) tips.push([name, value]);
  };
  const addStashes = async (): Promise<void> => {
    const old = await readLog(base, STASH_LOG);
    const newest = await side.refs.get(STASH);
    for (const [key, { to }] of await readLog(side, STASH_LOG))
      if (!old.has(key) && to !== newest) tips.push([STASH, to]);
  };
  const heads = (await side.checkouts()).map((folder) => joinPath(folder, "HEAD"));
  for (const name of [...side.refs.differingFrom(base.refs).sort(), ...heads]) await addRef(name).catch(skip);
  if (!sameContent(await base.entry(STASH_LOG), await side.entry(STASH_LOG))) await addStashes().catch(skip);
  return tips;
}

function orElse<T>(instead: (error: Unmergeable) => T): (error: unknown) => T {
  return (error) => {
    if (error instanceof Unmergeable) return instead(error);
    throw error;
  };
}
