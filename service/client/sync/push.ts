import { lstat } from "node:fs/promises";
import { HandoffError, hasCode } from "../../../common/errors.js";
import { unversioned } from "../../../exporters/directory/ignore/carried.js";
import type { Scan } from "../../../exporters/directory/scan/scan.js";
import { labelled } from "../../../exporters/format/digest.js";
import { diskPath, joinPath, splitPath } from "../../../exporters/format/names.js";
import { EMPTY_TREE } from "../../../exporters/format/tree.js";
import { diffTrees } from "../../../exporters/format/tree-diff.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";
import type { Operation } from "../../api/operation.js";
import type { RequestOf } from "../../api/requests.js";
import type { Workspace } from "../../api/resources.js";
import { ApiError, ifFound } from "../errors.js";
import type { SubmitOptions } from "../operations.js";
import { saveBaseCopy } from "./base-copy.js";
import { Folder, HALF_WRITTEN, type Memory, type Progress, whenAbsent } from "./folder.js";
import { goneWithFamilies } from "./push-families.js";
import { type Base, type Peer, Remote } from "./remote.js";
import { type PushWarning, RepositoryWarnings } from "./repository-warnings.js";
import { looksSecret } from "./secrets.js";
import { findLacking, upload } from "./upload.js";

export interface PushOptions extends SubmitOptions {
  /** This folder's files win over the head's, instead of merging from the last sync. */
  overwrite?: boolean;
  /** Also remove what the folder lacks. */
  replace?: boolean;
  /** Leave out what the folder's `.gitignore` files match, unless git tracks it. */
  gitignore?: boolean;
  task?: string;
  requireApproval?: boolean;
  onProgress?: (progress: Progress) => void;
}

/** Paths are compared with the last sync, or with the head if there was none. */
export interface PushPreview {
  files: number;
  bytes: number;
  /** Before compression. */
  bytesToUpload: number;
  added: string[];
  modified: string[];
  /** With `replace`, and inside a repository or a database. A folder stands for all that it holds. */
  removed: string[];
  /** Deleted here and, without `replace`, left in the workspace. */
  leftBehind: string[];
  /** Added or modified files whose names suggest credentials. */
  likelySecrets: string[];
  /** Repositories that will not work in a sandbox, or that hold credentials. */
  warnings: PushWarning[];
  /** Sockets, pipes and devices. */
  skipped: { path: string; type: string }[];
}

export interface PushResult extends PushPreview {
  operation: Operation;
}

interface Setting {
  folder: Folder;
  remote: Remote;
  workspace: Workspace | undefined;
  memory: Memory;
  base: Base | undefined;
  /** The base, or else the head. */
  reference: { treeNode: string } | undefined;
}

const SCANS_BEFORE_GIVING_UP = 4;

export async function previewPush(peer: Peer, path: string, name: string, options: PushOptions): Promise<PushPreview> {
  return (await survey(await settingOf(peer, path, name, options), options)).preview;
}

export async function push(peer: Peer, path: string, name: string, options: PushOptions): Promise<PushResult> {
  const setting = await settingOf(peer, path, name, options);
  const { folder, base, memory } = setting;
  const { scan, preview, absent, unseen } = await uploadStill(setting, options);
  const submit = (from: Pick<RequestOf<"import">, "baseVersion" | "baseOperation">): Promise<Operation> =>
    peer.operations.submit(
      name,
      {
        kind: "import",
        tree: labelled(scan.tree.node),
        mode: options.replace ? "replace" : "overlay",
        overwrite: options.overwrite,
        task: options.task,
        requireApproval: options.requireApproval,
        ...from,
      },
      options,
    );
  let submitted: Operation;
  try {
    submitted = await submit(
      !base ? {} : "version" in base ? { baseVersion: base.version } : { baseOperation: base.operation },
    );
  } catch (error) {
    if (!(error instanceof ApiError && error.code === "idempotency_conflict")) throw error;
    // The first push with this key has itself moved the folder's base. The service compares all the rest.
    const { request } = await peer.operations.get(String(error.details.operation));
    if (request.kind !== "import") throw error;
    const earlier = await submit({ baseVersion: request.baseVersion, baseOperation: request.baseOperation });
    return { operation: await peer.operations.wait(earlier.id, { signal: options.signal }), ...preview };
  }
  const { id } = setting.workspace ?? (await peer.workspaces.get(name));
  const synced = { base: { operation: submitted.id }, absent, unseen, identity: await folder.identity() };
  const head = base ? undefined : (setting.workspace?.head ?? 0);
  // Before waiting, so that a push that is interrupted, held or approved later still counts once it completes.
  await folder.remember(id, { ...memory, pushing: { ...synced, head } });
  const [operation] = await Promise.all([
    peer.operations.wait(submitted.id, { signal: options.signal }),
    folder.saveCache(),
  ]);
  if (operation.state === "completed") {
    const headMoved = !base && operation.baseVersion !== head;
    const late = headMoved ? await lackedOfResult(setting, name, operation, scan) : undefined;
    await folder.remember(id, { synced: late ? { ...synced, absent: late, unseen: late } : synced });
    setting.remote.alsoUse(scan.nodes);
    if (setting.workspace) await saveBaseCopy(folder, setting.remote, setting.workspace, synced.base);
  }
  return { operation, ...preview };
}

