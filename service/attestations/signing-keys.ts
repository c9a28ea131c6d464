import { generateKeyPairSync } from "node:crypto";
import { isoTime } from "../../common/time.js";
import { sha256 } from "../../exporters/format/digest.js";
import type { SigningKey } from "../api/attestations.js";
import type { Context } from "../app/context.js";
import type { Db } from "../ledger/database.js";
import { NO_WORKSPACE } from "../ledger/records.js";
import type { PublicKeyRow, SigningKeyRow } from "../ledger/tables.js";

type CurrentKey = SigningKeyRow & { privateKey: string };

function findCurrent(db: Db): Promise<CurrentKey | undefined> {
  const withPrivateKey = db.selectFrom("signingKeys").selectAll().where("privateKey", "is not", null);
  return withPrivateKey.$narrowType<{ privateKey: string }>().executeTakeFirst();
}

/** Adds a key, and forgets the private half of every earlier one. A key that is known already changes nothing. */
export async function addSigningKey(db: Db, key: PublicKeyRow, privateKey: string | null): Promise<void> {
  const insert = db.insertInto("signingKeys").values({ ...key, privateKey });
  const added = await insert.onConflict((conflict) => conflict.doNothing()).executeTakeFirstOrThrow();
  if (added.numInsertedOrUpdatedRows === 0n) return;
  await db.updateTable("signingKeys").set({ privateKey: null }).where("id", "!=", key.id).execute();
}

/** The store is told only the public half, so a rebuilt ledger still lists the key and never signs with it again. */
async function makeKey({ ledger, journal }: Context, { replacing }: { replacing: boolean }): Promise<CurrentKey> {
  const made = await ledger.write("signingKey.create", async (tx) => {
    await tx.dialect.exclusive(tx.db, "signing key");
    const current = await findCurrent(tx.db);
    if (current && !replacing) return current;
    const pair = generateKeyPairSync("ed25519");
    const key = {
      id: sha256(pair.publicKey.export({ type: "spki", format: "der" })),
      publicKey: pair.publicKey.export({ type: "spki", format: "pem" }).toString(),
      createdAt: tx.now,
    };
    const privateKey = pair.privateKey.export({ type: "pkcs8", format: "pem" }).toString();
    await addSigningKey(tx.db, key, privateKey);
    tx.record(NO_WORKSPACE, { type: "signingKey", signingKey: key });
    return { ...key, privateKey };
  });
  await journal.tryFlush(NO_WORKSPACE);
  return made;
}

/** The first use makes one. */
export async function currentSigningKey(context: Context): Promise<CurrentKey> {
  return (await findCurrent(context.ledger.db)) ?? makeKey(context, { replacing: false });
}

export async function rotateSigningKey(context: Context): Promise<SigningKey> {
  return viewKey(await makeKey(context, { replacing: true }));
}

/** The current one, then the earlier ones from newest to oldest. */
export async function listSigningKeys(context: Context): Promise<SigningKey[]> {
  await currentSigningKey(context);
  const rows = await context.ledger.db.selectFrom("signingKeys").selectAll().orderBy("createdAt", "desc").execute();
  return rows.map(viewKey).sort((a, b) => Number(b.current) - Number(a.current));
}

function viewKey({ id, publicKey, privateKey, createdAt }: SigningKeyRow): SigningKey {
  return { id, publicKey, current: privateKey !== null, createdAt: isoTime(createdAt) };
}
