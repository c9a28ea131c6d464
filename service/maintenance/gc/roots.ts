import { type RawBuilder, sql } from "kysely";
import type { Digest } from "../../../exporters/format/digest.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { Seal } from "../../../sandbox-adapters/runner/protocol.js";
import type { Ledger } from "../../ledger/ledger.js";
import type { Pruning } from "./retention.js";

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
  const unpruned = sql`from operations o
    where tenant = ${tenant} and pruned = 0 and id not in ${dialect.among(operations)}`;
  const sandboxes = sql`from sandboxes where open = 1 and tenant = ${tenant}`;
  // The base of a finished operation goes with its version, or keeping n versions would keep the bytes of n + 1.
  const needsBase: RawBuilder<unknown> = sql`(open = 1 or handoff is null or review is not null or exists (
    select 1 from versions v where v."workspaceId" = o."workspaceId" and v.version = o."baseVersion" and ${isKept}))`;
  const { rows } = await sql<{ kind: "whole" | "partial" | "seal"; json: string | null }>`
    select 'whole' as kind, v.tree as json from workspaces w join versions v on v."workspaceId" = w.id
      where w.tenant = ${tenant} and ${isKept}
    union select 'whole', tree from workspaces where tenant = ${tenant}
    union select 'whole', "resultTree" ${unpruned}
    union select 'whole', "logTree" ${unpruned}
    union select 'whole', "baseTree" ${unpruned} and ${needsBase}
    union select 'whole', "storedTree" ${sandboxes}
    union select 'whole', "syncedTree" ${sandboxes}
    union select 'partial', "inputTree" ${unpruned}
    union select 'seal', seal ${unpruned}`.execute(db);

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
