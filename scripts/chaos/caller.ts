import { once } from "node:events";
import { Agent, type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const RESEND_MS = 300;
export const WAIT_SECONDS = 2;
const SILENT_MS = (WAIT_SECONDS + 2) * 1000;

export interface Sending {
  method?: string;
  key?: string;
  body?: object | string;
  /** The code of a refusal which says that an earlier attempt arrived. */
  repeated?: string;
}

/** Sends each request again until there is an answer, as a careful caller would. */
export class Caller {
  readonly #agent = new Agent({ keepAlive: true });

  constructor(
    private readonly url: string,
    private readonly apiKey: string,
    private readonly isLive: () => boolean,
  ) {}

  /** Undefined once the run has been given up. */
  async insist<Answer>(path: string, sending: Sending = {}): Promise<Answer | undefined> {
    for (; this.isLive(); await sleep(RESEND_MS)) {
      const answer = await this.#send(path, sending).catch(() => this.#dropUnused());
      if (!answer || answer.status >= 500) continue;
      const body = JSON.parse(answer.text);
      if (answer.status < 300 || body.code === sending.repeated) return body;
      throw new Error(`${path} was refused: ${answer.text}`);
    }
    return undefined;
  }

  close(): void {
    this.#agent.destroy();
  }

  async #send(path: string, { method = "GET", key, body }: Sending): Promise<{ status: number; text: string }> {
    const headers = { authorization: `Bearer ${this.apiKey}`, ...(key && { "idempotency-key": key }) };
    const sent = request(`${this.url}/v1${path}`, { method, headers, agent: this.#agent, timeout: SILENT_MS });
    sent.on("error", () => {}).on("timeout", () => sent.destroy());
    const [response] = await once(sent.end(typeof body === "object" ? JSON.stringify(body) : body), "response");
    return { status: (response as IncomingMessage).statusCode ?? 0, text: await text(response) };
  }

  #dropUnused(): undefined {
    for (const socket of Object.values(this.#agent.freeSockets).flat()) socket?.destroy();
  }
}
