import { sql } from "kysely";
import type { Digest } from "../../../exporters/format/digest.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { Seal } from "../../../sandbox-adapters/runner/protocol.js";
import type { Ledger } from "../../ledger/ledger.js";
import { operationRoots } from "../../operations/roots.js";
import { sandboxRoots } from "../../sandboxes/roots.js";
import { workspaceRoots } from "../../workspaces/roots.js";
import type { Pruning } from "./retention.js";

const SOURCES = [workspaceRoots, sandboxRoots, operationRoots];
const PARSED_AT_ONCE = 8192;

/** The root nodes of every tree that a tenant needs. */
export interface Roots {
  /** Verified when they were committed, so anything that they lack is damage. */
  whole: Set<Digest>;
  /** Uploads and unfinished exports, which may never have arrived in full. */
  partial: Set<Digest>;
}

/** A tree that someone can ask for, and what it belongs to. */
export interface OwnedTree {
  tree: TreeRef;
  workspaceId: string;
  workspace: string;
  version: number | null;
  operation: string | null;
}

/**
 * One statement, so one snapshot: a tree that passes from a version to a fork or an operation is seen in at least one.
 * `prunings` are those of a dry run, which the ledger does not show.
 */
export async function readRoots({ db, dialect }: Ledger, tenant: string, prunings: Pruning[] = []): Promise<Roots> {
  const versions = prunings.flatMap(({ workspaceId, versions }) => versions.map((n) => `${workspaceId} ${n}`));
  const operations = prunings.flatMap(({ operations }) => operations);
  const isKept = sql`v."workspaceId" || ' ' || cast(v.version as text) not in ${dialect.among(versions)}`;
  const selects = SOURCES.flatMap((source) => source({ tenant, isKept, pruned: sql`${dialect.among(operations)}` }));
  const { rows } = await sql<{ kind: "whole" | "partial" | "seal"; json: string | null }>`
    with roots (kind, json) as (${sql.join(selects, sql` union `)}) select kind, json from roots`.execute(db);

  const roots: Roots = { whole: new Set(), partial: new Set() };
  for (const [index, { kind, json }] of rows.entries()) {
    if (index % PARSED_AT_ONCE === 0) await new Promise(setImmediate);
    if (json === null) continue;
    if (kind === "seal") roots.partial.add((JSON.parse(json) as Seal).tree.node);
    else roots[kind].add((JSON.parse(json) as TreeRef).node);
  }
  return roots;
}

/** Versions, and then the results and logs of operations. A result that is also a version is left out. */
export async function readOwnedTrees({ db }: Ledger, tenant: string): Promise<OwnedTree[]> {
  const { rows } = await sql<OwnedTree>`
    select v.tree, w.id as "workspaceId", w.name as workspace, v.version, v."operationId" as operation
      from workspaces w join versions v on v."workspaceId" = w.id where w.tenant = ${tenant}
    union all select "resultTree", "workspaceId", workspace, null, id from operations o
      where tenant = ${tenant} and pruned = 0 and "resultTree" is not null
    union all select "logTree", "workspaceId", workspace, null, id from operations
      where tenant = ${tenant} and pruned = 0 and "logTree" is not null
    union all select p."logTree", p."workspaceId", p.workspace, null, o.id
      from processes p join operations o on o.id = p."operationId"
      where p.tenant = ${tenant} and o.pruned = 0 and p."logTree" is not null
    order by workspace, version nulls last, operation`.execute(db);
  const versioned = new Set<string>();
  return rows.filter(({ tree, workspaceId, version }) =>
    version === null ? !versioned.has(workspaceId + tree.node) : versioned.add(workspaceId + tree.node),
  );
}

/** Every tenant that has a workspace or a pack. */
export async function listTenants({ db }: Ledger): Promise<string[]> {
  const packs = db.selectFrom("packs").select("tenant");
  const rows = await packs.union(db.selectFrom("workspaces").select("tenant")).orderBy("tenant").execute();
  return rows.map(({ tenant }) => tenant);
}
