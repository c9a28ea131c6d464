import { randomBytes } from "node:crypto";
import type { Context } from "../app/context.js";

/** 256 random bits in hex, made on first use. In the ledger, so that every API process honours what another issued. */
export async function sharedSecret({ ledger }: Context, purpose: "link" | "session"): Promise<string> {
  const key = `${purpose}Secret`;
  const query = ledger.db.selectFrom("meta").select("value").where("key", "=", key);
  const stored = await query.executeTakeFirst();
  if (stored) return stored.value;
  const made = { key, value: randomBytes(32).toString("hex") };
  await ledger.write(`${purpose}.secret`, ({ db }) =>
    db
      .insertInto("meta")
      .values(made)
      .onConflict((conflict) => conflict.doNothing())
      .execute(),
  );
  return (await query.executeTakeFirstOrThrow()).value;
}
