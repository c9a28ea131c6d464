import { sql } from "kysely";
import type { RootSource } from "../ledger/roots.js";

/** Every kept version, and the head. */
export const workspaceRoots: RootSource = ({ tenant, isKept }) => [
  sql`select 'whole', v.tree from workspaces w join versions v on v."workspaceId" = w.id
    where w.tenant = ${tenant} and ${isKept}`,
  sql`select 'whole', tree from workspaces where tenant = ${tenant}`,
];
