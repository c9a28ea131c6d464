import { HandoffError } from "../../common/errors.js";
import { unlabelled } from "../../exporters/format/digest.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { TreeReader } from "../../exporters/format/tree-reader.js";
import { BUILD_TYPE, PREDICATE_TYPE, type Resource, STATEMENT_TYPE, type Statement } from "../api/attestations.js";
import type { Execution, ImportSource, Operation } from "../api/operation.js";

/** About 15 MB of statement. */
const MAX_SUBJECTS = 100_000;

/** What the receipt of an import from another workspace says. */
export interface Input {
  source: ImportSource;
  prefix: string;
  importedBy: string;
}

export interface Facts {
  installation: string;
  tenant: string;
  operation: Operation;
  receipt: Execution;
  subjects: Resource[];
  base: TreeRef | null;
  inputs: Input[];
  redact(text: string): string;
}

/** The tree that the receipt names, each declared output in it, and each file in those that are folders. */
export async function subjectsOf(reader: TreeReader, tree: TreeRef, receipt: Execution): Promise<Resource[]> {
  const subjects = new Map<string, Resource>([[".", { name: ".", digest: { handoffTree: tree.digest } }]]);
  for (const { path, fresh } of receipt.outputs) {
    const entry = await reader.lookup(tree, path);
    if (!entry || entry.type === "link") continue;
    const digest = entry.type === "file" ? { sha256: entry.digest } : { handoffTree: entry.digest };
    const annotations: { fresh: boolean; links?: number } = { fresh };
    subjects.set(path, { name: path, digest, annotations });
    if (entry.type !== "folder") continue;
    for await (const { path: name, entry: inner } of reader.walk(entry, path)) {
      // Only the folder's digest covers a link, so a verifier must know not to go by its files alone.
      if (inner.type === "link") annotations.links = (annotations.links ?? 0) + 1;
      if (inner.type === "file" && !subjects.has(name)) subjects.set(name, { name, digest: { sha256: inner.digest } });
      if (subjects.size > MAX_SUBJECTS) {
        const message = `an attestation names at most ${MAX_SUBJECTS} files; declare an archive of ${path} instead`;
        throw new HandoffError("limit_exceeded", message);
      }
    }
  }
  return [...subjects.values()];
}

/** It holds no file's content and no variable's value, since it is made to be passed on. */
export function statementOf(facts: Facts): Statement {
  const { operation, receipt, base, redact } = facts;
  const { id, workspace, task, request, binding, baseVersion } = operation;
  const { adapter, image, network } = binding?.environment ?? {};
  const started = base && { name: `${workspace}@${baseVersion}`, digest: { handoffTree: base.digest } };
  return {
    _type: STATEMENT_TYPE,
    subject: facts.subjects,
    predicateType: PREDICATE_TYPE,
    predicate: {
      buildDefinition: {
        buildType: BUILD_TYPE,
        externalParameters: {
          tenant: facts.tenant,
          workspace,
          task,
          kind: request.kind,
          operands: operation.operands.map(redact),
          ...("command" in request && {
            command: request.command.map(redact),
            cwd: request.cwd,
            variables: Object.keys(request.env),
            secrets: request.secrets,
          }),
        },
        internalParameters: {
          environment: receipt.environment,
          adapter,
          image,
          network,
          isolation: receipt.isolation,
          sandboxFresh: receipt.sandboxFresh,
          carried: receipt.carried?.digest ?? undefined,
          alongside: receipt.alongside,
          exitCode: receipt.exitCode,
          tolerated: receipt.proof?.tolerated,
          submittedBy: operation.submittedBy,
          approvedBy: operation.approval?.by ?? null,
          operationDigest: operation.operationDigest,
        },
        resolvedDependencies: [
          ...(started ? [{ ...started, annotations: { role: "base" } }] : []),
          ...facts.inputs.map(resourceOf),
        ],
      },
      runDetails: {
        builder: { id: `urn:handoff:installation:${facts.installation}` },
        metadata: { invocationId: id, startedOn: receipt.startedAt, finishedOn: receipt.endedAt },
      },
    },
  };
}

function resourceOf({ source, prefix, importedBy }: Input): Resource {
  const { workspace, version, tag, operation, path, type } = source;
  const digest = unlabelled(source.digest);
  return {
    name: `${workspace}@${version ?? operation}${path === "." ? "" : `:${path}`}`,
    digest: type === "folder" ? { handoffTree: digest } : { sha256: digest },
    annotations: { role: "import", tag, madeBy: operation, importedBy, prefix },
  };
}
