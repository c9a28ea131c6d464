import { sign } from "node:crypto";
import { HandoffError } from "../../common/errors.js";
import { labelled } from "../../exporters/format/digest.js";
import { Redactor } from "../../sandbox-adapters/runner/actions/redactor.js";
import { type Attestation, PAYLOAD_TYPE, signedBytes } from "../api/attestations.js";
import type { Context } from "../app/context.js";
import type { Db } from "../ledger/database.js";
import type { OperationRow } from "../ledger/tables.js";
import { findOperation } from "../operations/rows.js";
import { viewOperation } from "../operations/views.js";
import { currentSigningKey } from "./signing-keys.js";
import { type Input, statementOf, subjectsOf } from "./statement.js";

/** Signs a completed operation's receipt with the current key. Until a rotation, the answer is the same each time. */
export async function attest(context: Context, tenant: string, id: string): Promise<Attestation> {
  const { db } = context.ledger;
  const row = await findOperation(db, tenant, id);
  const { execution: receipt, resultTree, baseTree: base } = row;
  if (row.state !== "completed" || !receipt || !resultTree) {
    throw new HandoffError("not_completed", `${id} is ${row.state}, and only a completed operation has an attestation`);
  }
  if (row.pruned) {
    throw new HandoffError("content_pruned", `retention removed the files of ${id}; a tag on a version prevents that`);
  }
  if (labelled(resultTree.digest) !== receipt.treeDigest) {
    throw new HandoffError("ledger_corrupt", `the stored result of ${id} is not the tree that its receipt names`);
  }
  const secrets = secretValuesOf(context, tenant);
  const statement = statementOf({
    installation: context.installation,
    tenant,
    operation: await viewOperation(context, row),
    receipt,
    subjects: await subjectsOf(context.content(tenant).reader, resultTree, receipt),
    base,
    inputs: await inputsOf(db, row),
    redact: (text) => Redactor.text(secrets, text),
  });
  const payload = Buffer.from(JSON.stringify(statement));
  const key = await currentSigningKey(context);
  const sig = sign(null, signedBytes(payload), key.privateKey).toString("base64");
  return { payloadType: PAYLOAD_TYPE, payload: payload.toString("base64"), signatures: [{ keyid: key.id, sig }] };
}

/** Someone may have typed one into a command. */
function secretValuesOf({ config, env }: Context, tenant: string): string[] {
  const own = Object.values(config.secrets).filter(({ tenants }) => tenants.includes(tenant));
  return own.flatMap((secret) => env[secret.env] ?? []);
}

/** The operation's own source, and those that had landed when it started: the latest for each source path and place. */
async function inputsOf(db: Db, operation: OperationRow): Promise<Input[]> {
  const { id, tenant, workspaceId, baseVersion, execution } = operation;
  const imports = await db
    .selectFrom("operations")
    .select(["id", "request", "execution", "handoff"])
    .where((row) => row.and({ tenant, workspaceId }))
    .where("source", "is not", null)
    .where("handoff", "is not", null)
    .execute();
  // An import that changed nothing has the version before it, so the version alone would let later ones in.
  const earlier = imports.filter(
    ({ id: other, handoff, execution: receipt }) =>
      other === id ||
      ((handoff?.version ?? 0) <= (baseVersion ?? 0) && (receipt?.endedAt ?? "") <= (execution?.endedAt ?? "")),
  );
  earlier.sort((a, b) => (a.handoff?.version ?? 0) - (b.handoff?.version ?? 0) || (a.id < b.id ? -1 : 1));
  const latest = new Map<string, Input>();
  for (const { id: importedBy, request, execution: receipt } of earlier) {
    const source = receipt?.source;
    if (!source || request.kind !== "import") continue;
    const { prefix } = request;
    latest.set(JSON.stringify([source.workspaceId, source.path, prefix]), { source, prefix, importedBy });
  }
  return [...latest.values()];
}
