// A stand-in for E2B on loopback, written from its published server, daemon and SDK. It is not the hosted service.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtemp } from "node:fs/promises";
import { createServer, request as forward, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { removeFolder } from "../daytona/machine.js";
import type { Template } from "./machine.js";
import { type Creation, Provider, Refusal } from "./provider.js";
import { type Answer, control, type Route, routeOf } from "./routes.js";

const TEAM = "team-main";

/** Stands between a request and its answer. Throwing a `Refusal` answers with it; any other error resets. */
export type Fault = (proceed: () => Promise<Answer>) => Promise<Answer>;

export type E2bStandIn = Awaited<ReturnType<typeof startE2b>>;

/**
 * Put `environment` in a service's config and `env` in its variables. It has the templates `base` and `bare`, which
 * has no Node. Needs bubblewrap. Call `close` after.
 */
export async function startE2b() {
  const provider = new Provider(await mkdtemp(join(tmpdir(), "handoff-e2b-")), { base: {}, bare: { node: false } });
  const teams = new Map<string, string>();
  const requests: Route[] = [];
  const faults = new Set<{ route: Route; fault: Fault; left: number }>();

  /** E2B's proxy, which knows only running sandboxes. */
  async function proxy({ method, url: path, headers }: IncomingMessage, bytes: Buffer): Promise<Answer> {
    const sandbox = provider.sandboxes.get(`${headers["e2b-sandbox-id"]}`);
    if (sandbox?.state !== "running") throw new Refusal(502, "The sandbox was not found");
    const sent = forward({ socketPath: sandbox.machine.socket, method, path, headers, agent: false }).end(bytes);
    const [body] = await once(sent, "response");
    sent.on("error", () => {});
    const { connection: _, ...own } = body.headers;
    return { status: body.statusCode, headers: own, body };
  }

  async function respond(message: IncomingMessage): Promise<Answer> {
    const { pathname, searchParams: query } = new URL(`${message.url}`, url);
    const { route, id, isControl } = routeOf(`${message.method}`, pathname);
    const [bytes, team] = [await buffer(message), teams.get(`${message.headers["x-api-key"]}`)];
    requests.push(route);
    const proceed = () =>
      isControl
        ? control(provider, { route, id, team, query, body: JSON.parse(`${bytes}` || "{}") })
        : proxy(message, bytes);
    const entry = [...faults].find((candidate) => candidate.route === route);
    if (entry && --entry.left === 0) faults.delete(entry);
    return entry ? entry.fault(proceed) : proceed();
  }

  const server = createServer(async (message, response) => {
    try {
      const { status, headers, body } = await respond(message).catch((error): Answer => {
        if (!(error instanceof Refusal)) throw error;
        return { status: error.status, body: { code: error.status, message: error.message } };
      });
      response.writeHead(status, { "content-type": "application/json", ...headers });
      if (body instanceof Readable) await pipeline(body, response);
      else response.end(JSON.stringify(body));
    } catch {
      response.destroy();
    }
  });
  server.keepAliveTimeout = 60_000;
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

  function issueKey(team = TEAM): string {
    const key = `e2b_${randomBytes(20).toString("hex")}`;
    teams.set(key, team);
    return key;
  }

  return {
    environment: { adapter: "e2b" as const, template: "base", apiUrl: url, sandboxUrl: url },
    env: { E2B_API_KEY: issueKey() },
    provider,
    /** Every request so far, oldest first. */
    requests,
    issueKey,

    /** Applies a fault to the next `times` requests on a route. Calling the result ends it sooner. */
    inject(route: Route, fault: Fault, times = Infinity): () => void {
      const entry = { route, fault, left: times };
      faults.add(entry);
      return () => faults.delete(entry);
    },

    /** A running sandbox that someone other than Handoff made. */
    callerSandbox: (creation: Partial<Creation>, template: Template = {}) =>
      provider.create(TEAM, { templateID: "base", timeout: 600, ...creation }, template),

    async close(): Promise<void> {
      server.close().closeAllConnections();
      await Promise.all([...provider.sandboxes.values()].map((sandbox) => provider.kill(sandbox)));
      await removeFolder(provider.folder);
    },
  };
}
