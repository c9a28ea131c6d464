import { HandoffError } from "../../../common/errors.js";
import type { FamilyFinder } from "../../../exporters/directory/families/family-finder.js";
import { isWithin } from "../../../exporters/format/names.js";
import { operationRequest, treePath } from "../../api/requests.js";
import type { Context } from "../../app/context.js";
import type { Actor } from "../../app/service.js";
import type { Db } from "../../ledger/database.js";
import type { OperationRow, WorkspaceRow } from "../../ledger/tables.js";
import { settingsOf, workspaceOf } from "../../workspaces/rows.js";
import { approvalPolicyOf } from "../guards/binding.js";
import { kindOf } from "../kinds/index.js";
import { isSubmitter } from "../rows.js";
import type { Choices } from "./choices.js";

function forbidden(why: string): HandoffError {
  return new HandoffError("forbidden", `this needs the role operator: ${why}`);
}

/** An operator may end any hold. An agent may end a conflict of its own, where the workspace says so. */
export async function assertMayResolve(context: Context, actor: Actor, operation: OperationRow): Promise<void> {
  if (actor.role === "operator") return;
  const { db } = context.ledger;
  const workspace = await workspaceOf(db, operation);
  if (settingsOf(workspace).resolver !== "submitter") {
    throw forbidden(`workspace ${workspace.name} does not say \`resolver: "submitter"\``);
  }
  for (const origin of await originsOf(db, operation)) {
    if (!isSubmitter(origin, actor.name)) throw forbidden(`${origin.submittedBy} submitted ${origin.id}`);
    if (origin.approval || approvalPolicyOf(context, workspace, origin.request).required) {
      throw forbidden(`${origin.id} needs approval, and a choice would change what was approved`);
    }
  }
}

/** The service submits the checkpoint of what processes wrote, but it is the work of the operations that started them. */
async function originsOf(db: Db, operation: OperationRow): Promise<OperationRow[]> {
  const { request, sandboxId } = operation;
  if (request.kind !== "checkpoint" || !request.processes?.length || !sandboxId) return [operation];
  const processes = db.selectFrom("processes").select("operationId").where("sandboxId", "=", sandboxId);
  const started = processes.where("name", "in", request.processes);
  const starts = await db.selectFrom("operations").selectAll().where("id", "in", started).execute();
  return starts.length > 0 ? starts : [operation];
}

/** The other holds may stand for the only copy of some work. */
export function assertMayEnd(actor: Actor, { kind }: { kind: string }): void {
  if (actor.role !== "operator" && kind !== "conflict") throw forbidden(`a hold of kind ${kind} is no conflict`);
}

/** No choice gets around an approval (P5), and an agent's gets around no guard (P6). */
export async function assertMayChoose(
  context: Context,
  actor: Actor,
  { operation, workspace, finder }: { operation: OperationRow; workspace: WorkspaceRow; finder: FamilyFinder },
  choices: Choices,
): Promise<void> {
  const given = Object.keys(choices).find((path) => typeof choices[path] === "object");
  const write = operationRequest.parse({ kind: "write", path: "given", content: "" });
  if (given !== undefined && approvalPolicyOf(context, workspace, write).required) {
    const message =
      `a write to ${workspace.name} needs approval, so ${JSON.stringify(given)} cannot be given content; ` +
      "choose a side, and then submit the content as a write";
    throw new HandoffError("approval_required", message);
  }
  if (actor.role === "operator") return;
  for (const guarded of kindOf(operation).guarded(false)) {
    const unit = (await finder.unitOf(treePath(guarded))).path;
    const touched = Object.keys(choices).find(
      (path) => isWithin(treePath(path), unit) || isWithin(unit, treePath(path)),
    );
    if (touched === undefined) continue;
    throw forbidden(
      `${JSON.stringify(touched)} is guarded; abandon ${operation.id}, and do its work again on the head`,
    );
  }
}
