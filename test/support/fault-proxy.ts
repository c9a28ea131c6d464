import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type IncomingMessage, request, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export interface Message {
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export interface Answer extends Message {
  status: number;
}

/** One request, read whole. A fault may change it, pass it on or not, and answer as it likes. */
export interface Exchange extends Message {
  method: string;
  url: string;
  response: ServerResponse;
  /** Sends the request to the real server. */
  forward(): Promise<Answer>;
  answer(answer: Answer): void;
}

export type Fault = (exchange: Exchange) => unknown;

export const passOn: Fault = async (exchange) => exchange.answer(await exchange.forward());

export const loseReply: Fault = async (exchange) => {
  await exchange.forward();
  exchange.response.destroy();
};

export function refuse(status: number, code: string): Fault {
  const body = Buffer.from(`<Error><Code>${code}</Code><Message>refused by the proxy</Message></Error>`);
  return (exchange) => exchange.answer({ status, headers: {}, body });
}

/** Sends the headers and this share of the body, then closes the connection or goes silent. */
export function sendPart(share: number, then: "close" | "stall"): Fault {
  return async ({ forward, response }) => {
    const { status, headers, body } = await forward();
    response.writeHead(status, headers).flushHeaders();
    response.write(body.subarray(0, Math.floor(body.length * share)));
    if (then === "close") response.socket?.end();
  };
}

/** An HTTP proxy in front of a test's own server. It keeps the Host header, so signatures stay valid. */
export async function faultProxy(target: string) {
  const rules: { matches: (exchange: Exchange) => boolean; fault: Fault; left: number }[] = [];
  /** `METHOD status` of every request that reached the real server. */
  const forwarded: string[] = [];

  const handle = async (incoming: IncomingMessage, response: ServerResponse) => {
    const exchange: Exchange = {
      method: incoming.method as string,
      url: incoming.url as string,
      headers: { ...incoming.headers },
      body: await buffer(incoming),
      response,
      async forward() {
        const { method, url: path, headers, body } = exchange;
        const outgoing = request(target, { method, path, headers, agent: false }).on("error", () => {});
        const [reply] = await once(outgoing.end(body), "response");
        forwarded.push(`${method} ${reply.statusCode}`);
        return { status: reply.statusCode, headers: reply.headers, body: await buffer(reply) };
      },
      answer: ({ status, headers, body }) => void response.writeHead(status, headers).end(body),
    };
    const rule = rules.find(({ matches, left }) => left > 0 && matches(exchange));
    if (rule) rule.left--;
    await (rule?.fault ?? passOn)(exchange);
  };
  const server = createServer((incoming, response) => handle(incoming, response).catch(() => response.destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());

  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    forwarded,
    /** Applies a fault to the next `times` requests whose `METHOD /path?query` matches. */
    inject(pattern: RegExp, fault: Fault, times = Number.POSITIVE_INFINITY) {
      rules.push({ matches: ({ method, url }) => pattern.test(`${method} ${url}`), fault, left: times });
    },
    heal() {
      rules.length = 0;
    },
  };
}