async function settingOf(peer: Peer, path: string, name: string, options: PushOptions): Promise<Setting> {
  const folder = await Folder.open(path, peer.home);
  if (!(await folder.exists())) throw new HandoffError("invalid_path", `there is no folder ${folder.root}`);
  const remote = new Remote(peer, options.signal);
  const workspace = await ifFound(peer.workspaces.get(name));
  const memory = workspace ? await folder.recall(peer, workspace.id) : {};
  const { pushBase = memory.synced?.base } = memory.synced ?? {};
  const base = options.overwrite ? undefined : (pushBase ?? undefined);
  const reference = base ? await remote.find(name, base) : workspace && (await peer.workspaces.version(name));
  if (base && !reference) {
    const what = "version" in base ? `version ${base.version}` : `the result of ${base.operation}`;
    throw new HandoffError(
      "base_pruned",
      `this folder was last synced with ${what}, which ${name} no longer keeps, so its edits cannot be told from ` +
        "older files. Pull into a new folder and repeat them there, or push with --overwrite to make these files win",
    );
  }
  return { folder, remote, workspace, memory, base, reference };
}

/** Uploads the folder as one scan saw it, scanning again when a file changes under way. */
async function uploadStill(setting: Setting, options: PushOptions): ReturnType<typeof survey> {
  for (let scans = 1; ; scans++) {
    try {
      const surveyed = await survey(setting, options);
      await upload(setting.remote, setting.folder, surveyed.lacking, options.onProgress);
      return surveyed;
    } catch (error) {
      if (!hasCode(error, "tree_changing") || scans === SCANS_BEFORE_GIVING_UP) throw error;
    }
  }
}

async function survey(setting: Setting, options: PushOptions) {
  const { folder, remote, workspace, base, memory } = setting;
  const repositories = new RepositoryWarnings(folder.root);
  const scan = await folder.scan({ exclude: memory.pulling ? [HALF_WRITTEN] : [] }, options, {
    exclude: workspace && unversioned(workspace.settings),
    gitignore: options.gitignore,
    onFolder: repositories.onFolder,
    onDamagedIndex: repositories.onDamagedIndex,
  });
  // One reader, used in turn, decodes each folder once.
  const reader = remote.reader.including(scan.nodes);
  const { added, modified, absent: notHere } = await compare(remote, setting.reference, scan, reader);
  const lacking = await findLacking(remote, reader, scan);
  const gone = base || options.overwrite ? await insideFamilies(setting, reader, scan, notHere) : new Set<string>();
  const absent = notHere.filter((path) => !gone.has(path));
  const neverHeld = new Set(base ? memory.synced?.unseen : absent);
  const isUnseen = (path: string): boolean => ancestryOf(path).some((above) => neverHeld.has(above));
  // The base holds these, so the service would take them for edits.
  const aboveUnseen = new Set(options.replace ? [] : [...neverHeld].flatMap(ancestryOf));
  const clash = base && modified.find((path) => isUnseen(path) || aboveUnseen.has(path));
  if (clash) {
    throw new HandoffError(
      "target_exists",
      `the workspace has its own ${clash}, which this folder never held; pull first, or push with --overwrite`,
    );
  }
  const deleted = options.replace ? [] : absent.filter((path) => !isUnseen(path));
  const preview: PushPreview = {
    files: scan.tree.count,
    bytes: scan.tree.size,
    bytesToUpload: lacking.bytes,
    added,
    modified,
    removed: options.replace ? notHere : [...gone],
    leftBehind: await offDisk(folder, deleted),
    likelySecrets: [...added, ...modified].filter(looksSecret),
    warnings: await repositories.list(),
    skipped: scan.skipped,
  };
  const unseen = options.replace ? [] : absent.filter(isUnseen);
  return { scan, lacking, preview, absent: [...unseen, ...preview.leftBehind], unseen };
}

async function compare(
  remote: Remote,
  reference: { treeNode: string } | undefined,
  scan: Scan,
  reader = remote.reader.including(scan.nodes),
): Promise<Record<"added" | "modified" | "absent", string[]>> {
  const found = { added: [] as string[], modified: [] as string[], absent: [] as string[] };
  try {
    const from = reference ? await remote.tree(reference, reader) : EMPTY_TREE;
    for await (const changes of diffTrees(reader, from, scan.tree)) {
      for (const { path, before, after } of changes) {
        if (!after) found.absent.push(path);
        else if (!before && (after.type !== "folder" || after.count === 0)) found.added.push(path);
        else if (before && (before.type !== "folder" || after.type !== "folder")) found.modified.push(path);
      }
    }
  } catch (error) {
    // Damage to the old tree must not stop the push that may heal it.
    if (!hasCode(error, "content_missing", "content_corrupt")) throw error;
  }
  for (const paths of Object.values(found)) paths.sort();
  return found;
}

/** An import replaces a family whole, so what this folder's copy of one lacks goes even without `replace`. */
async function insideFamilies(
  { remote, reference }: Setting,
  reader: TreeReader,
  scan: Scan,
  paths: string[],
): Promise<Set<string>> {
  if (!reference || paths.length === 0) return new Set();
  return goneWithFamilies(reader, await remote.tree(reference, reader), scan.tree, paths);
}

/** For a push that landed on a newer head than the one it was compared with. */
async function lackedOfResult({ remote }: Setting, name: string, { id }: Operation, scan: Scan): Promise<string[]> {
  return (await compare(remote, await remote.find(name, { operation: id }), scan)).absent;
}

/** Drops paths that the scan merely excluded. */
async function offDisk({ root }: Folder, paths: string[]): Promise<string[]> {
  const gone: string[] = [];
  for (const path of paths) if (!(await lstat(diskPath(root, path)).catch(whenAbsent))) gone.push(path);
  return gone;
}

function ancestryOf(path: string): string[] {
  let above = "";
  return splitPath(path).map((name) => {
    above = joinPath(above, name);
    return above;
  });
}
