import canonicalize from "canonicalize";
import { HandoffError } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import type { OperationRequest } from "../api/requests.js";
import type { Context } from "../app/context.js";
import type { Actor } from "../app/service.js";
import type { Tx } from "../ledger/ledger.js";
import { storeAhead } from "../ledger/records.js";
import type { OperationRow, WorkspaceRow } from "../ledger/tables.js";
import { nextPosition } from "../ledger/task-order.js";
import { oneOperation } from "../ledger/usage.js";
import { assertSandboxFits, attachedToTask } from "../sandboxes/acquire.js";
import { sandboxOfTask } from "../sandboxes/rows.js";
import { assertOperationFits, passesEveryQuota, quotasOf } from "../tenants/quotas.js";
import { lockOrCreateWorkspace } from "../workspaces/rows.js";
import { announceState } from "./announce.js";
import { environmentOf } from "./guards/binding.js";
import { assertSecretsAllowed } from "./guards/secrets.js";
import { storedExec } from "./kinds/exec.js";
import { kindOf } from "./kinds/index.js";
import { newOperation } from "./rows.js";

export async function submitOperation(
  context: Context,
  actor: Actor,
  workspaceName: string,
  given: OperationRequest,
  idempotencyKey: string | undefined,
): Promise<{ operation: OperationRow; created: boolean }> {
  const request = given.kind === "exec" ? storedExec(given) : given;
  const kind = kindOf({ request });
  const uploaded = kind.runs === "tree" ? await kind.upload?.(context.content(actor.tenant).reader) : undefined;
  // An upload is the same request when it brings the same content, whatever its files' times.
  const requestDigest = sha256(
    canonicalize({ ...request, mustSalvage: undefined, ...(uploaded && { tree: uploaded.digest }) }) as string,
  );
  // A fault here waits for the key to be looked up, so that a repeat gets its operation even once the source has gone.
  const locating = kind.runs === "tree" ? kind.locate?.(context.ledger.db, context.content(actor.tenant)) : undefined;
  await locating?.catch(() => {});

  return context.ledger.write("operation.submit", async (tx) => {
    const { frozen } = await tx.db.selectFrom("sequence").select("frozen").executeTakeFirstOrThrow();
    if (frozen) throw storeAhead();
    const workspace = await lockOrCreateWorkspace(tx, actor.tenant, workspaceName, context.config.workspaceDefaults);
    const earlier = idempotencyKey === undefined ? undefined : await findByKey(tx, workspace, idempotencyKey);
    if (earlier?.requestDigest === requestDigest) return { operation: earlier, created: false };
    if (earlier) {
      const message = `this idempotency key was used for a different request, ${earlier.id}`;
      throw new HandoffError("idempotency_conflict", message, { details: { operation: earlier.id } });
    }

    const task = { workspaceId: workspace.id, task: request.task };
    environmentOf(context, workspace, request);
    if (kind.runs === "action") {
      assertSecretsAllowed(context, actor.tenant, kind.secrets ?? []);
      const sandbox = await sandboxOfTask(tx.db, task).executeTakeFirst();
      if (sandbox?.attached) throw attachedToTask(sandbox);
    }

    if (!passesEveryQuota(request)) {
      const quotas = await quotasOf(tx.db, actor.tenant);
      await assertOperationFits(tx, actor.tenant, quotas);
      if (kind.runs === "action") await assertSandboxFits(tx, actor.tenant, task, quotas);
    }
    tx.usage.push(oneOperation(actor.tenant, tx.now));

    const position = await nextPosition(tx, task);
    const place = { tenant: actor.tenant, workspaceId: workspace.id, workspace: workspace.name };
    const operation = newOperation(place, request, actor.name, tx.now, {
      position,
      requestDigest,
      idempotencyKey: idempotencyKey ?? null,
      inputTree: uploaded ?? null,
      ...(await locating),
      ...(kind.runs === "tree" && (await kind.pin(tx.db, workspace))),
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
  announceState(tx, operation);
}

function findByKey(tx: Tx, workspace: WorkspaceRow, key: string): Promise<OperationRow | undefined> {
  const query = tx.db.selectFrom("operations").selectAll().where("workspaceId", "=", workspace.id);
  return query.where("idempotencyKey", "=", key).executeTakeFirst();
}
