import { createCipheriv, createDecipheriv, createHash, randomBytes } from "node:crypto";
import { deleteCookie, getCookie, setCookie } from "hono/cookie";
import { HOME } from "./links.js";
import type { Call } from "./visit.js";

export interface Session {
  key: string;
  token: string;
  expiresAtMs: number;
}

/** Long enough for a shift on call; a copied cookie is good for no longer. */
const SESSION_SECONDS = 12 * 3600;
const CIPHER = "aes-256-gcm";
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const COOKIE = { path: HOME, httpOnly: true, sameSite: "Strict" } as const;

/** A session lives only in its cookie, so any API process can serve it. It is encrypted, since it holds an API key. */
export class SessionCookie {
  readonly #secret: Buffer;
  readonly #name: string;

  constructor(secret: string) {
    this.#secret = Buffer.from(secret, "hex");
    // Cookies ignore ports, so two services on one host would otherwise sign each other's users out.
    this.#name = `handoff_${createHash("sha256").update(secret).digest("hex").slice(0, 8)}`;
  }

  start(c: Call, key: string, nowMs: number): void {
    const session: Session = {
      key,
      token: randomBytes(16).toString("hex"),
      expiresAtMs: nowMs + SESSION_SECONDS * 1000,
    };
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, this.#secret, nonce);
    const sealed = [nonce, cipher.update(JSON.stringify(session)), cipher.final(), cipher.getAuthTag()];
    // Behind a TLS proxy this request is plain HTTP, but the browser says what it was talking to.
    const secure = (c.req.header("origin") ?? c.req.url).startsWith("https:");
    setCookie(c, this.#name, Buffer.concat(sealed).toString("base64url"), {
      ...COOKIE,
      secure,
      maxAge: SESSION_SECONDS,
    });
  }

  read(c: Call, nowMs: number): Session | undefined {
    const sealed = Buffer.from(getCookie(c, this.#name) ?? "", "base64url");
    if (sealed.length <= NONCE_BYTES + TAG_BYTES) return undefined;
    const decipher = createDecipheriv(CIPHER, this.#secret, sealed.subarray(0, NONCE_BYTES));
    decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
    const plain = decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES));
    try {
      decipher.final();
    } catch {
      return undefined;
    }
    const session: Session = JSON.parse(plain.toString());
    return session.expiresAtMs > nowMs ? session : undefined;
  }

  end(c: Call): void {
    deleteCookie(c, this.#name, COOKIE);
  }
}
