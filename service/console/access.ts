import { createHash, timingSafeEqual } from "node:crypto";
import { HandoffError, hasCode } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { HandoffClient } from "../client/client.js";
import { HOME, href } from "./links.js";
import { signInPage } from "./pages/sign-in.js";
import { SessionCookie } from "./session.js";
import { attempt, type Call, type Env, field, query, REFRESH_HEADER, type Routes } from "./visit.js";

export interface AccessOptions {
  /** The API's own `fetch`. */
  api(request: Request, env: Env["Bindings"]): Response | Promise<Response>;
  /** The same in every API process. */
  secret(): Promise<string>;
  now(): number;
  publicUrl?: string;
}

const SIGN_IN_BYTES = 128 * 1024;
/** A merge sends a choice for every conflicting path. */
const FORM_BYTES = 4 * MIB;
const OWN_PAGE = /^\/console[/?][!-~]*$/;

/** Adds signing in and out. Every route added after this needs a session, and every POST its token. */
export function addAccess(routes: Routes, options: AccessOptions): void {
  const cookie = async (): Promise<SessionCookie> => new SessionCookie(await options.secret());

  routes.get("/sign-in", (c) =>
    signInPage(c, { next: ownPage(query(c, "next")), unsent: query(c, "unsent") !== undefined }),
  );

  routes.post("/sign-in", async (c) => {
    assertOwnOrigin(c, options.publicUrl);
    c.set("form", await formOf(c, SIGN_IN_BYTES));
    const [key, next] = [field(c, "key")?.trim() ?? "", ownPage(field(c, "next"))];
    const answer = /^[!-~]+$/.test(key) ? await attempt(clientFor(c, key, options).whoami()).catch(refused) : undefined;
    if (!answer?.value) return signInPage(c, { next, problem: answer?.problem ?? NOT_A_KEY });
    (await cookie()).start(c, key, options.now());
    return c.redirect(next, 303);
  });

  routes.use(async (c, next) => {
    const reading = c.req.method === "GET" || c.req.method === "HEAD";
    if (!reading) assertOwnOrigin(c, options.publicUrl);
    const sessions = await cookie();
    const session = sessions.read(c, options.now());
    // A page that refreshes itself names its session. It must not fill up with what a later sign-in may see.
    if (!session || !isSame(c.req.header(REFRESH_HEADER) ?? session.token, session.token)) return toSignIn(c);
    const client = clientFor(c, session.key, options);
    // Asked on every request, so that revoking a key ends its sessions at once.
    const identity = await client.whoami().catch(refused);
    if (!identity) {
      sessions.end(c);
      return toSignIn(c);
    }
    c.set("client", client);
    c.set("visit", { identity, token: session.token });
    if (!reading) {
      c.set("form", await formOf(c, FORM_BYTES));
      if (!isSame(field(c, "token") ?? "", session.token)) throw forged("it is not from this session");
    }
    return next();
  });

  routes.post("/sign-out", async (c) => {
    (await cookie()).end(c);
    return c.redirect(href(["sign-in"]), 303);
  });
}

const NOT_A_KEY = { status: 401, code: "unauthorized", detail: "That key is unknown, revoked or expired." };

function refused(error: unknown): undefined {
  if (!hasCode(error, "unauthorized")) throw error;
}

function clientFor(c: Call, apiKey: string, { api }: AccessOptions): HandoffClient {
  return new HandoffClient({
    url: new URL(c.req.url).origin,
    apiKey,
    // A person would rather see a fault than a page that hangs.
    resendSeconds: 0,
    // The socket gives the API the caller's address. With a body, the API would read the browser's in place of ours.
    fetch: (url, init) => api(new Request(url, init), init.method === "GET" ? { incoming: c.env.incoming } : {}),
  });
}

function toSignIn(c: Call): Response {
  const sentForm = c.req.method === "POST" && c.req.path !== href(["sign-out"]);
  // A form is never sent again for its sender, so the way back is to the page that it was on.
  const address = c.req.method === "GET" ? c.req.url : sentForm && c.req.header("referer");
  const { pathname = HOME, search = "" } = address && URL.canParse(address) ? new URL(address) : {};
  const next = pathname === HOME ? undefined : pathname + search;
  return c.redirect(href(["sign-in"], { next, unsent: sentForm ? 1 : undefined }), 303);
}

function ownPage(address: string | undefined): string {
  return address && OWN_PAGE.test(address) ? address : HOME;
}

/** SameSite alone would trust other ports and sibling domains, and does nothing for the sign-in form. */
function assertOwnOrigin(c: Call, publicUrl: string | undefined): void {
  const [site, origin = ""] = [c.req.header("sec-fetch-site"), c.req.header("origin")];
  const own = [new URL(c.req.url).origin, publicUrl && new URL(publicUrl).origin];
  // Browsers send Sec-Fetch-Site only over HTTPS and to loopback.
  if (site ? site !== "same-origin" : !own.includes(origin)) {
    throw forged("it came from another origin (behind a proxy, set `publicUrl`)");
  }
}

function forged(why: string): HandoffError {
  return new HandoffError("form_forbidden", `nothing was done with this form, because ${why}; reload the page`);
}

function isSame(given: string, expected: string): boolean {
  const hashed = (text: string): Buffer => createHash("sha256").update(text).digest();
  return timingSafeEqual(hashed(given), hashed(expected));
}

async function formOf(c: Call, limitBytes: number): Promise<URLSearchParams> {
  // Browsers state a form's length, and Node holds the body to it.
  if (!(Number(c.req.header("content-length")) <= limitBytes)) {
    throw new HandoffError("limit_exceeded", `a form must state its length, of at most ${limitBytes} bytes`);
  }
  return new URLSearchParams(await c.req.text());
}
