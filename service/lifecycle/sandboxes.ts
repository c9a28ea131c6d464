import { eachAhead } from "../../common/concurrency.js";
import { HandoffError } from "../../common/errors.js";
import { isoTime, within } from "../../common/time.js";
import type { SandboxPresence } from "../../sandbox-adapters/adapter.js";
import type { Sandbox } from "../api/resources.js";
import type { Context } from "../app/context.js";
import type { Service, Waiting } from "../app/service.js";
import { pageOf } from "../ledger/paging.js";
import { storeAhead } from "../ledger/records.js";
import type { SandboxRow } from "../ledger/tables.js";
import { expiryOf } from "../sandboxes/expiry.js";
import { findSandbox, heldSandboxes, lockSandbox } from "../sandboxes/rows.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";
import { listedTenant, withTenants } from "../tenants/scope.js";
import { lockWorkspace } from "../workspaces/rows.js";
import { attachSandbox, detachSandbox } from "./attach.js";
import { discardCopy } from "./carried.js";
import { assertNotHeld, discardSandbox, lossesOf } from "./discard.js";
import { drainEnvironment, drainProgress, removedEnvironments } from "./drain.js";

const INSPECTIONS_AT_ONCE = 16;
/** A list shows a provider that takes longer than this as unreachable, rather than hang. */
const INSPECTION_MS = 5000;
/** A replace stops waiting once the release has failed this often. */
const REPLACE_ATTEMPTS = 3;

export function sandboxesOf(context: Context): Service["sandboxes"] {
  const { ledger } = context;
  const viewOne = async (row: SandboxRow): Promise<Sandbox> => (await viewSandboxes(context, [row]))[0] as Sandbox;
  const releasable = async (tenant: string, id: string): Promise<SandboxRow> => {
    const found = await findSandbox(ledger.db, id, tenant);
    if (found.attached)
      throw new HandoffError("sandbox_attached", `sandbox ${id} belongs to its caller; detach it instead`);
    if (await context.journal.isFrozen()) throw storeAhead();
    return found;
  };
  const afterRelease = async (found: SandboxRow, waiting: Waiting): Promise<Sandbox> => {
    const { id, workspaceId } = found;
    const read = async (): Promise<[SandboxRow, boolean]> => {
      const stored = await ledger.db.selectFrom("sandboxes").selectAll().where("id", "=", id).executeTakeFirst();
      // A deleted workspace keeps no row for a sandbox that has closed.
      const row: SandboxRow = stored ?? { ...found, phase: "gone", open: 0, waiting: null };
      // The checkpoint of its processes' last writes may be held.
      return [row, !row.open || row.attempts >= REPLACE_ATTEMPTS || (await heldSandboxes(ledger.db, [id])).size > 0];
    };
    return viewOne((await ledger.changes.until([workspaceId], waiting, read, ([, settled]) => settled))[0]);
  };
  return {
    async list(actor, filter) {
      const tenant = listedTenant(actor, filter);
      let query = ledger.db.selectFrom("sandboxes").selectAll().orderBy("id");
      if (tenant !== undefined) query = query.where("tenant", "=", tenant);
      if (!filter.all) query = query.where("open", "=", 1);
      if (filter.workspace) query = query.where("workspace", "=", filter.workspace);
      if (filter.environment) query = query.where("environment", "=", filter.environment);
      const page = await pageOf(query.where("id", ">", filter.cursor ?? ""), filter, (row) => row.id);
      return { ...page, items: withTenants(filter, page.items, await viewSandboxes(context, page.items)) };
    },
    get: async ({ tenant }, id) => viewOne(await findSandbox(ledger.db, id, tenant)),
    attach: async (actor, request) => viewOne(await attachSandbox(context, actor, request)),
    detach: async (actor, id) => viewOne(await detachSandbox(context, actor, id)),
    drain: (actor, environment, request, waiting) => drainEnvironment(context, actor, environment, request, waiting),
    drainProgress: (actor, environment, query) => drainProgress(context, actor, environment, query),
    removedEnvironments: (actor) => removedEnvironments(context, actor),

    async replace({ tenant }, id, waiting, { discardCarried } = {}) {
      const found = await releasable(tenant, id);
      await ledger.write("sandbox.replace", async (tx) => {
        const discards = discardCarried && (await lockWorkspace(tx, found.workspaceId));
        const sandbox = await lockSandbox(tx, id);
        if (discards && sandbox) await discardCopy(tx, sandbox, sandbox);
        if (!sandbox?.open) return;
        await assertNotHeld(tx.db, sandbox);
        await sandboxTransitions.replaceIfOpen(tx, sandbox);
      });
      return afterRelease(found, waiting);
    },

    async discard(actor, id, waiting) {
      const found = await releasable(actor.tenant, id);
      await discardSandbox(context, actor, found);
      return afterRelease(found, waiting);
    },
  };
}

async function viewSandboxes(context: Context, rows: SandboxRow[]): Promise<Sandbox[]> {
  const presences = new Map<string, SandboxPresence>();
  const inspected = eachAhead(rows, INSPECTIONS_AT_ONCE, async ({ id, phase, definition, handle }) => {
    const adapter = phase === "live" && (await context.environments.adapter(definition).catch(() => undefined));
    if (adapter && handle) presences.set(id, await adapter.inspect(handle));
  });
  await within(INSPECTION_MS, inspected);
  const held = await heldSandboxes(
    context.ledger.db,
    rows.map(({ id }) => id),
  );
  const losses = await Promise.all(rows.map((row) => lossesOf(context.ledger.db, row)));
  return rows.map((row, index) => ({
    id: row.id,
    workspace: row.workspace,
    task: row.task,
    environment: row.environment,
    state: stateOf(row, presences.get(row.id)),
    attached: row.attached === 1,
    externalId: row.handle?.externalId ?? null,
    path: row.handle?.path ?? null,
    isolation: row.isolation,
    version: row.syncedVersion,
    operation: row.operationId,
    held: held.has(row.id),
    retiring: row.retire === 1 && row.open === 1,
    waiting: row.waiting && { code: row.waiting.code, message: row.waiting.message },
    ...(losses[index] && { discardLoses: losses[index] }),
    salvage: row.salvageId,
    createdAt: isoTime(row.createdAt),
    lastUsedAt: isoTime(row.lastUsedAt),
    ...expiryOf(row),
  }));
}

function stateOf({ phase }: SandboxRow, presence: SandboxPresence | undefined): Sandbox["state"] {
  if (phase === "live") return presence === "running" || presence === "stopped" ? presence : "unreachable";
  return phase === "destroying" ? "releasing" : phase;
}
