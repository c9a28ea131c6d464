import { sql } from "kysely";
import { auditTree } from "../../../exporters/audit.js";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import type { Context } from "../../app/context.js";
import type { Tx } from "../../ledger/ledger.js";
import type { OperationRow, SandboxRow } from "../../ledger/tables.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { addPendingWork } from "../pending-work.js";
import { applyWorkspace, type Complaints } from "./facts.js";
import { rebuildTransitions } from "./transitions.js";

// Records say what happened. Leases, turns and who uses which sandbox follow from that, and are worked out here.

/**
 * A sandbox's last record can name a tree that has been collected since. Exporting relies on that tree being stored,
 * so such a sandbox is taken to hold nothing that is, and all on its disk counts as drift.
 */
export async function distrustSandboxes(context: Context): Promise<void> {
  const { ledger } = context;
  const verdicts = new Map<string, boolean>();
  const isLost = async ({ tenant }: SandboxRow, tree: TreeRef | null): Promise<boolean> => {
    if (!tree) return false;
    const lost = verdicts.get(tenant + tree.node) ?? (await auditTree(context.content(tenant), tree, "packs")).size > 0;
    verdicts.set(tenant + tree.node, lost);
    return lost;
  };
  for (const sandbox of await ledger.db.selectFrom("sandboxes").selectAll().where("open", "=", 1).execute()) {
    const { storedTree, syncedTree, used, phase } = sandbox;
    const unknown = !storedTree && used === 1 && phase !== "destroying";
    const lost = { stored: unknown || (await isLost(sandbox, storedTree)), synced: await isLost(sandbox, syncedTree) };
    if (!lost.stored && !lost.synced) continue;
    await ledger.write("rebuild.sandbox", (tx) => sandboxTransitions.forgetLostTreesIfOpen(tx, sandbox, lost));
  }
}

export async function settleWorkspaces(tx: Tx, complaints: Complaints): Promise<void> {
  const { db } = tx;
  const unnamed = await db
    .selectFrom("operations")
    .select(["workspaceId", "tenant", "workspace"])
    .distinct()
    .where("workspaceId", "not in", db.selectFrom("workspaces").select("id"))
    .execute();
  for (const { workspaceId, tenant, workspace: name } of unnamed) {
    const blank = { head: 0, tree: EMPTY_TREE, settings: {}, forkedFrom: null, createdAt: tx.now };
    await applyWorkspace(tx, { id: workspaceId, tenant, name, ...blank }, complaints);
    await addPendingWork(db, "rejournal", workspaceId);
    const text = `the settings of workspace ${name} of tenant ${tenant} are lost, its approval policy too; set them again`;
    complaints.set(workspaceId, { workspaceId, text });
  }
  const newest = sql`from versions v where v."workspaceId" = workspaces.id order by v.version desc limit 1`;
  await sql`update workspaces set head = (select v.version ${newest}), tree = (select v.tree ${newest})
    where head < (select v.version ${newest})`.execute(db);
  for (const table of ["operations", "sandboxes", "processes"]) {
    const name = sql`(select name from workspaces w where w.id = "workspaceId")`;
    await sql`update ${sql.table(table)} set workspace = ${name} where workspace != ${name}`.execute(db);
  }
  // The second test matters only where a record is lost: a hold that no operation has could never be resolved.
  await sql`update holds set open = case
    when not exists (select 1 from resolutions r where r."holdDigest" = holds.digest)
      and exists (select 1 from operations o where o.id = holds."operationId" and o."holdDigest" = holds.digest)
    then 1 else 0 end`.execute(db);
}

/** An operation that has started keeps its ticket, so a worker can only attach to it. */
export async function resumeWork(tx: Tx): Promise<void> {
  const { db, now } = tx;
  const holds = await db.selectFrom("holds").select(["digest", "kind"]).where("open", "=", 1).execute();
  const kinds = new Map<string | null, string>(holds.map(({ digest, kind }) => [digest, kind]));
  const isUnderWay = ({ start, state, outcome }: OperationRow): boolean =>
    Boolean(start || outcome) || state === "held";
  const open = await db
    .selectFrom("operations")
    .selectAll()
    .where("open", "=", 1)
    .orderBy("position")
    .orderBy("id")
    .execute();
  const users = new Map<string | null, string>();
  const nextPositions = new Map<string, number>();
  for (const operation of [...open.filter(isUnderWay), ...open.filter((row) => !isUnderWay(row))]) {
    const { id, workspaceId, task, state, holdDigest, recovery } = operation;
    const position = nextPositions.get(`${workspaceId} ${task}`) ?? 0;
    nextPositions.set(`${workspaceId} ${task}`, position + 1);
    if (isUnderWay(operation) && !operation.outcome) users.set(operation.sandboxId, id);
    const due =
      state === "held"
        ? recovery !== null || kinds.get(holdDigest) === "export_failed"
        : position === 0 || isUnderWay(operation) || state === "awaiting_approval";
    const resume = state === "preparing" ? rebuildTransitions.requeueIfPreparing : rebuildTransitions.resumeIfOpen;
    await resume(tx, operation, { position, dueAt: due ? now : null });
    if (due) tx.wake({ kind: "operation", id });
  }

  for (const sandbox of await db.selectFrom("sandboxes").selectAll().where("open", "=", 1).execute()) {
    await sandboxTransitions.resumeIfOpen(tx, sandbox, { operationId: users.get(sandbox.id) ?? null });
  }
}
