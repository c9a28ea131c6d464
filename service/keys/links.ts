import { createHmac, timingSafeEqual } from "node:crypto";
import type { Context } from "../app/context.js";
import { sharedSecret } from "./shared-secret.js";

/** The one file that a link opens. */
export interface Grant {
  tenant: string;
  workspace: string;
  /** Keeps the link from opening a later workspace of the same name. */
  workspaceId: string;
  version: number;
  path: string;
  /** The key that made it; null for one made in process. */
  keyId: string | null;
  expiresAtMs: number;
}

// The signature is hex so that the token never ends in a mark that a chat program would take for punctuation.
async function signed(context: Context, payload: string): Promise<string> {
  const signature = createHmac("sha256", await sharedSecret(context, "link")).update(payload);
  return `${payload}.${signature.digest("hex")}`;
}

export function tokenFor(context: Context, grant: Grant): Promise<string> {
  return signed(context, Buffer.from(JSON.stringify(grant)).toString("base64url"));
}

/** Undefined unless this service signed exactly this token. It may have expired. */
export async function grantOf(context: Context, token: string): Promise<Grant | undefined> {
  const [payload = ""] = token.split(".", 1);
  const [given, expected] = [Buffer.from(token), Buffer.from(await signed(context, payload))];
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) return undefined;
  return JSON.parse(Buffer.from(payload, "base64url").toString());
}
