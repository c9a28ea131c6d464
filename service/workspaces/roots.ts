import { sql } from "kysely";
import type { RootSource } from "../ledger/roots.js";

/**
 * Every kept version, the head, the merge bases that retention has not let go, and carried copies.
 * A copy counts as partial, so that a damaged one stops no collection.
 */
export const workspaceRoots: RootSource = ({ tenant, isKept }) => [
  sql`select 'whole', v.tree from workspaces w join versions v on v."workspaceId" = w.id
    where w.tenant = ${tenant} and ${isKept}`,
  sql`select 'whole', tree from workspaces where tenant = ${tenant}`,
  sql`select 'whole', b.tree from workspaces w join "mergeBases" b on b."workspaceId" = w.id where w.tenant = ${tenant}`,
  sql`select 'partial', tree from carried where tenant = ${tenant}`,
  sql`select 'partial', "homeTree" from carried where tenant = ${tenant}`,
];
