import { sql } from "kysely";
import type { RootSource } from "../ledger/roots.js";

/** An export sends only what differs from these trees, so they must outlast the sandbox. */
export const sandboxRoots: RootSource = ({ tenant }) => [
  sql`select 'whole', "storedTree" from sandboxes where open = 1 and tenant = ${tenant}`,
  sql`select 'whole', "syncedTree" from sandboxes where open = 1 and tenant = ${tenant}`,
];
