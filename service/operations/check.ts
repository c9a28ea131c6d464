import { HandoffError, hasCode } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import { auditTree } from "../../exporters/audit.js";
import type { Damage } from "../../exporters/content.js";
import { labelled } from "../../exporters/format/digest.js";
import { isWithin } from "../../exporters/format/names.js";
import { digestOf, type TreeRef } from "../../exporters/format/tree.js";
import type { Availability, Review } from "../api/operation.js";
import type { Context } from "../app/context.js";
import type { Actor, Service } from "../app/service.js";
import { newId } from "../ledger/ids.js";
import type { OperationRow } from "../ledger/tables.js";
import { workspaceOf } from "../workspaces/rows.js";
import { eventAbout } from "./announce.js";
import { decide } from "./decisions.js";
import { findOperation, isSubmitter, recordOperation } from "./rows.js";
import { operationTransitions } from "./transitions.js";

const MAX_DAMAGED_PATHS = 100;

function resultOf({ id, state, resultTree }: OperationRow): TreeRef {
  if (!resultTree) throw new HandoffError("no_result", `${id} is ${state}, and has no stored result`);
  return resultTree;
}

/** The tree that an operation is judged by: the version it made, else what it left. */
async function deliveredTree({ ledger }: Context, operation: OperationRow): Promise<TreeRef> {
  const result = resultOf(operation);
  if (!operation.handoff?.merge) return result;
  const versions = ledger.db.selectFrom("versions").select("tree").where("workspaceId", "=", operation.workspaceId);
  return (await versions.where("version", "=", operation.handoff.version).executeTakeFirst())?.tree ?? result;
}

function worstOf(damages: Damage[]): Availability["status"] {
  return damages.includes("corrupt") ? "corrupt" : (damages[0] ?? "available");
}

/** Reads every byte now, and appends what it finds. The receipt stays as it was. */
export async function check(context: Context, actor: Actor, id: string): Promise<OperationRow> {
  const operation = await findOperation(context.ledger.db, actor.tenant, id);
  const tree = await deliveredTree(context, operation);
  const content = context.content(actor.tenant);
  const damaged = operation.pruned
    ? new Map<string, Damage>([["", "missing"]])
    : await auditTree(content, tree, "bytes");
  const head = (await workspaceOf(context.ledger.db, operation)).tree;
  const outputs = (operation.execution?.outputs ?? []).filter(({ digest }) => digest !== null);
  const availability: Availability = {
    status: worstOf([...damaged.values()]),
    checkedAt: isoTime(context.now()),
    by: actor.name,
    store: context.store.location,
    tenant: operation.tenant,
    workspace: operation.workspace,
    version: operation.handoff?.version ?? null,
    treeDigest: labelled(tree.digest),
    damaged: [...damaged.keys()]
      .sort()
      .slice(0, MAX_DAMAGED_PATHS)
      .map((path) => path || "."),
    outputs: await Promise.all(
      outputs.map(async ({ path, digest }) => {
        const touching = [...damaged].filter(([other]) => isWithin(other, path) || isWithin(path, other));
        const entry = await content.reader.lookup(head, path).catch((error: unknown) => {
          if (!hasCode(error, "content_missing")) throw error;
        });
        const status = worstOf(touching.map(([, damage]) => damage));
        if (!entry) return { path, status, atHead: "absent" } as const;
        return { path, status, atHead: labelled(digestOf(entry)) === digest ? "same" : "changed" } as const;
      }),
    ),
  };
  return decide(context, actor, id, "operation.check", async (tx, locked) => {
    const row = { id: newId("check"), workspaceId: locked.workspaceId, operationId: id, availability };
    await tx.db.insertInto("checks").values(row).execute();
    await operationTransitions.checkIfStored(tx, locked, { availability });
    tx.record(locked.workspaceId, { type: "check", check: row });
    tx.emit({ type: "operation.checked", ...eventAbout(locked, { status: availability.status }) });
  });
}

export async function review(
  context: Context,
  actor: Actor,
  id: string,
  { verdict, treeDigest: seen, note }: Parameters<Service["operations"]["review"]>[2],
): Promise<OperationRow> {
  const assertReviewable = (operation: OperationRow): string => {
    if (isSubmitter(operation, actor.name)) {
      throw new HandoffError("self_review", `${actor.name} submitted ${id}, so someone else has to review it`);
    }
    const stored = operation.open ? null : (operation.handoff ?? operation.salvage);
    if (!stored)
      throw new HandoffError("no_result", `${id} is ${operation.state}, and has no finished result to review`);
    if (operation.review) {
      const message = `${operation.review.by} has already reviewed ${id}`;
      throw new HandoffError("already_reviewed", message, { details: { review: operation.review } });
    }
    if (seen && seen !== stored.treeDigest)
      throw new HandoffError("digest_mismatch", `the tree of ${id} is ${stored.treeDigest}, not ${seen}`);
    return stored.treeDigest;
  };
  assertReviewable(await findOperation(context.ledger.db, actor.tenant, id));
  const status = verdict === "accept" ? (await check(context, actor, id)).availability?.status : "available";

  return decide(context, actor, id, "operation.review", async (tx, operation) => {
    const treeDigest = assertReviewable(operation);
    // Retention may have let it go since the check.
    const current = verdict === "accept" && operation.pruned ? "missing" : status;
    if (current !== "available")
      throw new HandoffError(`content_${current ?? "missing"}`, `${id} cannot be accepted: its content is ${current}`);
    const written: Review = { verdict, treeDigest, by: actor.name, at: isoTime(tx.now), note: note ?? null };
    await operationTransitions.reviewIfEnded(tx, operation, { review: written });
    await recordOperation(tx, operation);
    tx.emit({ type: "operation.reviewed", ...eventAbout(operation, { verdict, by: actor.name }) });
  });
}
