import { createReadStream, existsSync } from "node:fs";
import { mkdir, mkdtemp, rmdir } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { HandoffError } from "../../../common/errors.js";
import { listNames } from "../../../exporters/directory/disk.js";
import { familiesIn } from "../../../exporters/directory/families/families.js";
import type { Contents } from "../../../exporters/directory/families/family-data.js";
import type { Scan } from "../../../exporters/directory/scan/scan.js";
import { labelled } from "../../../exporters/format/digest.js";
import { diskPath, isWithin } from "../../../exporters/format/names.js";
import type { ObjectSource } from "../../../exporters/format/pack.js";
import { EMPTY_TREE, sameContent, type TreeRef } from "../../../exporters/format/tree.js";
import type { Abortable } from "../connection.js";
import type { Source } from "../files.js";
import { loadBaseCopy, saveBaseCopy } from "./base-copy.js";
import { deliver } from "./deliver.js";
import { Folder, HALF_WRITTEN, literalPattern, type Progress, type Synced } from "./folder.js";
import { folded, type PullPlan, planPull } from "./pull-plan.js";
import { type Base, type Peer, Remote } from "./remote.js";

export interface PullOptions extends Abortable {
  /** Discard local edits and deletions of the workspace's files. Unrelated local files still stay. */
  overwrite?: boolean;
  onProgress?: (progress: Progress) => void;
}

export interface PullResult {
  workspace: string;
  version: number | null;
  operation: string | null;
  treeDigest: string;
  /** Files and links. */
  written: number;
  bytesWritten: number;
  /** Files, folders and links. */
  removed: number;
  /** Local edits and deletions that were left as they are. */
  kept: string[];
  /** Names that this folder tells apart and a case-insensitive one would not. */
  collisions: string[][];
}

interface Target extends Pick<Synced, "base" | "pushBase"> {
  workspace: string;
  treeNode: string;
}

const PATHS_IN_A_MESSAGE = 10;

export async function pull(peer: Peer, path: string, source: Source, options: PullOptions): Promise<PullResult> {
  const folder = await Folder.open(path, peer.home);
  const remote = new Remote(peer, options.signal);
  const target = await targetOf(peer, remote, source);
  return remote.carefully((objects) => bring({ peer, remote, objects }, folder, target, options));
}

/** Starts from what the disk holds now, so it also finishes what an earlier attempt left. */
async function bring(
  { peer, remote, objects }: { peer: Peer; remote: Remote; objects: ObjectSource },
  folder: Folder,
  { workspace, treeNode, ...bases }: Target,
  options: PullOptions,
): Promise<PullResult> {
  const [described, target] = await Promise.all([peer.workspaces.get(workspace), remote.tree({ treeNode })]);
  const { id, settings } = described;
  const exists = await folder.exists();
  const { synced, pulling = [] } = exists ? await folder.recall(peer, id) : {};
  const copy = await loadBaseCopy(folder.baseCopyFile(id));
  if (copy) remote.alsoUse(copy.objects);
  const treeOf = async (base: Base | undefined): Promise<TreeRef> => {
    const copied = copy && copy.of === JSON.stringify(base) ? { treeNode: labelled(copy.root) } : undefined;
    const found = base && ((await remote.find(workspace, base)) ?? copied);
    return found ? remote.tree(found) : EMPTY_TREE;
  };
  const known = await Promise.all([synced?.base, ...pulling].map(treeOf));
  const scannedAt = Date.now();
  const scan = exists ? await folder.scan(await scopeOf(folder, remote, [target, ...known]), options) : undefined;
  const local = scan?.tree ?? EMPTY_TREE;
  const plan = await planPull(contentsOf(folder, remote, scan), {
    local,
    target,
    bases: known,
    absent: new Set(synced?.absent),
    unscanned: [...(scan?.skipped.map(({ path }) => path) ?? []), ...(folder.homeInside ? [folder.homeInside] : [])],
    overwrite: options.overwrite ?? false,
    keepDeletions: local.count > 0 && synced?.identity === (await folder.identity()),
    settings,
  });
  await refuseHarm(folder, plan);

  await mkdir(folder.root, { recursive: true });
  const others = pulling.filter((base) => JSON.stringify(base) !== JSON.stringify(bases.base));
  await folder.remember(id, { synced, pulling: [...others, bases.base] });
  const totals = totalsOf(plan);
  await deliver(folder, plan.changes, objects, {
    scannedAt: scan && !options.overwrite ? scannedAt : undefined,
    onBytes: (bytes) => options.onProgress?.({ phase: "download", bytes, totalBytes: totals.bytesWritten }),
  });
  await folder.remember(id, { synced: { ...bases, absent: [], unseen: [], identity: await folder.identity() } });
  await folder.saveCache();
  if (scan) remote.alsoUse(scan.nodes);
  if (copy?.of !== JSON.stringify(bases.base)) await saveBaseCopy(folder, remote, described, bases.base);
  return {
    workspace,
    version: "version" in bases.base ? bases.base.version : null,
    operation: "operation" in bases.base ? bases.base.operation : null,
    treeDigest: labelled(target.digest),
    ...totals,
    kept: plan.kept,
    collisions: plan.collisions,
  };
}

