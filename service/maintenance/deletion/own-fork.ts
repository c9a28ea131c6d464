import { HandoffError } from "../../../common/errors.js";
import { type Actor, SERVICE_IDENTITY } from "../../app/service.js";
import type { Db } from "../../ledger/database.js";
import type { Tx } from "../../ledger/ledger.js";
import type { WorkspaceRow } from "../../ledger/tables.js";
import { openMergesFrom } from "../../workspaces/forks/retention.js";

/** The one edge of P7 that needs no operator: an agent may delete a fork that it made and that is all its own. */
export async function assertOwnFork({ db }: Tx, actor: Actor, workspace: WorkspaceRow): Promise<void> {
  const { id, name } = workspace;
  if ((await makerOf(db, workspace)) !== actor.name) {
    throw new HandoffError("forbidden", `this needs the role operator: ${name} is not a fork that ${actor.name} made`);
  }
  const operations = await db
    .selectFrom("operations")
    .select(["id", "open", "submittedBy", "approval", "review"])
    .where("workspaceId", "=", id)
    .execute();
  const resolutions = await db.selectFrom("resolutions").select("by").where("workspaceId", "=", id).execute();
  const tags = await db.selectFrom("tags").select("by").where("workspaceId", "=", id).execute();
  const other = [
    ...operations.flatMap(({ submittedBy, approval, review }) => [submittedBy, approval?.by, review?.by]),
    ...[...resolutions, ...tags].map(({ by }) => by),
  ].find((by) => by && by !== actor.name && by !== SERVICE_IDENTITY);
  if (other) {
    throw new HandoffError("forbidden", `this needs the role operator: ${name} has work or a decision of ${other}`);
  }
  const open = operations.find(({ open }) => open) ?? (await openMergesFrom(db, workspace))[0];
  if (open) throw new HandoffError("not_allowed", `${open.id} still needs ${name}; delete it once that has ended`);
}

async function makerOf(db: Db, { id, forkedFrom }: WorkspaceRow): Promise<string | undefined> {
  if (!forkedFrom || forkedFrom.by !== undefined) return forkedFrom?.by;
  const first = db.selectFrom("versions").select("by").where("workspaceId", "=", id).where("version", "=", 1);
  return (await first.where("kind", "=", "fork").executeTakeFirst())?.by;
}
