// A stand-in for Daytona on loopback, written from its documented routes and published server. It is not the hosted service.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Image } from "./machine.js";
import { type FakeSandbox, Provider, Refusal } from "./provider.js";
import { type Answer, answer, type FakeRequest, type Route, readRequest } from "./routes.js";

const ORGANIZATION = "org-main";

/** Stands between a request and its answer. Throwing a `Refusal` answers with it; any other error resets. */
export type Fault = (request: FakeRequest, proceed: () => Promise<Answer>) => Promise<Answer>;

export interface DaytonaOptions {
  /** Added to every request. */
  latencyMs?: number;
  /** Snapshots by name, besides the default one and `bare`, which has no Node. */
  images?: Record<string, Image>;
}

export type DaytonaStandIn = Awaited<ReturnType<typeof startDaytona>>;

/** Put `environment` in a service's config and `env` in its variables. Needs bubblewrap. Call `close` after. */
export async function startDaytona({ latencyMs = 0, images }: DaytonaOptions = {}) {
  const folder = await mkdtemp(join(tmpdir(), "handoff-daytona-"));
  const provider = new Provider(folder, { default: {}, bare: { node: false }, ...images });
  const keys = new Map<string, string>();
  const requests: { route: Route; sandbox: string }[] = [];
  const faults = new Set<{ routes: Route[]; fault: Fault; left: number }>();

  async function respond(request: FakeRequest): Promise<Answer> {
    requests.push({ route: request.route, sandbox: request.sandbox });
    if (latencyMs > 0) await sleep(latencyMs);
    let proceed = () => answer(provider, url, request);
    for (const entry of [...faults].filter(({ routes }) => routes.includes(request.route))) {
      if (--entry.left === 0) faults.delete(entry);
      const inner = proceed;
      proceed = () => entry.fault(request, inner);
    }
    try {
      return await proceed();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const { status, headers, message } = error;
      return { status, headers, body: { statusCode: status, message } };
    }
  }

  const server = createServer(async (message, response) => {
    try {
      const { status, headers, body } = await respond(await readRequest(message, keys));
      const raw = Buffer.isBuffer(body);
      response.writeHead(status, { "content-type": raw ? "application/octet-stream" : "application/json", ...headers });
      response.end(raw ? body : JSON.stringify(body));
    } catch {
      response.destroy();
    }
  });
  server.keepAliveTimeout = 60_000;
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

  function issueKey(organization = ORGANIZATION): string {
    const key = `key-${randomUUID()}`;
    keys.set(key, organization);
    return key;
  }

  return {
    environment: { adapter: "daytona" as const, apiUrl: `${url}/api` },
    env: { DAYTONA_API_KEY: issueKey() },
    provider,
    /** Every request so far, oldest first. */
    requests,
    issueKey,

    /** Applies a fault to the next `times` requests on these routes. Calling the result ends it sooner. */
    inject(routes: Route | Route[], fault: Fault, times = Infinity): () => void {
      const entry = { routes: [routes].flat(), fault, left: times };
      faults.add(entry);
      return () => faults.delete(entry);
    },

    /** A running sandbox that someone other than Handoff made. */
    async callerSandbox(labels: Record<string, string>, image: Image = {}): Promise<FakeSandbox> {
      const sandbox = provider.create(ORGANIZATION, { labels }, image);
      await sandbox.settled;
      return sandbox;
    },

    async close(): Promise<void> {
      server.close().closeAllConnections();
      await provider.close();
    },
  };
}
