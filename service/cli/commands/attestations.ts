import { readFile } from "node:fs/promises";
import { join as shellWords } from "shlex";
import { HandoffError } from "../../../common/errors.js";
import type { Attestation } from "../../api/attestations.js";
import { verifyAttestation } from "../../client/downstream.js";
import type { Verification } from "../../client/verify.js";
import { type Commands, option } from "../define.js";
import { note } from "../terminal.js";
import { fields } from "../views/format.js";

export function addAttestations(commands: Commands): void {
  commands.add<[string]>({
    usage: "attest <op>",
    summary: "print a completed operation's signed provenance",
    examples: ["attest OP > build.intoto.json"],
    async action(session, [id]) {
      const envelope = await (await session.client()).attestations.get(id);
      await session.print(envelope, () => [JSON.stringify(envelope)]);
    },
  });

  commands.add<[], { all?: boolean; rotate?: boolean }>({
    usage: "signing-key",
    summary: "print the public key that attestations are signed with, as PEM",
    examples: ["signing-key > handoff.pem", "signing-key --rotate"],
    options: [option("--all", "also the earlier keys"), option("--rotate", "first replace it with a new one")],
    async action(session, _, { all, rotate }) {
      const { attestations } = await session.client();
      if (rotate) note(`New attestations are signed with key ${(await attestations.rotateKey()).id}.`);
      const items = (await attestations.keys()).filter(({ current }) => all || current);
      await session.print({ items, nextCursor: null }, () => items.flatMap((key) => key.publicKey.trim().split("\n")));
    },
  });

  commands.add<[string], { attestation: string; key: string; tenant?: string }>({
    usage: "verify <file>",
    summary: "check a file or folder against an attestation, with no service; -w and --tenant check where it was made",
    examples: ["verify dist/app.js --attestation build.intoto.json --key handoff.pem"],
    workspace: true,
    options: [
      option("--attestation <file>", "what `handoff attest` printed").makeOptionMandatory(),
      option("--key <file>", "what `handoff signing-key` printed").makeOptionMandatory(),
      option("--tenant <name>", "the tenant that must have made it"),
    ],
    async action(session, [path], { attestation, key, tenant }) {
      const verified = await verifyAttestation(path, {
        attestation: await readEnvelope(attestation),
        key: await readFile(key, "utf8"),
        tenant,
        workspace: session.optionalWorkspace,
      });
      await session.print(verified, () => verifiedLines(path, verified));
    },
  });
}

async function readEnvelope(file: string): Promise<Attestation> {
  const text = new TextDecoder().decode(await readFile(file));
  try {
    return JSON.parse(text);
  } catch {
    throw new HandoffError("invalid_attestation", `${file} is not JSON in UTF-8, as \`handoff attest\` prints`);
  }
}

function verifiedLines(path: string, { subject, keyId, statement: { predicate } }: Verification): string[] {
  const { externalParameters: asked, internalParameters: ran, resolvedDependencies } = predicate.buildDefinition;
  const { invocationId, finishedOn } = predicate.runDetails.metadata;
  const named = (role: string): string[] =>
    resolvedDependencies.filter(({ annotations }) => annotations?.role === role).map(({ name }) => name);
  return fields({
    Verified: `${path} is ${subject === "." ? "the tree left by" : `the output ${subject} of`} ${invocationId}`,
    Request: `${asked.kind} ${shellWords(asked.operands)}`,
    Workspace: `${asked.workspace}, of tenant ${asked.tenant}`,
    Base: named("base"),
    Inputs: named("import"),
    Environment: ran.environment && `${ran.environment}, isolation: ${ran.isolation ?? "unknown"}`,
    "Submitted by": ran.submittedBy,
    "Approved by": ran.approvedBy,
    Finished: finishedOn,
    Key: keyId,
  });
}
