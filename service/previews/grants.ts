import { HandoffError } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import type { Context } from "../app/context.js";
import { isLive as isKeyLive } from "../keys/keys.js";
import type { PreviewRow } from "../ledger/tables.js";
import { newToken } from "./hosts.js";

/** For this long an expired preview can still say that it has expired. */
const KEPT_AFTER_EXPIRY_MS = 86_400_000;

/** Returns the token. The ledger keeps only its hash, as it does of a key. */
export async function grant({ ledger }: Context, row: Omit<PreviewRow, "hash">): Promise<string> {
  const token = newToken();
  await ledger.write("preview.create", async ({ db, now }) => {
    await db
      .deleteFrom("previews")
      .where("expiresAt", "<", now - KEPT_AFTER_EXPIRY_MS)
      .execute();
    await db
      .insertInto("previews")
      .values({ ...row, hash: sha256(token) })
      .execute();
  });
  return token;
}

/** Never cached, so that a revocation holds at once in every process. */
export async function grantOf(context: Context, token: string): Promise<PreviewRow> {
  const previews = context.ledger.db.selectFrom("previews").selectAll();
  const row = await previews.where("hash", "=", sha256(token)).executeTakeFirst();
  if (!row || (row.keyId !== null && !(await isKeyLive(context, row.keyId)))) {
    throw new HandoffError("preview_not_found", "there is no preview at this address, or it was revoked");
  }
  if (context.now() >= row.expiresAt) {
    throw new HandoffError("preview_expired", "this preview has expired; `handoff preview` makes another");
  }
  return row;
}
