import { createHmac } from "node:crypto";
import { lookup } from "node:dns";
import * as http from "node:http";
import * as https from "node:https";
import type { LookupFunction } from "node:net";
import { codeOf, type Failure, failureOf, HandoffError, messageOf } from "../../common/errors.js";
import type { Config } from "../app/config.js";
import type { WebhookRow } from "../ledger/tables.js";
import { addressForbidden, assertLiteralAllowed, mayConnect } from "./address.js";
import { SECRET_PREFIX } from "./webhooks.js";

/** An answer's body is read only to reuse its connection, and is never kept. */
const MAX_ANSWER_BYTES = 64 * 1024;

export interface Message {
  id: string;
  body: string;
}

export interface Outcome {
  status: number | null;
  error: Failure | null;
}

/** The socket connects to what this returns, so a name cannot resolve one way for the check and another for the use. */
function checkedLookup(allowHosts: readonly string[]): LookupFunction {
  return (host, options, answer) =>
    lookup(host, { ...options, all: true }, (error, found) => {
      if (error) return answer(error, []);
      const allowed = found.filter(({ address }) => mayConnect(host, address, allowHosts));
      const [first] = allowed;
      if (!first) return answer(addressForbidden(host) as NodeJS.ErrnoException, []);
      return options.all ? answer(null, allowed) : answer(null, first.address, first.family);
    });
}

/** Posts messages to one webhook, in the Standard Webhooks format, over a connection that stays open. */
export class Sender {
  readonly #url: URL;
  readonly #key: Buffer;
  readonly #settings: Config["webhooks"];
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;

  constructor({ url, secret }: WebhookRow, settings: Config["webhooks"]) {
    this.#url = new URL(url);
    this.#key = Buffer.from(secret.slice(SECRET_PREFIX.length), "base64");
    this.#settings = settings;
    this.#protocol = this.#url.protocol === "https:" ? https : http;
    this.#agent = new this.#protocol.Agent({ keepAlive: true, lookup: checkedLookup(settings.allowHosts) });
  }

  /** Throws only if `stop` fires. */
  async send(message: Message, stop: AbortSignal): Promise<Outcome> {
    const { allowHosts, timeoutSeconds } = this.#settings;
    try {
      assertLiteralAllowed(this.#url, allowHosts);
      const status = await this.#post(message, stop, timeoutSeconds);
      if (status >= 200 && status < 300) return { status, error: null };
      const redirect = status >= 300 && status < 400 ? ", and redirects are not followed" : "";
      return { status, error: { code: "delivery_refused", message: `the receiver answered ${status}${redirect}` } };
    } catch (error) {
      stop.throwIfAborted();
      if (error instanceof HandoffError) return { status: null, error: failureOf(error, "delivery_failed") };
      // The system's own message has the address that was tried.
      const cause = `the receiver could not be reached (${codeOf(error) ?? messageOf(error)})`;
      return { status: null, error: { code: "delivery_failed", message: cause } };
    }
  }

  close(): void {
    this.#agent.destroy();
  }

  #post({ id, body }: Message, signal: AbortSignal, timeoutSeconds: number): Promise<number> {
    // Signed afresh for each attempt, since receivers refuse an old timestamp.
    const timestamp = Math.floor(Date.now() / 1000);
    const signature = createHmac("sha256", this.#key).update(`${id}.${timestamp}.${body}`).digest("base64");
    const headers = {
      "content-type": "application/json",
      "content-length": Buffer.byteLength(body),
      "user-agent": "Handoff",
      "webhook-id": id,
      "webhook-timestamp": timestamp,
      "webhook-signature": `v1,${signature}`,
    };
    return new Promise((resolve, reject) => {
      let status: number | undefined;
      let cause: unknown = new Error("it closed the connection");
      const request = this.#protocol.request(this.#url, { method: "POST", headers, signal, agent: this.#agent });
      const timer = setTimeout(
        () => request.destroy(new HandoffError("delivery_timeout", `no answer came within ${timeoutSeconds} s`)),
        timeoutSeconds * 1000,
      );
      request.on("response", (response) => {
        status = response.statusCode;
        let received = 0;
        response.on("data", (chunk: Buffer) => {
          received += chunk.length;
          if (received > MAX_ANSWER_BYTES) request.destroy();
        });
        // The status has decided already.
        response.on("error", () => {});
      });
      request.on("error", (error) => {
        cause = error;
      });
      request.on("close", () => {
        clearTimeout(timer);
        if (status === undefined) reject(cause);
        else resolve(status);
      });
      request.end(body);
    });
  }
}
