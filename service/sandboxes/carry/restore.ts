import { hasCode, messageOf } from "../../../common/errors.js";
import { isoTime } from "../../../common/time.js";
import type { Content } from "../../../exporters/content.js";
import { CarriedPaths } from "../../../exporters/directory/ignore/carried.js";
import { parentOf } from "../../../exporters/directory/parents.js";
import { labelled } from "../../../exporters/format/digest.js";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import { type Change, diffTrees } from "../../../exporters/format/tree-diff.js";
import { SandboxBusy, SandboxRefused } from "../../../sandbox-adapters/adapter.js";
import type { CarriedReceipt } from "../../api/carried.js";
import type { WorkspaceSettings } from "../../api/resources.js";
import type { CarriedRow, SandboxRow } from "../../ledger/tables.js";
import { digestOfCopy } from "../../workspaces/carried.js";
import type { Restorer } from "../sync/restore.js";
import { backdated } from "./backdate.js";
import { hasNativeCode, originOf } from "./portable.js";

const LISTED_PATHS = 5;

export interface Delivery {
  content: Content;
  restorer: Restorer;
  operationId: string;
  sandbox: SandboxRow;
  settings: WorkspaceSettings;
  /** The version that the sandbox is about to get. */
  base: TreeRef;
  /** Whether a fault that may pass is thrown, so that the next attempt can still deliver the copy. */
  patient: boolean;
}

/** Gives a new sandbox its task's copy. It is staged first, so a damaged one leaves no half-installed package. */
export async function restoreCopy(delivery: Delivery, copy: CarriedRow | undefined): Promise<CarriedReceipt> {
  const { restorer, operationId, patient } = delivery;
  // An earlier attempt may have staged part of another copy.
  await restorer.settleCarried(operationId, false);
  if (!copy) return { state: "none", digest: null, storedAt: null, reason: null };
  const named = { digest: labelled(digestOfCopy(copy)), storedAt: isoTime(copy.storedAt) };
  try {
    const leftOut = await stage(delivery, copy);
    await restorer.settleCarried(operationId, true);
    if (leftOut.length === 0) return { state: "restored", ...named, reason: null };
    const listed = leftOut.slice(0, LISTED_PATHS).join(", ") + (leftOut.length > LISTED_PATHS ? " and more" : "");
    const reason = `it was made in another environment (${copy.environment} as it was then), so this is left out: ${listed}`;
    return { state: "partial", ...named, reason };
  } catch (error) {
    const damaged = hasCode(error, "content_missing", "content_corrupt", "invalid_tree", "invalid_pack");
    const notItsFault =
      error instanceof SandboxBusy || error instanceof SandboxRefused || hasCode(error, "sandbox_gone");
    if (notItsFault || (patient && !damaged)) throw error;
    await restorer.settleCarried(operationId, false);
    return { state: "lost", ...named, reason: messageOf(error) };
  }
}

/** Returns what was left out because the copy is from another environment. */
async function stage(delivery: Delivery, copy: CarriedRow): Promise<string[]> {
  const { content, restorer, operationId, sandbox, settings, base } = delivery;
  const isForeign = copy.origin !== originOf(sandbox) && !settings.carryAcrossEnvironments;
  const leftOut: string[] = [];
  const workspace = await carriedIn(content, copy.tree, new CarriedPaths(settings.carry, "workspace"));
  const home = await carriedIn(content, copy.homeTree, new CarriedPaths(settings.carry, "home"));
  for (const [top, changes] of isForeign ? workspace.byTop : []) {
    const files = changes.flatMap(({ after }) => (after?.type === "file" ? after : []));
    // Part of an installation is worse than none, so all of it goes.
    if (!(await hasNativeCode(content, files))) continue;
    workspace.byTop.delete(top);
    leftOut.push(`${top} (native code)`);
  }
  await restorer.stageCarried(
    operationId,
    "workspace",
    await backdated(content.reader, changesOf(workspace), copy.beside, base),
  );
  if (isForeign) leftOut.push(...[...home.byTop.keys()].map((top) => `~/${top}`));
  else await restorer.stageCarried(operationId, "home", changesOf(home));
  return leftOut;
}

interface Selection {
  /** Each outermost carried path, with all that is in it. */
  byTop: Map<string, Change[]>;
  /** The folders that lead to those, or did under earlier settings. */
  passages: Map<string, Change>;
}

/** What the workspace carries now of a tree, which may have been stored under other patterns. */
async function carriedIn(content: Content, tree: TreeRef, paths: CarriedPaths): Promise<Selection> {
  const selection: Selection = { byTop: new Map(), passages: new Map() };
  const listOfFolder = new Map<string, Change[]>();
  for await (const changes of diffTrees(content.reader, EMPTY_TREE, tree)) {
    for (const change of changes) {
      const { path } = change;
      const isFolder = change.after?.type === "folder";
      if (paths.leavesOut(path, isFolder)) continue;
      const around = listOfFolder.get(parentOf(path));
      if (!around && !paths.matches(path, isFolder)) {
        if (isFolder) selection.passages.set(path, change);
        continue;
      }
      const list = around ?? [];
      if (!around) selection.byTop.set(path, list);
      list.push(change);
      if (isFolder) listOfFolder.set(path, list);
    }
  }
  return selection;
}

function changesOf({ byTop, passages }: Selection): Change[] {
  const needed = new Set<Change>();
  for (const top of byTop.keys()) {
    for (let folder = passages.get(parentOf(top)); folder; folder = passages.get(parentOf(folder.path))) {
      needed.add(folder);
    }
  }
  return [...needed, ...[...byTop.values()].flat()];
}
