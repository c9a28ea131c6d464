import { HandoffError } from "../../common/errors.js";
import { batchesFor } from "../../exporters/directory/restore/plan.js";
import { EMPTY_TREE } from "../../exporters/format/tree.js";
import { type Change, diffTrees } from "../../exporters/format/tree-diff.js";
import type { Context } from "../app/context.js";
import type { Actor, Service } from "../app/service.js";
import type { Db } from "../ledger/database.js";
import { newId } from "../ledger/ids.js";
import type { SandboxRow, WorkspaceRow } from "../ledger/tables.js";
import { connect, viewOf } from "../sandboxes/connection.js";
import {
  announceSandbox,
  closeSandbox,
  findSandbox,
  lockSandbox,
  newSandbox,
  recordSandbox,
  sandboxOfTask,
} from "../sandboxes/rows.js";
import { Restorer } from "../sandboxes/sync/restore.js";
import { assertUploadFits } from "../tenants/quotas.js";
import { lockOrCreateWorkspace, lockWorkspace, workspaceNotFound } from "../workspaces/rows.js";

type AttachRequest = Parameters<Service["sandboxes"]["attach"]>[1];

export async function attachSandbox(context: Context, actor: Actor, request: AttachRequest): Promise<SandboxRow> {
  const { ledger, environments } = context;
  const { tenant } = actor;
  const named = ledger.db.selectFrom("workspaces").select("settings").where("tenant", "=", tenant);
  const existing = await named.where("name", "=", request.workspace).executeTakeFirst();
  const environment = environments.resolve(
    environments.nameFor(existing ?? { settings: {} }, request.environment),
    tenant,
  );
  const { attach: grants } = environment.definition;
  const configured = Object.hasOwn(grants, tenant) ? grants[tenant] : undefined;
  const grant = actor.local ? null : configured;
  if (grant === undefined) {
    const fix = `environments.${environment.name}.attach.${tenant}`;
    throw new HandoffError(
      "attach_forbidden",
      `the service's config has no ${fix}, so this tenant may not attach there`,
    );
  }
  await context.journal.assertCurrent();
  // Its checkpoints will never be refused, so this is the moment at which it is new work.
  await ledger.write("sandbox.quota", (tx) => assertUploadFits(tx, tenant, 1));

  const adapter = await environments.adapter(environment.definition);
  const id = newId("sb");
  const { externalId, root } = request;
  const handle = await adapter.attach(id, {
    owner: context.installation,
    externalId,
    root,
    create: request.mode === "restore",
    grant,
  });
  try {
    const workspace = await ledger.write("workspace.ensure", (tx) =>
      lockOrCreateWorkspace(tx, tenant, request.workspace, context.config.workspaceDefaults),
    );
    const sandbox: SandboxRow = {
      ...newSandbox(workspace, request.task, environment, context.now()),
      id,
      phase: "live",
      attached: 1,
      ready: 1,
      handle,
      isolation: adapter.isolation,
      // An adopted folder was never synced, so its first checkpoint can add to the head but remove nothing.
      syncedTree: request.mode === "restore" ? workspace.tree : EMPTY_TREE,
      syncedVersion: request.mode === "restore" ? workspace.head : 0,
    };
    await assertTaskIsFree(ledger.db, sandbox);
    if (request.mode === "restore") await fill(context, sandbox, workspace);
    await ledger.write("sandbox.attach", async (tx) => {
      if (!(await lockWorkspace(tx, workspace.id))) throw workspaceNotFound(workspace.name);
      await assertTaskIsFree(tx.db, sandbox);
      await tx.db.insertInto("sandboxes").values(sandbox).execute();
      recordSandbox(tx, sandbox);
      announceSandbox(tx, sandbox, "sandbox.attached");
    });
    await context.journal.tryFlush(workspace.id);
    return sandbox;
  } catch (error) {
    await adapter.detach(handle).catch(() => {});
    throw error;
  }
}

async function assertTaskIsFree(db: Db, sandbox: SandboxRow): Promise<void> {
  const other = await sandboxOfTask(db, sandbox).executeTakeFirst();
  if (!other) return;
  const fix = `${other.attached ? "detach" : "replace"} it, or use another task`;
  throw new HandoffError("task_has_sandbox", `task ${sandbox.task} already has the sandbox ${other.id}; ${fix}`);
}

/** Adds the head's files to the caller's folder. It removes nothing, and refuses before it would replace anything. */
async function fill(context: Context, sandbox: SandboxRow, workspace: WorkspaceRow): Promise<void> {
  const content = context.content(sandbox.tenant);
  const connection = await connect(context, sandbox, new AbortController().signal);
  const restorer = new Restorer(content, connection, sandbox);
  // With no exclusions, so that nothing on the disk is overwritten unseen.
  const scan = async () => (await viewOf(connection).scan({ exclude: [], include: [] })).tree;
  const additions: Change[][] = [];
  for await (const changes of diffTrees(restorer.reader(), await scan(), workspace.tree)) {
    const clash = changes.find(
      ({ before, after }) => before && after && (before.type !== "folder" || after.type !== "folder"),
    );
    if (clash) {
      const message = `${JSON.stringify(clash.path)} is already there and differs from the head; empty the folder or adopt it`;
      throw new HandoffError("target_exists", message, { details: { path: clash.path } });
    }
    additions.push(changes.filter(({ after }) => after));
  }
  const source = { packs: (digests: readonly string[]) => content.packs(digests, { verify: true }) };
  await restorer.apply(sandbox.id, batchesFor(additions, source, { keepTimes: true }));
  // The first checkpoint would take a file that never arrived for a deletion.
  for await (const changes of diffTrees(restorer.reader(), await scan(), workspace.tree)) {
    const wrong = changes.find(({ after }) => after);
    if (!wrong) continue;
    const message = `after the restore, ${JSON.stringify(wrong.path)} differs from the head; pause any writer and attach again`;
    throw new HandoffError("restore_failed", message, { details: { path: wrong.path } });
  }
}

export async function detachSandbox(context: Context, actor: Actor, id: string): Promise<SandboxRow> {
  const found = await findSandbox(context.ledger.db, id, actor.tenant);
  if (!found.attached) throw new HandoffError("not_allowed", `sandbox ${id} is Handoff's own; replace it instead`);
  const sandbox = await context.ledger.write("sandbox.detach", async (tx) => {
    await lockWorkspace(tx, found.workspaceId);
    const locked = (await lockSandbox(tx, id)) ?? { ...found, open: 0 as const };
    if (locked.operationId) {
      throw new HandoffError("sandbox_busy", `sandbox ${id} is in use by ${locked.operationId}; let that end first`);
    }
    if (locked.open) await closeSandbox(tx, locked, "detached");
    return locked;
  });
  await context.journal.tryFlush(sandbox.workspaceId);
  await removeRunner(context, sandbox);
  return sandbox;
}

/** Best effort: the caller may have deleted the sandbox already, and what is left behind is harmless. */
export async function removeRunner(
  { environments, log }: Context,
  { id, definition, handle }: SandboxRow,
): Promise<void> {
  try {
    if (handle) await (await environments.adapter(definition)).detach(handle);
  } catch (error) {
    log.warn({ sandbox: id, error }, "the runner could not be removed from a detached sandbox");
  }
}
