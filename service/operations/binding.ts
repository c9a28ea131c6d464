import canonicalize from "canonicalize";
import { type Digest, labelled, sha256 } from "../../exporters/format/digest.js";
import type { Failure } from "../../exporters/format/errors.js";
import { digestOf, type TreeRef } from "../../exporters/format/tree.js";
import type { TreeReader } from "../../exporters/format/tree-reader.js";
import type { Binding } from "../api/operation.js";
import { type OperationRequest, type RequestOf, treePath } from "../api/requests.js";
import type { Context } from "../context.js";
import type { OperationRow, WorkspaceRow } from "../ledger/tables.js";
import { type NamedEnvironment, recipeOf } from "../sandboxes/environments.js";
import { workspaceOf } from "../workspaces/rows.js";

/** The kinds that the runner carries out, under a ticket. */
export type ActionRequest = RequestOf<"exec" | "write" | "copy" | "move" | "delete">;

export function needsOwnSandbox(request: OperationRequest): request is ActionRequest {
  return request.kind !== "checkpoint" && request.kind !== "import" && request.kind !== "revert";
}

/** Whether the request names its base, rather than taking the head. */
export function namesItsBase(request: OperationRequest): boolean {
  if (request.kind === "import" && request.baseOperation !== undefined) return true;
  return "baseVersion" in request && request.baseVersion !== undefined;
}

export function environmentOf(
  { environments }: Context,
  workspace: WorkspaceRow,
  request: OperationRequest,
): NamedEnvironment | null {
  if (!needsOwnSandbox(request)) return null;
  return environments.resolve(environments.nameFor(workspace, request.environment), workspace.tenant);
}

/** The paths whose content the digest covers. */
function targetsOf(request: OperationRequest): string[] {
  switch (request.kind) {
    case "exec":
      return request.approvalPaths ?? ["."];
    case "write":
    case "delete":
      return [request.path];
    case "copy":
    case "move":
      return [request.source, request.destination];
    case "import":
      return [request.prefix];
    case "revert":
      return ["."];
    case "checkpoint":
      return [];
  }
}

/** The paths that must not have changed at the head by the time the operation commits. */
export function guardedPaths({ request, approval }: OperationRow): string[] {
  const guarded = request.kind === "exec" ? (request.approvalPaths ?? []) : targetsOf(request);
  // An import or revert is a merge by nature, unless a person approved it against one particular head.
  return needsOwnSandbox(request) || (approval && !namesItsBase(request)) ? guarded.map(treePath) : [];
}

/** Why a write must be refused, if `tree` no longer has the file that its submitter read. */
export async function changedTarget(
  reader: TreeReader,
  request: OperationRequest,
  tree: TreeRef,
): Promise<Failure | null> {
  if (request.kind !== "write" || !request.ifDigest) return null;
  const entry = await reader.lookup(tree, request.path);
  if (entry && labelled(digestOf(entry)) === request.ifDigest) return null;
  const what = entry ? "has changed" : "has been removed";
  const message = `${JSON.stringify(request.path)} ${what} since it was read, so the write was refused; read it again`;
  return { code: "target_changed", message };
}

/** Bytes are named by digest, and nothing is named by id. */
function parametersOf({ request, inputTree, baseTree }: OperationRow): Record<string, unknown> {
  const { kind: _kind, task: _task, ...given } = request;
  const parameters: Record<string, unknown> = { ...given };
  delete parameters.environment;
  delete parameters.baseOperation;
  if (request.kind === "write") parameters.content = labelled(sha256(Buffer.from(request.content, request.encoding)));
  if (inputTree) parameters.tree = labelled(inputTree.digest);
  if (baseTree && namesItsBase(request)) parameters.baseTree = labelled(baseTree.digest);
  return parameters;
}

export interface Bound {
  binding: Binding;
  operationDigest: Digest;
  environment: NamedEnvironment | null;
}

/** What the operation would do to the workspace as it is now. */
export async function bind(context: Context, operation: OperationRow, workspace: WorkspaceRow): Promise<Bound> {
  const { tenant, task, request } = operation;
  const { reader } = context.content(tenant);
  const environment = environmentOf(context, workspace, request);
  const targets = targetsOf(request).map(async (path) => {
    const entry = await reader.lookup(workspace.tree, treePath(path));
    const mode = entry && entry.type !== "link" && path !== "." ? entry.mode : null;
    return { path, type: entry?.type ?? "absent", mode, digest: entry ? labelled(digestOf(entry)) : null };
  });
  const binding: Binding = {
    tenant,
    workspace: workspace.name,
    task,
    kind: request.kind,
    parameters: parametersOf(operation),
    environment: environment && recipeOf(environment),
    targets: await Promise.all(targets),
  };
  return { binding, operationDigest: sha256(canonicalize(binding) as string), environment };
}

/** The service, the workspace and the request can each ask for approval; none can waive another's. */
export function approvalPolicyOf(
  { config }: Context,
  workspace: WorkspaceRow,
  request: OperationRequest,
): { required: boolean; ttlMs: number } {
  const own = workspace.settings.approval;
  return {
    required: request.requireApproval || [...config.approval.required, ...(own?.required ?? [])].includes(request.kind),
    ttlMs: Math.ceil((own?.ttlSeconds ?? config.approval.ttlSeconds) * 1000),
  };
}

/** Why the digest that was put up for approval no longer describes the operation, if it does not. */
export function staleness(operation: OperationRow, now: Bound): Failure | null {
  if (operation.operationDigest === now.operationDigest) return null;
  const what = describeDifference(operation.binding ?? now.binding, now.binding);
  return { code: "approval_stale", message: `${what} after it was put up for approval` };
}

/** `staleness` against the head and the config as they are now. */
export async function stalenessNow(context: Context, operation: OperationRow): Promise<Failure | null> {
  return staleness(operation, await bind(context, operation, await workspaceOf(context.ledger.db, operation)));
}

function describeDifference(before: Binding, after: Binding): string {
  if (JSON.stringify(before.environment) !== JSON.stringify(after.environment)) return "its environment changed";
  const changed = after.targets.filter(
    (target, index) => JSON.stringify(target) !== JSON.stringify(before.targets[index]),
  );
  const paths = changed.map(({ path }) => (path === "." ? "the workspace" : JSON.stringify(path)));
  return `${paths.slice(0, 5).join(", ") || "what it would do"} changed`;
}
