import { HandoffError } from "../../../common/errors.js";
import { auditTree } from "../../../exporters/audit.js";
import type { Content } from "../../../exporters/content.js";
import type { Area } from "../../../exporters/directory/ignore/carried.js";
import { exportTree, type Verified } from "../../../exporters/export.js";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import type { Context } from "../../app/context.js";
import { stampPacks } from "../../ledger/catalog.js";
import type { Db } from "../../ledger/database.js";
import { newId } from "../../ledger/ids.js";
import type { CarriedRow, SandboxRow } from "../../ledger/tables.js";
import type { TaskOf } from "../../ledger/task-order.js";
import { digestOfCopy, findCopy, recordCopy } from "../../workspaces/carried.js";
import { lockWorkspace, settingsOf, workspaceOf } from "../../workspaces/rows.js";
import { type ScopeSettings, scopeOf } from "../../workspaces/scope.js";
import { connect, type SandboxConnection, viewOf } from "../connection.js";
import { announceSandbox, lockSandbox } from "../rows.js";
import { originOf } from "./portable.js";

/** Only a task's latest sandbox speaks for it, and one that has run nothing may not have been given the last copy. */
async function makesCopies(db: Db, sandbox: SandboxRow): Promise<boolean> {
  const { open, used, attached, discard, carryDiscarded } = sandbox;
  if (!open || !used || attached || discard || carryDiscarded) return false;
  // One whose release had to wait is no longer current, but may have no successor yet.
  return sandbox.current === 1 || (await latestSandbox(db, sandbox))?.id === sandbox.id;
}

/** Of those that Handoff made for the task, whether or not it still exists. */
export function latestSandbox(db: Db, { workspaceId, task }: TaskOf): Promise<{ id: string } | undefined> {
  const made = db
    .selectFrom("sandboxes")
    .select("id")
    .where((row) => row.and({ workspaceId, task, attached: 0 }));
  return made.orderBy("current", "desc").orderBy("createdAt", "desc").limit(1).executeTakeFirst();
}

/** What is carried in each area, apart from what the sandbox's stored tree has there. */
export async function scanCarried(
  { reader }: Content,
  connection: SandboxConnection,
  { storedTree }: SandboxRow,
  settings: ScopeSettings,
): Promise<Record<Area, TreeRef>> {
  const { include: stored } = await scopeOf(reader, settings, [storedTree]);
  return (await connection.call("scanCarried", { carry: settings.carry, stored })).reply;
}

/**
 * Stores and verifies what a sandbox carries, as its task's copy. It takes no lease, so no turn waits for it.
 * With `last`, the sandbox is about to go, so it also puts back what the store has lost of the previous copy.
 */
export async function storeCopy(
  context: Context,
  sandbox: SandboxRow,
  { signal, last = false }: { signal: AbortSignal; last?: boolean },
): Promise<void> {
  const { ledger, journal } = context;
  const settings = settingsOf(await workspaceOf(ledger.db, sandbox));
  if (settings.carry.length === 0 || !(await makesCopies(ledger.db, sandbox))) return;
  const content = context.content(sandbox.tenant);
  // Read before the scan, so that a copy can replace only an older one.
  const previous = await findCopy(ledger.db, sandbox);
  const connection = await connect(context, sandbox, signal);
  const scanned = await scanCarried(content, connection, sandbox, settings);

  const found = { tree: scanned.workspace, homeTree: scanned.home, origin: originOf(sandbox) };
  const sound = previous && (!last || (await isStored(content, previous))) ? previous : undefined;
  const isEmpty = found.tree.count + found.homeTree.count === 0;
  if (isEmpty ? !previous : sound?.origin === found.origin && digestOfCopy(sound) === digestOfCopy(found)) return;
  const exportArea = (area: Area, base: TreeRef = EMPTY_TREE): Promise<Verified> =>
    exportTree(content, {
      base,
      tree: scanned[area],
      signal,
      source: viewOf(connection).source({ search: false, area }),
    });
  const verified = [await exportArea("workspace", sound?.tree), await exportArea("home", sound?.homeTree)];

  await journal.assertCurrent();
  await ledger.write("carried.store", async (tx) => {
    const workspace = await lockWorkspace(tx, sandbox.workspaceId);
    const locked = await lockSandbox(tx, sandbox.id);
    if (!workspace || !locked || !(await makesCopies(tx.db, locked)) || settingsOf(workspace).carry.length === 0)
      return;
    // The export sent only what the previous copy lacks, and nothing else keeps that copy's bytes.
    if ((await findCopy(tx.db, sandbox))?.id !== previous?.id) {
      throw new HandoffError("tree_changing", `the carried copy of task ${sandbox.task} changed while it was stored`);
    }
    await stampPacks(tx, new Set(verified.flatMap(({ packs }) => [...packs])));
    const { tenant, workspaceId, task, environment } = sandbox;
    const beside = sandbox.storedTree ?? EMPTY_TREE;
    const copy = { id: newId("cp"), tenant, workspaceId, task, environment, ...found, beside, storedAt: tx.now };
    await recordCopy(tx, sandbox, isEmpty ? null : copy);
    announceSandbox(tx, locked, "sandbox.carried");
  });
  await journal.tryFlush(sandbox.workspaceId);
}

/** Goes by which packs exist, and by what is known to be damaged. */
export async function isStored(content: Content, { tree, homeTree }: CarriedRow): Promise<boolean> {
  for (const part of [tree, homeTree]) if ((await auditTree(content, part, "packs")).size > 0) return false;
  return true;
}
