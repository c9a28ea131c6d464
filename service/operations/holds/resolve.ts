import type { Failure } from "../../../common/errors.js";
import { HandoffError } from "../../../common/errors.js";
import { FamilyFinder } from "../../../exporters/directory/families/family-finder.js";
import { exportTree } from "../../../exporters/export.js";
import { type Digest, unlabelled } from "../../../exporters/format/digest.js";
import type { ResolutionAction } from "../../api/operation.js";
import type { Context } from "../../app/context.js";
import { type Actor, SERVICE_IDENTITY, type Service, type Waiting } from "../../app/service.js";
import type { Tx } from "../../ledger/ledger.js";
import type { HoldRow, OperationRow } from "../../ledger/tables.js";
import { oneOperation } from "../../ledger/usage.js";
import { lockSandbox, recordSandbox } from "../../sandboxes/rows.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { findVersion, workspaceOf } from "../../workspaces/rows.js";
import { filled } from "../filled.js";
import { namesItsBase } from "../kinds/index.js";
import type { Owner } from "../leased.js";
import { changeOperation, endOperation, findOperation, newOperation, recordOperation } from "../rows.js";
import { commit, finish } from "../steps/commit.js";
import { enqueue } from "../submit.js";
import { operationTransitions } from "../transitions.js";
import { choicesByFamily, decodeChoices, headInMessage } from "./choices.js";
import type { Resolving } from "./holds.js";
import { allowedFor, alreadyResolved, findHold, type HoldBody, resolveHold } from "./holds.js";
import { assertMayChoose, assertMayEnd, assertMayResolve } from "./resolver.js";
import { conflictsWith } from "./seen-conflicts.js";

/** Without a digest the latest hold is meant, so that someone who comes too late is shown who won. */
async function holdDigestOf({ ledger }: Context, operation: OperationRow, named: string | undefined): Promise<Digest> {
  if (named) return unlabelled(named);
  if (operation.holdDigest) return operation.holdDigest;
  const holds = ledger.db.selectFrom("holds").select("digest").where("operationId", "=", operation.id);
  const latest = await holds.orderBy("id", "desc").limit(1).executeTakeFirst();
  if (!latest) throw new HandoffError("not_held", `${operation.id} is ${operation.state}, and has never been held`);
  return latest.digest;
}

async function intend(context: Context, actor: Actor, id: string, action: ResolutionAction, named: string | undefined) {
  const operation = await findOperation(context.ledger.db, actor.tenant, id);
  if (action !== "recover") await assertMayResolve(context, actor, operation);
  const resolving: Resolving = { hold: await holdDigestOf(context, operation, named), action, by: actor.name };
  return { operation, resolving };
}

async function requestRecovery(tx: Tx, operation: OperationRow, by: string): Promise<void> {
  await operationTransitions.askForRecoveryIfHeld(tx, operation, { by });
  tx.wake({ kind: "operation", id: operation.id });
}

/** Asks for a recovery if the operation has a hold that allows one. */
export async function askForRecovery(context: Context, by: string, id: string): Promise<void> {
  const holds = context.ledger.db.selectFrom("holds").select(["digest", "kind", "workspaceId"]);
  const hold = await holds.where("operationId", "=", id).where("open", "=", 1).executeTakeFirst();
  if (!hold || !allowedFor(hold.kind).includes("recover")) return;
  await changeOperation(context, "hold.ask", { id, workspaceId: hold.workspaceId }, async (tx, operation) => {
    if (operation.holdDigest === hold.digest && !operation.recovery) await requestRecovery(tx, operation, by);
  });
}

export async function recoverHold(
  context: Context,
  actor: Actor,
  id: string,
  named: string | undefined,
  waiting: Waiting,
): Promise<OperationRow> {
  const { ledger } = context;
  const { operation, resolving } = await intend(context, actor, id, "recover", named);
  await changeOperation(context, "hold.ask", operation, async (tx, locked) => {
    const hold = await findHold(tx.db, locked, resolving.hold, "recover");
    if (hold.open) return requestRecovery(tx, locked, actor.name);
    // A background recovery that got there first has done what was asked.
    if (!locked.outcome || (await recoveredBy(tx, hold)) !== SERVICE_IDENTITY)
      throw await alreadyResolved(tx.db, hold.digest);
  });
  const hasTried = (row: OperationRow): boolean => !row.open || (row.state === "held" && !row.recovery);
  return ledger.changes.until([id], waiting, () => findOperation(ledger.db, actor.tenant, id), hasTried);
}

async function recoveredBy(tx: Tx, { digest }: HoldRow): Promise<string | undefined> {
  const query = tx.db.selectFrom("resolutions").select("by").where("holdDigest", "=", digest);
  return (await query.where("action", "=", "recover").executeTakeFirst())?.by;
}

