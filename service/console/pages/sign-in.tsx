import { href } from "../links.js";
import { Form } from "../parts/elements.js";
import { page } from "../parts/layout.js";
import { Notice, type Refusal, Refused } from "../parts/status.js";
import type { Call } from "../visit.js";

export function signInPage(
  c: Call,
  { next, unsent, problem }: { next: string; unsent?: boolean; problem?: Refusal },
): Response | Promise<Response> {
  return page(
    c,
    { title: "Sign in", status: problem?.status, narrow: true },
    <Form action={href(["sign-in"])} carries={{ next }} class="card stack sign-in">
      <h1>Sign in</h1>
      {unsent && (
        <Notice tone="warn" id="unsent">
          <strong>Your session had ended, so nothing was done.</strong> Sign in to go back and press again.
        </Notice>
      )}
      {problem && <Refused problem={problem} />}
      {/* What a password manager files the key under. */}
      <input autocomplete="username" value="API key" hidden />
      <label>
        API key <input type="password" name="key" required autofocus autocomplete="current-password" />
      </label>
      <button type="submit" class="button primary">
        Sign in
      </button>
      <p class="quiet">
        The first <code>handoff serve</code> prints a key. To make another, run{" "}
        <code>handoff keys create --role operator</code>.
      </p>
      {/* A link from a chat or an alert arrives without the cookie, which is SameSite=Strict. */}
      {c.req.header("sec-fetch-site") === "cross-site" && <a href={next}>Already signed in? Continue</a>}
    </Form>,
  );
}
