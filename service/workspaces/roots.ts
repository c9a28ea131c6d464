import { sql } from "kysely";
import type { RootSource } from "../ledger/roots.js";

/** Every kept version, the head, and the merge bases that retention has not let go. */
export const workspaceRoots: RootSource = ({ tenant, isKept }) => [
  sql`select 'whole', v.tree from workspaces w join versions v on v."workspaceId" = w.id
    where w.tenant = ${tenant} and ${isKept}`,
  sql`select 'whole', tree from workspaces where tenant = ${tenant}`,
  sql`select 'whole', b.tree from workspaces w join "mergeBases" b on b."workspaceId" = w.id where w.tenant = ${tenant}`,
];