/** After a conflict the sandbox holds nothing unstored. After the other kinds nobody knows what it is doing. */
async function giveUpSandbox(tx: Tx, operation: OperationRow, hold: HoldRow): Promise<void> {
  const sandbox = await lockSandbox(tx, operation.sandboxId);
  if (sandbox?.operationId !== operation.id || hold.kind === "conflict") return;
  await sandboxTransitions.freeAndRetireIfOpen(tx, sandbox, { discard: true });
  recordSandbox(tx, sandbox);
}

export async function abandonHold(
  context: Context,
  actor: Actor,
  id: string,
  named: string | undefined,
): Promise<OperationRow> {
  const { operation, resolving } = await intend(context, actor, id, "abandon", named);
  const changed = await changeOperation(context, "hold.abandon", operation, async (tx, locked) => {
    assertMayEnd(actor, await findHold(tx.db, locked, resolving.hold, "abandon"));
    await giveUpSandbox(tx, locked, await resolveHold(tx, locked, resolving));
    const error: Failure = { code: "abandoned", message: `${actor.name} abandoned it` };
    await endOperation(tx, locked, operationTransitions.abandonIfHeld, error);
  });
  await context.journal.tryFlush(operation.workspaceId);
  return changed.operation;
}

/** The only way that an action is ever started again (P2): as a new operation, in the old one's place in its task. */
export async function reExecute(context: Context, actor: Actor, id: string, named: string): Promise<OperationRow> {
  const { operation, resolving } = await intend(context, actor, id, "re-execute", named);
  const { result } = await changeOperation(context, "hold.re-execute", operation, async (tx, old) => {
    const successor = newOperation(old, old.request, actor.name, tx.now, {
      position: old.position,
      requestDigest: old.requestDigest,
      inputTree: old.inputTree,
      mergedFrom: old.mergedFrom,
      source: old.source,
      lineage: { supersedes: old.id, submitters: [old.submittedBy, ...(old.lineage?.submitters ?? [])] },
      ...(namesItsBase(old) && { baseVersion: old.baseVersion, baseTree: old.baseTree }),
    });
    await giveUpSandbox(tx, old, await resolveHold(tx, old, resolving, successor.id));
    await enqueue(tx, successor, true);
    tx.usage.push(oneOperation(old.tenant, tx.now));
    await recordOperation(tx, successor);
    const error: Failure = { code: "superseded", message: `${actor.name} re-executed it as ${successor.id}` };
    await operationTransitions.nameSuccessorIfHeld(tx, old, { supersededBy: successor.id });
    await endOperation(tx, old, operationTransitions.supersedeIfHeld, error);
    return successor;
  });
  await context.journal.tryFlush(operation.workspaceId);
  return result;
}

/** Merges against the head as it is now, which may bring conflicts that the hold did not list. */
export async function mergeHold(
  context: Context,
  actor: Actor,
  id: string,
  { hold: named, choices, rest, head }: Parameters<Service["holds"]["merge"]>[2],
): Promise<OperationRow> {
  const { operation, resolving } = await intend(context, actor, id, "merge", named);
  const hold = await findHold(context.ledger.db, operation, resolving.hold, "merge");
  if (!hold.open) throw await alreadyResolved(context.ledger.db, hold.digest);
  await context.journal.assertCurrent();
  const tree = filled(operation.resultTree, "result");
  const result = await exportTree(context.content(actor.tenant), { base: tree, tree });
  const owner: Owner = {
    operation,
    write: async (name, change) => (await changeOperation(context, name, operation, change)).result,
  };
  const { db } = context.ledger;
  const workspace = await workspaceOf(db, operation);
  const { cause, conflicts }: HoldBody = JSON.parse(hold.body);
  // Unless the chooser names a later head, all that they are known to have seen is the hold.
  const seen = (await findVersion(db, workspace, head ?? headInMessage(cause.message))).tree;
  const sides = [filled(operation.baseTree, "base"), tree, workspace.tree];
  const finder = new FamilyFinder(context.content(actor.tenant).reader, sides);
  const others = rest ? (await conflictsWith(context, hold, head)).map(({ path }) => [path, rest] as const) : [];
  const chosen = await choicesByFamily(finder, decodeChoices({ ...Object.fromEntries(others), ...choices }), conflicts);
  await assertMayChoose(context, actor, { operation, workspace, finder }, chosen);
  await commit(context, owner, { result, resolving, choices: chosen, seen });
  // If the store is down a worker finishes it later.
  return finish(context, operation).catch(() => findOperation(context.ledger.db, actor.tenant, id));
}
