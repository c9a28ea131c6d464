import { HandoffError } from "../../common/errors.js";
import type { DrainReport } from "../api/resources.js";
import type { Context } from "../app/context.js";
import { type Actor, isAdministrator, type Waiting } from "../app/service.js";
import { tenantTopic } from "../ledger/changes.js";
import type { SandboxRow } from "../ledger/tables.js";
import { isBeingRecovered } from "../operations/holds/holds.js";
import { askForRecovery } from "../operations/holds/resolve.js";
import { heldSandboxes, lockSandbox } from "../sandboxes/rows.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";
import { lockWorkspace, saveSettings } from "../workspaces/rows.js";

/** After this many faults a release needs a person more than it needs time. */
const STALLED_ATTEMPTS = 4;

type Groups = Pick<DrainReport, "moved" | "busy" | "held" | "attached">;

/** One pass. All its progress is in the ledger, so it can be repeated or interrupted at any point. */
export async function drainEnvironment(
  context: Context,
  actor: Actor,
  environment: string,
  { to, dryRun }: { to?: string; dryRun: boolean },
  waiting: Waiting,
): Promise<DrainReport> {
  const { ledger } = context;
  const tenant = isAdministrator(actor) ? undefined : actor.tenant;
  if (to === environment) throw new HandoffError("invalid_request", "an environment cannot be drained into itself");
  if (to) context.environments.resolve(to, tenant ?? context.config.environments[to]?.tenants?.[0] ?? actor.tenant);
  let query = ledger.db
    .selectFrom("sandboxes")
    .selectAll()
    .where("open", "=", 1)
    .where("environment", "=", environment);
  if (tenant) query = query.where("tenant", "=", tenant);
  // An environment that has left the config can still be emptied.
  if (!(await query.limit(1).executeTakeFirst()) && !Object.hasOwn(context.config.environments, environment)) {
    context.environments.resolve(environment, actor.tenant);
  }

  // First, so that waiting work does not fill the environment again.
  const redirected = to
    ? await redirect(context, tenant, environment, to, dryRun)
    : { workspaces: [], staleApprovals: [] };
  const sandboxes = await query.orderBy("id").execute();
  const ids = sandboxes.map(({ id }) => id);
  const report = { environment, to: to ?? null, dryRun, ...redirected };
  if (dryRun) return { ...report, ...(await sort(context, ids, true)) };

  await context.journal.assertCurrent();
  const held = await heldSandboxes(ledger.db, ids);
  for (const { id, attached, retire, operationId } of sandboxes) {
    if (attached) continue;
    if (!retire) {
      await ledger.write("sandbox.drain", async (tx) => {
        const sandbox = await lockSandbox(tx, id);
        if (sandbox?.open) await sandboxTransitions.retireIfOpen(tx, sandbox);
      });
    }
    if (operationId && held.has(id)) await askForRecovery(context, actor.name, operationId);
  }
  const topics = [...new Set(sandboxes.map((sandbox) => tenantTopic(sandbox.tenant)))];
  const read = (): Promise<Groups> => sort(context, ids, false);
  return { ...report, ...(await ledger.changes.until(topics, waiting, read, ({ busy }) => busy.length === 0)) };
}

async function redirect(
  { ledger, environments, journal }: Context,
  tenant: string | undefined,
  from: string,
  to: string,
  dryRun: boolean,
): Promise<Pick<DrainReport, "workspaces" | "staleApprovals">> {
  const all = ledger.db.selectFrom("workspaces").select(["id", "tenant", "name", "settings"]).orderBy("id");
  const rows = await (tenant ? all.where("tenant", "=", tenant) : all).execute();
  const moving = rows.filter((workspace) => environments.nameFor(workspace) === from);
  for (const workspace of moving) environments.resolve(to, workspace.tenant);
  for (const { id } of dryRun ? [] : moving) {
    await ledger.write("workspace.redirect", async (tx) => {
      const workspace = await lockWorkspace(tx, id);
      if (workspace) await saveSettings(tx, workspace, { ...workspace.settings, environment: to });
    });
    await journal.tryFlush(id);
  }
  const bound = await ledger.db
    .selectFrom("operations")
    .select(["id", "tenant", "binding", "request"])
    .where("dueAt", "is not", null)
    .where("state", "in", ["queued", "awaiting_approval"])
    .where("approval", "is not", null)
    .execute();
  const stale = bound.filter(
    (operation) =>
      (!tenant || operation.tenant === tenant) &&
      operation.binding?.environment?.name === from &&
      !("environment" in operation.request),
  );
  return { workspaces: moving.map(({ name }) => name), staleApprovals: stale.map(({ id }) => id).sort() };
}

async function sort(context: Context, ids: string[], dryRun: boolean): Promise<Groups> {
  const { db, dialect } = context.ledger;
  const groups: Groups = { moved: [], busy: [], held: [], attached: [] };
  // Holds are read first: one that is resolved in between then shows as busy, not as still held.
  const held = await heldSandboxes(db, ids);
  const sandboxes = await db
    .selectFrom("sandboxes")
    .selectAll()
    .where("id", "in", dialect.among(ids))
    .orderBy("id")
    .execute();
  const placeOf = async (sandbox: SandboxRow): Promise<[keyof Groups, string | null]> => {
    if (!sandbox.open) return ["moved", sandbox.phase === "gone" ? "the provider had already lost it" : null];
    if (sandbox.attached) return ["attached", null];
    if (held.has(sandbox.id)) {
      const holder = db.selectFrom("operations").select(["state", "dueAt", "leaseToken", "recovery"]);
      const operation = await holder.where("id", "=", sandbox.operationId ?? "").executeTakeFirst();
      if (!dryRun && operation && (operation.state !== "held" || isBeingRecovered(operation, context.now()))) {
        return ["busy", "it is being recovered"];
      }
      return ["held", "its hold needs an operator"];
    }
    if (sandbox.operationId) return ["busy", "an operation is using it"];
    if (sandbox.attempts >= STALLED_ATTEMPTS) return ["held", sandbox.waiting?.message ?? null];
    return dryRun ? ["moved", null] : ["busy", sandbox.waiting?.message ?? "it is being released"];
  };
  for (const sandbox of sandboxes) {
    const [group, reason] = await placeOf(sandbox);
    const { id, workspace, task, operationId, salvageId } = sandbox;
    groups[group].push({ sandbox: id, workspace, task, operation: operationId ?? salvageId, reason });
  }
  return groups;
}
