import { setMaxListeners } from "node:events";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { HandoffError, hasCode } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import { RunnerClient } from "../../sandbox-adapters/runner-client.js";
import type { Preview, RevokedPreviews, ValidPreviewRequest } from "../api/preview.js";
import { operationRequest } from "../api/requests.js";
import type { Context } from "../app/context.js";
import type { Actor, PreviewMaker } from "../app/service.js";
import type { ProcessRow } from "../ledger/tables.js";
import { approvalPolicyOf } from "../operations/guards/binding.js";
import { findProcess, isLive, keepInUse } from "../sandboxes/processes/rows.js";
import { findSandbox } from "../sandboxes/rows.js";
import { findWorkspace } from "../workspaces/rows.js";
import { grant, grantOf } from "./grants.js";
import { type PreviewAddress, previewUrl } from "./hosts.js";
import type { Upstream } from "./proxy.js";
import { Tunnel } from "./tunnel.js";

/** How long a WebSocket can outlast its preview's expiry or revocation. Each check is a query for each preview in use. */
const RECHECK_MS = 2000;
const KEEP_IN_USE_EVERY_MS = 60_000;
/** A tunnel that is not told in this time ends by itself later. */
const CLOSE_MS = 2000;
const LISTED_PORTS = 10;

interface Link {
  tunnel: Promise<Tunnel>;
  keptInUseAt?: number;
}

/** Makes previews, and connects their visitors. It has one tunnel to each process that is being visited. */
export class Previews {
  readonly #context: Context;
  readonly #closed = new AbortController();
  /** By process. */
  readonly #links = new Map<string, Link>();
  /** The open connections, by token. */
  readonly #visits = new Map<string, Set<Duplex>>();
  readonly #recheck = setInterval(() => this.#cutRevoked(), RECHECK_MS).unref();

  constructor(context: Context) {
    this.#context = context;
    setMaxListeners(0, this.#closed.signal);
  }

  async create({ actor, keyId, serviceUrl }: PreviewMaker, id: string, request: ValidPreviewRequest): Promise<Preview> {
    const context = this.#context;
    const process = await findProcess(context.ledger.db, actor.tenant, id);
    await assertMayPreview(context, actor, process);
    const listening = (): Promise<number[]> => this.#tunnelTo(process).then((tunnel) => tunnel.ports());
    // A tunnel that nobody was using may have ended unnoticed.
    const ports = await listening().catch((error) =>
      hasCode(error, "tunnel_closed") ? listening() : Promise.reject(error),
    );
    const port = choosePort(process, request.port, ports);
    const expiresAt = context.now() + Math.ceil(request.ttlSeconds * 1000);
    const { tenant, workspaceId } = process;
    const keepHost = request.keepHost ? 1 : 0;
    const token = await grant(context, { tenant, workspaceId, processId: id, port, keepHost, keyId, expiresAt });
    // In process it is served on loopback, where `previewDomain` does not lead.
    const url = previewUrl(keyId === null ? {} : context.config, token, serviceUrl);
    return { url, process: id, port, expiresAt: isoTime(expiresAt) };
  }

  async revoke(actor: Actor, id: string): Promise<RevokedPreviews> {
    const { ledger } = this.#context;
    await findProcess(ledger.db, actor.tenant, id);
    const { numDeletedRows } = await ledger.write("preview.revoke", ({ db }) =>
      db.deleteFrom("previews").where("processId", "=", id).executeTakeFirstOrThrow(),
    );
    return { revoked: Number(numDeletedRows) };
  }

  /** A new connection to the port that this address leads to. */
  async connect({ token, url }: PreviewAddress): Promise<Upstream> {
    const context = this.#context;
    const { tenant, processId, port, keepHost } = await grantOf(context, token);
    const process = await findProcess(context.ledger.db, tenant, processId);
    const tunnel = await this.#tunnelTo(process);
    const limit = context.config.limits.previewConnections;
    if (tunnel.connections >= limit) {
      throw new HandoffError("preview_limit", `${limit} preview connections to this process are open already`);
    }
    const connection = tunnel.connect(port);
    const visits = this.#visits.get(token) ?? new Set();
    this.#visits.set(token, visits.add(connection));
    connection.once("close", () => visits.delete(connection) && visits.size === 0 && this.#visits.delete(token));
    return { connection, outside: url, port, keepHost: keepHost === 1 };
  }

  async close(): Promise<void> {
    clearInterval(this.#recheck);
    const told = Promise.allSettled([...this.#links.values()].map(async ({ tunnel }) => (await tunnel).close()));
    await Promise.race([told, sleep(CLOSE_MS, undefined, { ref: false })]);
    this.#closed.abort();
  }

  #tunnelTo(process: ProcessRow): Promise<Tunnel> {
    if (!isLive(process)) throw new HandoffError("process_ended", "the process has ended");
    let link = this.#links.get(process.id);
    if (!link) {
      const forget = (): void => void this.#links.delete(process.id);
      link = { tunnel: this.#open(process, forget) };
      link.tunnel.catch(forget);
      this.#links.set(process.id, link);
    }
    const now = this.#context.now();
    if (now - (link.keptInUseAt ?? 0) >= KEEP_IN_USE_EVERY_MS) {
      link.keptInUseAt = now;
      keepInUse(this.#context, process).catch((error) => this.#context.log.warn({ error }, "preview not noted as use"));
    }
    return link.tunnel;
  }

  async #open({ id, tenant, sandboxId }: ProcessRow, onEnd: () => void): Promise<Tunnel> {
    const { ledger, environments } = this.#context;
    const { definition, handle } = await findSandbox(ledger.db, sandboxId, tenant);
    if (!handle) throw new Error(`sandbox ${sandboxId} has no handle`);
    // Not a `SandboxConnection`, which would let a visitor restart a sandbox that has stopped.
    return Tunnel.open(
      new RunnerClient(await environments.adapter(definition), handle, this.#closed.signal),
      id,
      onEnd,
    );
  }

  #cutRevoked(): void {
    for (const [token, connections] of this.#visits) {
      grantOf(this.#context, token).catch((error) => {
        if (!hasCode(error, "preview_not_found", "preview_expired")) return;
        for (const connection of connections) connection.destroy(error);
      });
    }
  }
}

/** A server such as a notebook runs what it is sent, so a preview of it would be a way around approval. */
async function assertMayPreview(context: Context, { role }: Actor, process: ProcessRow): Promise<void> {
  const workspace = await findWorkspace(context.ledger.db, process.tenant, process.workspace);
  const input = operationRequest.parse({ kind: "input", process: process.name });
  if (role === "operator" || !approvalPolicyOf(context, workspace, input, process).required) return;
  const message = `input to ${process.name} needs approval, so only an operator may make a preview of it`;
  throw new HandoffError("forbidden", message);
}

function choosePort({ name, spec }: ProcessRow, asked: number | undefined, listening: number[]): number {
  const listed = listening.slice(0, LISTED_PORTS).join(", ");
  const details = { ports: listening };
  const port = asked ?? spec.port ?? undefined;
  if (port === undefined && listening.length > 1) {
    throw new HandoffError("invalid_request", `${name} listens on ${listed}; name one as the port`, { details });
  }
  const chosen = listening.find((each) => port === undefined || each === port);
  if (chosen !== undefined) return chosen;
  const message =
    `${name} listens on ${listed || "no port"}${listed && `, not on ${port}`}, ` +
    "and a preview reaches only the ports of its own process";
  throw new HandoffError("port_not_listening", message, { details });
}
