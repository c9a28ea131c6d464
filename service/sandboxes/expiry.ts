import type { Db } from "../ledger/database.js";
import type { HoldRow, OperationRow, SandboxRow } from "../ledger/tables.js";

/** Time to start a stopped sandbox and store its files. Too short loses them; too long replaces sandboxes early. */
const RELEASE_MS = 15 * 60_000;

/**
 * Whether the provider may destroy the sandbox before `request`, if given, has ended and the files are stored.
 * It is never so in the first half of a sandbox's life, since a new one would last little longer.
 */
export function isExpiring(
  { handle, createdAt }: Pick<SandboxRow, "handle" | "createdAt">,
  now: number,
  request?: OperationRow["request"],
): boolean {
  if (!handle?.expiresAt) return false;
  const expiresAt = Date.parse(handle.expiresAt);
  const runMs = request && "timeoutSeconds" in request ? request.timeoutSeconds * 1000 : 0;
  return expiresAt - now <= Math.min(runMs + RELEASE_MS, (expiresAt - createdAt) / 2);
}

/** The `expiresAt` of a sandbox's view. */
export function expiryOf({ open, handle }: Pick<SandboxRow, "open" | "handle">): { expiresAt?: string } {
  return open && handle?.expiresAt ? { expiresAt: handle.expiresAt } : {};
}

/** The `deadline` of a hold's view. */
export async function deadlineOf(db: Db, { open, sandboxId }: HoldRow): Promise<{ deadline?: string }> {
  if (!open || sandboxId === null) return {};
  const query = db.selectFrom("sandboxes").select(["open", "handle"]).where("id", "=", sandboxId);
  const sandbox = await query.executeTakeFirst();
  const deadline = sandbox && expiryOf(sandbox).expiresAt;
  return deadline ? { deadline } : {};
}
