import { sql } from "kysely";
import { HandoffError } from "../../common/errors.js";
import type { EnvironmentSummary } from "../api/access.js";
import type { DrainReport } from "../api/resources.js";
import type { Context } from "../app/context.js";
import { type Actor, isAdministrator, type Waiting } from "../app/service.js";
import { tenantTopic } from "../ledger/changes.js";
import { numericCursor } from "../ledger/paging.js";
import type { SandboxRow, WorkspaceRow } from "../ledger/tables.js";
import { isBeingRecovered } from "../operations/holds/holds.js";
import { askForRecovery } from "../operations/holds/resolve.js";
import { heldSandboxes, lockSandbox } from "../sandboxes/rows.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";
import { lockWorkspace, saveSettings } from "../workspaces/rows.js";

/** A report of progress reads no further into the feed than this many ends of sandboxes. */
const MAX_ENDINGS = 10_000;
/** After this many faults a release needs a person more than it needs time. */
const STALLED_ATTEMPTS = 4;

type Groups = Pick<DrainReport, "moved" | "busy" | "held" | "attached">;
type Effects = Pick<DrainReport, "workspaces" | "staleApprovals" | "pointed" | "stale">;

/** Undefined for an administrator, whose drain covers every tenant. */
function drainedTenant(actor: Actor): string | undefined {
  return isAdministrator(actor) ? undefined : actor.tenant;
}

function openSandboxes({ ledger }: Context, tenant: string | undefined) {
  const query = ledger.db.selectFrom("sandboxes").where("open", "=", 1);
  return tenant ? query.where("tenant", "=", tenant) : query;
}

/** One pass. All its progress is in the ledger, so it can be repeated or interrupted at any point. */
export async function drainEnvironment(
  context: Context,
  actor: Actor,
  environment: string,
  { to, dryRun }: { to?: string; dryRun: boolean },
  waiting: Waiting,
): Promise<DrainReport> {
  const { ledger } = context;
  const tenant = drainedTenant(actor);
  if (to === environment) throw new HandoffError("invalid_request", "an environment cannot be drained into itself");
  if (to) context.environments.resolve(to, tenant ?? context.config.environments[to]?.tenants?.[0] ?? actor.tenant);
  const query = openSandboxes(context, tenant).selectAll().where("environment", "=", environment);
  // An environment that has left the config can still be emptied.
  if (!(await query.limit(1).executeTakeFirst()) && !Object.hasOwn(context.config.environments, environment)) {
    context.environments.resolve(environment, actor.tenant);
  }

  // First, so that waiting work does not fill the environment again.
  const moving = to ? await redirect(context, tenant, environment, to, dryRun) : undefined;
  const redirected = await effectsOf(context, tenant, environment, moving);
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

/** The sandboxes that are still to go, those that have gone since the feed's cursor `since`, and what is now at `to`. */
export async function drainProgress(
  context: Context,
  actor: Actor,
  environment: string,
  { since, to }: { since: string; to?: string },
): Promise<DrainReport> {
  const tenant = drainedTenant(actor);
  // These are read first: one that goes in between is then in both lists, not in neither.
  const open = await openSandboxes(context, tenant)
    .select("id")
    .where("environment", "=", environment)
    .where((row) => row.or([row("retire", "=", 1), row("attached", "=", 1)]))
    .execute();
  let endings = context.ledger.db.selectFrom("events").select("data").where("seq", ">", numericCursor(since));
  if (tenant) endings = endings.where("tenant", "=", tenant);
  // The limit counts only this environment's. `like` may let a few others through, which the filter then drops.
  endings = endings.where(sql<boolean>`data like ${`%"environment":${JSON.stringify(environment)}%`}`);
  endings = endings.where("type", "in", ["sandbox.released", "sandbox.gone"]).orderBy("seq").limit(MAX_ENDINGS);
  const gone = (await endings.execute()).filter(({ data }) => data.environment === environment);
  const ids = [...open.map(({ id }) => id), ...gone.map(({ data }) => String(data.sandbox))];
  const effects = await effectsOf(
    context,
    tenant,
    environment,
    to ? await workspacesAt(context, tenant, to) : undefined,
  );
  return { environment, to: to ?? null, dryRun: false, ...effects, ...(await sort(context, ids, false)) };
}

export async function removedEnvironments(context: Context, actor: Actor): Promise<EnvironmentSummary[]> {
  const rows = await openSandboxes(context, drainedTenant(actor))
    .select(["environment", "definition"])
    .where("environment", "not in", context.ledger.dialect.among(Object.keys(context.config.environments)))
    .orderBy("environment")
    .execute();
  const adapters = new Map(rows.map(({ environment, definition }) => [environment, definition.adapter]));
  return [...adapters].map(([name, adapter]) => ({ name, adapter, default: false, removed: true }));
}

type Located = Pick<WorkspaceRow, "id" | "tenant" | "name">;

async function workspacesAt(
  { ledger, environments }: Context,
  tenant: string | undefined,
  environment: string,
): Promise<Located[]> {
  const all = ledger.db.selectFrom("workspaces").select(["id", "tenant", "name", "settings"]).orderBy("id");
  const rows = await (tenant ? all.where("tenant", "=", tenant) : all).execute();
  return rows.filter((workspace) => environments.nameFor(workspace) === environment);
}

async function redirect(
  context: Context,
  tenant: string | undefined,
  from: string,
  to: string,
  dryRun: boolean,
): Promise<Located[]> {
  const { ledger, environments, journal } = context;
  const moving = await workspacesAt(context, tenant, from);
  for (const workspace of moving) environments.resolve(to, workspace.tenant);
  for (const { id } of dryRun ? [] : moving) {
    await ledger.write("workspace.redirect", async (tx) => {
      const workspace = await lockWorkspace(tx, id);
      if (workspace) await saveSettings(tx, workspace, { ...workspace.settings, environment: to });
    });
    await journal.tryFlush(id);
  }
  return moving;
}

/** What follows from pointing workspaces elsewhere. Without `moving`, none was. */
async function effectsOf(
  { ledger }: Context,
  tenant: string | undefined,
  from: string,
  moving?: Located[],
): Promise<Effects> {
  if (!moving) return { workspaces: [], staleApprovals: [], pointed: [], stale: [] };
  const waiting = ledger.db
    .selectFrom("operations")
    .select(["id", "tenant", "binding"])
    .where("dueAt", "is not", null)
    .where("state", "in", ["queued", "awaiting_approval"])
    .where("approval", "is not", null)
    .orderBy("id");
  const stale: { id: string; tenant: string }[] = [];
  for (const bound of await (tenant ? waiting.where("tenant", "=", tenant) : waiting).execute()) {
    if (bound.binding?.environment?.name !== from) continue;
    // One at a time, since a request can hold megabytes.
    const row = await ledger.db
      .selectFrom("operations")
      .select("request")
      .where("id", "=", bound.id)
      .executeTakeFirst();
    if (row && !("environment" in row.request)) stale.push(bound);
  }
  return {
    workspaces: moving.map(({ name }) => name),
    staleApprovals: stale.map(({ id }) => id),
    pointed: moving.map(({ tenant, name }) => ({ tenant, workspace: name })),
    stale: stale.map(({ tenant, id }) => ({ tenant, operation: id })),
  };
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
    const { id, tenant, workspace, task, operationId, salvageId } = sandbox;
    groups[group].push({ sandbox: id, tenant, workspace, task, operation: operationId ?? salvageId, reason });
  }
  return groups;
}
