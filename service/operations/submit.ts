import canonicalize from "canonicalize";
import { sha256, unlabelled } from "../../exporters/format/digest.js";
import { HandoffError, hasCode } from "../../exporters/format/errors.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { OperationRequest } from "../api/requests.js";
import type { Context } from "../context.js";
import type { Tx } from "../ledger/ledger.js";
import { storeAhead } from "../ledger/records.js";
import type { OperationRow, WorkspaceRow } from "../ledger/tables.js";
import { attachedToTask } from "../sandboxes/acquire.js";
import { sandboxOfTask } from "../sandboxes/rows.js";
import type { Actor } from "../service.js";
import { findVersion, lockOrCreateWorkspace } from "../workspaces/rows.js";
import { environmentOf, needsOwnSandbox } from "./binding.js";
import { nextPosition } from "./line.js";
import { announceOperation, findOperation, newOperation } from "./rows.js";
import { assertSecretsAllowed } from "./secrets.js";

export async function submitOperation(
  context: Context,
  actor: Actor,
  workspaceName: string,
  request: OperationRequest,
  idempotencyKey: string | undefined,
): Promise<{ operation: OperationRow; created: boolean }> {
  const uploaded = request.kind === "import" ? await uploadedTree(context, actor.tenant, request.tree) : undefined;
  // An import is the same request when it brings the same content, whatever its files' times.
  const requestDigest = sha256(canonicalize({ ...request, ...(uploaded && { tree: uploaded.digest }) }) as string);

  return context.ledger.write("operation.submit", async (tx) => {
    const { frozen } = await tx.db.selectFrom("sequence").select("frozen").executeTakeFirstOrThrow();
    if (frozen) throw storeAhead();
    const workspace = await lockOrCreateWorkspace(tx, actor.tenant, workspaceName);
    const earlier = idempotencyKey === undefined ? undefined : await findByKey(tx, workspace, idempotencyKey);
    if (earlier?.requestDigest === requestDigest) return { operation: earlier, created: false };
    if (earlier) {
      const message = `this idempotency key was used for a different request, ${earlier.id}`;
      throw new HandoffError("idempotency_conflict", message, { details: { operation: earlier.id } });
    }

    const task = { workspaceId: workspace.id, task: request.task };
    environmentOf(context, workspace, request);
    if (request.kind === "exec") assertSecretsAllowed(context, actor.tenant, request.secrets);
    const sandbox = needsOwnSandbox(request) ? await sandboxOfTask(tx.db, task).executeTakeFirst() : undefined;
    if (sandbox?.attached) throw attachedToTask(sandbox);

    const position = await nextPosition(tx, task);
    const place = { tenant: actor.tenant, workspaceId: workspace.id, workspace: workspace.name };
    const operation = newOperation(place, request, actor.name, tx.now, {
      position,
      requestDigest,
      idempotencyKey: idempotencyKey ?? null,
      inputTree:
        request.kind === "revert" ? (await findVersion(tx.db, workspace, request.version)).tree : (uploaded ?? null),
      ...(await namedBase(tx, workspace, request)),
    });
    await enqueue(tx, operation, position === 0);
    return { operation, created: true };
  });
}

export async function enqueue(tx: Tx, operation: OperationRow, atFront: boolean): Promise<void> {
  if (atFront) {
    operation.dueAt = tx.now;
    tx.wake({ kind: "operation", id: operation.id });
  }
  await tx.db.insertInto("operations").values(operation).execute();
  announceOperation(tx, operation, "queued");
}

function findByKey(tx: Tx, workspace: WorkspaceRow, key: string): Promise<OperationRow | undefined> {
  const query = tx.db.selectFrom("operations").selectAll().where("workspaceId", "=", workspace.id);
  return query.where("idempotencyKey", "=", key).executeTakeFirst();
}

async function uploadedTree(context: Context, tenant: string, node: string): Promise<TreeRef> {
  try {
    return (await context.content(tenant).reader.node(unlabelled(node))).ref;
  } catch (error) {
    if (!hasCode(error, "content_missing")) throw error;
    throw new HandoffError("unknown_tree", `the tree ${node} has not been uploaded`, { cause: error });
  }
}

/** A base that the request names is pinned now, so that retention cannot remove it while the operation waits. */
async function namedBase(tx: Tx, workspace: WorkspaceRow, request: OperationRequest): Promise<Partial<OperationRow>> {
  if ("baseVersion" in request && request.baseVersion !== undefined) {
    return {
      baseVersion: request.baseVersion,
      baseTree: (await findVersion(tx.db, workspace, request.baseVersion)).tree,
    };
  }
  if (request.kind !== "import" || request.baseOperation === undefined) return {};
  const base = await findOperation(tx.db, workspace.tenant, request.baseOperation);
  if (base.workspaceId !== workspace.id || !base.handoff) {
    throw new HandoffError(
      "invalid_request",
      `baseOperation ${base.id} made no version of workspace ${workspace.name}`,
    );
  }
  if (base.pruned) throw new HandoffError("version_not_found", `retention removed what ${base.id} left`);
  return { baseVersion: base.handoff.version, baseTree: base.resultTree };
}
