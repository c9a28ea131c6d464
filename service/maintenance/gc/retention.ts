import type { Context } from "../../app/context.js";
import type { Db } from "../../ledger/database.js";
import type { Tx } from "../../ledger/ledger.js";
import type { Fact } from "../../ledger/records.js";
import type { MergeBaseRow, ProcessRow, WorkspaceRow } from "../../ledger/tables.js";
import { recordLink } from "../../workspaces/forks/links.js";
import { openMergesFrom, planBases } from "../../workspaces/forks/retention.js";
import { namedVersions } from "../../workspaces/kept-versions.js";
import { lockWorkspace } from "../../workspaces/rows.js";

const DAY_MS = 86_400_000;

export type Pruning = Extract<Fact, { type: "pruned" }>;

interface Plan {
  pruning: Pruning;
  /** Merge bases, each without the tree that it kept. */
  released: MergeBaseRow[];
}

/** Lets go of what each workspace's retention no longer keeps. A dry run only says what that is. */
export async function applyRetention({ ledger, now }: Context, dryRun: boolean): Promise<Pruning[]> {
  const workspaces = await ledger.db.selectFrom("workspaces").selectAll().execute();
  const prunings: Pruning[] = [];
  for (const seen of workspaces.filter(({ settings }) => settings.retention)) {
    await new Promise(setImmediate);
    let plan = await planPruning(ledger.db, seen, now());
    if (plan && !dryRun) {
      // Planned again under the lock, which every fork, tag, link, review and new operation takes to pin something.
      plan = await ledger.write("gc.prune", async (tx) => {
        const workspace = await lockWorkspace(tx, seen.id);
        const planned = workspace && (await planPruning(tx.db, workspace, tx.now));
        if (!planned) return undefined;
        await prune(tx, planned.pruning);
        tx.record(seen.id, planned.pruning);
        for (const link of planned.released) await recordLink(tx, link);
        return planned;
      });
    }
    if (plan) prunings.push(plan.pruning);
  }
  return prunings;
}

export async function prune({ db, dialect }: Tx, { workspaceId, versions, operations }: Pruning): Promise<void> {
  await db
    .deleteFrom("versions")
    .where("workspaceId", "=", workspaceId)
    .where((row) => row(row.cast<string>("version", "text"), "in", dialect.among(versions.map(String))))
    .execute();
  await db.updateTable("operations").set({ pruned: 1 }).where("id", "in", dialect.among(operations)).execute();
  await db.deleteFrom("logs").where("operationId", "in", dialect.among(operations)).execute();
}

async function planPruning(db: Db, workspace: WorkspaceRow, now: number): Promise<Plan | undefined> {
  const { id: workspaceId, head } = workspace;
  const { keepVersions, keepDays } = workspace.settings.retention ?? {};
  if (keepVersions === undefined && keepDays === undefined) return undefined;
  const versions = await db
    .selectFrom("versions")
    .select(["version", "createdAt"])
    .where("workspaceId", "=", workspaceId)
    .orderBy("version")
    .execute();
  const operations = await db
    .selectFrom("operations")
    .select(["id", "open", "state", "baseVersion", "handoff", "review", "endedAt"])
    .where("workspaceId", "=", workspaceId)
    .where("pruned", "=", 0)
    .execute();

  const recentSince = keepDays === undefined ? Infinity : now - keepDays * DAY_MS;
  const firstCounted = head - (keepVersions ?? 1) + 1;
  let firstKept = firstCounted;
  const pinned = new Set<number | null | undefined>(await namedVersions(db, workspaceId, now));
  for (const { open, state, baseVersion, handoff, review } of operations) {
    if (open || review?.verdict === "accept") pinned.add(handoff?.version);
    if (open) pinned.add(baseVersion);
    // Whoever resolves a hold has to see what happened since its base.
    if (state === "held") firstKept = Math.min(firstKept, baseVersion ?? head);
  }
  for (const { version } of await openMergesFrom(db, workspace)) pinned.add(version);
  let gone = versions
    .filter(({ version, createdAt }) => version < firstKept && createdAt < recentSince && !pinned.has(version))
    .map(({ version }) => version);
  const kept = new Set(versions.map(({ version }) => version));
  for (const version of gone) kept.delete(version);
  const { released, keepsFirstVersion } = await planBases(db, workspace, { kept: [...kept], gone });
  if (keepsFirstVersion) gone = gone.filter((version) => version !== 1);

  // An operation that made no version, such as salvage, is counted with the version that was the head when it ended.
  const countedSince = firstCounted < 1 ? 0 : (versions.find(({ version }) => version >= firstCounted)?.createdAt ?? 0);
  // The operation that started a process keeps its log, and so counts as long as the process does.
  const processes = await db.selectFrom("processes").selectAll().where("workspaceId", "=", workspaceId).execute();
  const isRecent = ({ open, unstored, endedAt, storedVersion }: ProcessRow): boolean =>
    Boolean(open || unstored) || (endedAt ?? now) >= recentSince || kept.has(storedVersion ?? -1);
  const starts = new Set(processes.filter(isRecent).map(({ operationId }) => operationId));
  const ended = operations.filter(({ id, open, handoff, review, endedAt }) => {
    if (starts.has(id)) return false;
    if (open || review?.verdict === "accept" || (endedAt ?? now) >= recentSince) return false;
    if (handoff?.version) return !kept.has(handoff.version);
    return keepVersions === undefined || (endedAt ?? now) < countedSince;
  });
  if (gone.length + ended.length + released.length === 0) return undefined;
  return { pruning: { type: "pruned", workspaceId, versions: gone, operations: ended.map(({ id }) => id) }, released };
}
