import canonicalize from "canonicalize";
import type { Failure } from "../../../common/errors.js";
import { type Digest, labelled, sha256 } from "../../../exporters/format/digest.js";
import { digestOf } from "../../../exporters/format/tree.js";
import type { Binding } from "../../api/operation.js";
import { type OperationRequest, treePath } from "../../api/requests.js";
import type { Context } from "../../app/context.js";
import type { OperationRow, ProcessRow, WorkspaceRow } from "../../ledger/tables.js";
import { type NamedEnvironment, recipeOf } from "../../sandboxes/environments.js";
import { activeProcesses, isLive } from "../../sandboxes/processes/rows.js";
import { workspaceOf } from "../../workspaces/rows.js";
import { kindOf, namesItsBase } from "../kinds/index.js";
import { boundCopy } from "./carried.js";

export function environmentOf(
  { environments }: Context,
  workspace: WorkspaceRow,
  request: OperationRequest,
  target?: ProcessRow,
): NamedEnvironment | null {
  const kind = kindOf({ request });
  if (kind.runs !== "action") return null;
  return environments.resolve(
    environments.nameFor(workspace, target?.environment ?? kind.environment),
    workspace.tenant,
  );
}

/** Bytes are named by digest, and nothing is named by id. */
function parametersOf(operation: OperationRow): Record<string, unknown> {
  const { request, inputTree, baseTree } = operation;
  const boundElsewhere = { kind: undefined, task: undefined, environment: undefined };
  const parameters: Record<string, unknown> = { ...request, ...boundElsewhere, ...kindOf(operation).bound?.() };
  if (inputTree) parameters.tree = labelled(inputTree.digest);
  if (baseTree && namesItsBase(operation)) parameters.baseTree = labelled(baseTree.digest);
  return Object.fromEntries(Object.entries(parameters).filter(([, value]) => value !== undefined));
}

export interface Bound {
  binding: Binding;
  operationDigest: Digest;
  environment: NamedEnvironment | null;
  /** Why it cannot be carried out on this head, if working out its result showed that. */
  refusal?: Failure;
  /** Those of its task that are live, or have something left to store or restart. */
  processes: ProcessRow[];
  /** The one that it writes to. */
  target?: ProcessRow;
}

/** What the operation would do to the workspace as it is now. */
export async function bind(
  context: Context,
  operation: OperationRow,
  workspace: WorkspaceRow,
  processes: ProcessRow[] = [],
): Promise<Bound> {
  const { tenant, task, request } = operation;
  const { reader } = context.content(tenant);
  const kind = kindOf(operation);
  const target = processes.findLast(({ name }) => kind.runs === "action" && name === kind.writesTo);
  const environment = environmentOf(context, workspace, request, target);
  const { results, refusal } = (await kind.foresee?.(reader, workspace.tree)) ?? {};
  const targets = kind.targets.map(async (path) => {
    const entry = await reader.lookup(workspace.tree, treePath(path));
    const mode = entry && entry.type !== "link" && path !== "." ? entry.mode : null;
    const result = results?.has(path) && { result: results.get(path) };
    return { path, type: entry?.type ?? "absent", mode, digest: entry ? labelled(digestOf(entry)) : null, ...result };
  });
  const binding: Binding = {
    tenant,
    workspace: workspace.name,
    task,
    kind: request.kind,
    parameters: { ...parametersOf(operation), ...(await kind.boundHistory?.(context.ledger.db, operation, workspace)) },
    environment: environment && recipeOf(environment),
    targets: await Promise.all(targets),
    ...(await boundCopy(context, operation, workspace)),
  };
  return { binding, operationDigest: sha256(canonicalize(binding) as string), environment, refusal, processes, target };
}

/** The service, the workspace and the request can each ask for approval; none can waive another's. */
export function approvalPolicyOf(
  { config }: Context,
  workspace: WorkspaceRow,
  request: OperationRequest,
  target?: ProcessRow,
): { required: boolean; ttlMs: number } {
  const own = workspace.settings.approval;
  const named = [...config.approval.required, ...(own?.required ?? [])];
  const kind = kindOf({ request });
  // What a process writes is the work of the operation that started it.
  const covering = kind.runs === "scan" && kind.isOfProcesses ? [] : [request.kind, ...(kind.approvedLike ?? [])];
  return {
    required: request.requireApproval || target?.approved === 1 || covering.some((kind) => named.includes(kind)),
    ttlMs: Math.ceil((own?.ttlSeconds ?? config.approval.ttlSeconds) * 1000),
  };
}

/** Why the digest that was put up for approval no longer describes the operation, if it does not. */
export function staleness(operation: OperationRow, now: Bound): Failure | null {
  if (operation.operationDigest === now.operationDigest) return null;
  const what = describeDifference(operation.binding ?? now.binding, now.binding);
  const live = now.processes.filter(isLive).map(({ name }) => name);
  const bindsAll = now.binding.targets.some(({ path }) => path === ".");
  const why =
    live.length > 0 && bindsAll
      ? `; that always happens beside a process that keeps writing (${live.join(", ")}), unless approvalPaths leaves its files out`
      : "";
  return { code: "approval_stale", message: `${what} after it was put up for approval${why}` };
}

/** `staleness` against the head and the config as they are now. */
export async function stalenessNow(context: Context, operation: OperationRow): Promise<Failure | null> {
  const { db } = context.ledger;
  const [workspace, processes] = [await workspaceOf(db, operation), await activeProcesses(db, operation)];
  return staleness(operation, await bind(context, operation, workspace, processes));
}

function describeDifference(before: Binding, after: Binding): string {
  if (JSON.stringify(before.environment) !== JSON.stringify(after.environment)) return "its environment changed";
  // One changed file can take away the results of all the others.
  const stateOf = (target?: Binding["targets"][number]): string => JSON.stringify({ ...target, result: undefined });
  const changed = after.targets.filter((target, index) => stateOf(target) !== stateOf(before.targets[index]));
  if (changed.length === 0 && canonicalize(before.carried) !== canonicalize(after.carried)) {
    return "the task's carried paths changed";
  }
  if (
    changed.length === 0 &&
    canonicalize(before.parameters.mergeBases) !== canonicalize(after.parameters.mergeBases)
  ) {
    return "its merge base changed";
  }
  const paths = changed.map(({ path }) => (path === "." ? "the workspace" : JSON.stringify(path)));
  return `${paths.slice(0, 5).join(", ") || "what it would do"} changed`;
}