/** Reads from the disk what the folder has, and the rest from the service. */
function contentsOf({ root }: Folder, remote: Remote, scan: Scan | undefined): Contents {
  const reader = scan ? remote.reader.including(scan.nodes) : remote.reader;
  return {
    reader,
    async *read(file, path) {
      const isLocal = scan && sameContent(file, await reader.lookup(scan.tree, path));
      yield* isLocal ? createReadStream(diskPath(root, path)) : remote.read(file);
    },
  };
}

async function targetOf(peer: Peer, remote: Remote, source: Source): Promise<Target> {
  if ("workspace" in source) {
    const { workspace, version, treeNode, treeDigest } = await peer.workspaces.version(
      source.workspace,
      source.version,
    );
    return { workspace, treeNode, base: { version, treeDigest } };
  }
  const { id, workspace, state, baseVersion, handoff } = await peer.operations.get(source.operation);
  const { base, result } = await peer.operations.trees(id);
  if (!result) throw new HandoffError("no_result", `${id} is ${state} and has no stored result`);
  const target = { workspace, treeNode: result.treeNode, base: { operation: id } };
  if (handoff) return target;
  const from = base && baseVersion !== null ? { version: baseVersion, treeDigest: base.treeDigest } : undefined;
  return { ...target, pushBase: from && (await remote.find(workspace, from)) ? from : null };
}

/**
 * Leaves out whatever no tree names at the top, so a pull into a large folder does not read it all. A name that differs
 * only in case stays in, because on some file systems it is the file that the pull would replace. So does the log of a
 * database that a tree names.
 */
async function scopeOf({ root, homeInside }: Folder, remote: Remote, trees: TreeRef[]) {
  const tops = await Promise.all(trees.map((tree) => remote.reader.entries(tree)));
  const named = new Set(tops.flat().map(({ name }) => folded(name)));
  const present = listNames(root);
  for (const { main, members } of familiesIn([...tops.flat(), ...present.map((name) => ({ name, type: "file" }))])) {
    if (named.has(folded(main))) for (const member of members) named.add(folded(member));
  }
  const wanted = present.filter((name) => named.has(folded(name)));
  // What is included is scanned whole, so the way to Handoff's home is let in by a pattern.
  const aboveHome = wanted.find((name) => isWithin(homeInside ?? "", name));
  return {
    exclude: ["/*", `!/${HALF_WRITTEN}`, ...(aboveHome ? [`!${literalPattern(aboveHome)}`] : [])],
    include: wanted.filter((name) => name !== aboveHome),
  };
}

async function refuseHarm({ root, homeInside }: Folder, { changes, conflicts, collisions }: PullPlan): Promise<void> {
  const overHome = ({ path, after }: PullPlan["changes"][number][number]): boolean =>
    homeInside !== undefined && (path === homeInside || (isWithin(homeInside, path) && after?.type !== "folder"));
  if (changes.some((level) => level.some(overHome))) {
    throw new HandoffError("invalid_path", `the pull would replace Handoff's home at ${homeInside}; pull elsewhere`);
  }
  if (conflicts.length > 0) {
    throw new HandoffError(
      "local_changes",
      `nothing was changed, because the pull would destroy local work: ${someOf(conflicts)}. ` +
        "Push it or move it away first, or discard it with --overwrite. A database or a repository counts as a whole",
      { details: { paths: conflicts } },
    );
  }
  if (collisions.length > 0 && (await ignoresCase(root))) {
    throw new HandoffError(
      "case_collision",
      `nothing was changed, because this file system cannot tell ${someOf(collisions.map((group) => group.join(" from ")))}. ` +
        "Rename one of each, or pull to a case-sensitive volume",
      { details: { collisions } },
    );
  }
}

async function ignoresCase(folder: string): Promise<boolean> {
  if (!existsSync(folder)) return ignoresCase(dirname(folder));
  const probe = await mkdtemp(join(folder, ".handoff-case-"));
  const ignores = existsSync(join(folder, basename(probe).toUpperCase()));
  await rmdir(probe);
  return ignores;
}

function totalsOf({ changes }: PullPlan): Pick<PullResult, "written" | "bytesWritten" | "removed"> {
  const totals = { written: 0, bytesWritten: 0, removed: 0 };
  for (const { before, after } of changes.flat()) {
    if (!after) totals.removed += 1 + (before?.type === "folder" ? before.count : 0);
    else if (after.type !== "folder") totals.written += 1;
    if (after?.type === "file") totals.bytesWritten += after.size;
  }
  return totals;
}

function someOf(items: string[]): string {
  const more = items.length - PATHS_IN_A_MESSAGE;
  return items.slice(0, PATHS_IN_A_MESSAGE).join(", ") + (more > 0 ? ` and ${more} more` : "");
}
