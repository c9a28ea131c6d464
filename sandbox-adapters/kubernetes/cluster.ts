import { readFile } from "node:fs/promises";
import {
  ApiException,
  type ApiType,
  type Configuration,
  CoreV1Api,
  createConfiguration,
  type KubeConfig,
  ServerConfiguration,
} from "@kubernetes/client-node";
import { HandoffError, messageOf } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import { SandboxBusy, SandboxQuota, SandboxRefused } from "../adapter.js";

/** Too short, and a slow admission webhook fails every create; too long, and a dead server stalls a worker's slot. */
export const REQUEST_MS = 30_000;
export const RETRY_MS = 5000;

/** The answers of a namespace that was made a moment ago. */
const NOT_READY = /error looking up service account|status unknown for quota/;

/** One namespace of one cluster. */
export class Cluster {
  readonly server: string;
  readonly core: CoreV1Api;

  constructor(
    readonly config: KubeConfig,
    readonly namespace: string,
  ) {
    this.server = config.getCurrentCluster()?.server ?? "";
    this.core = this.api(CoreV1Api);
  }

  api<Api extends ApiType>(Client: new (configuration: Configuration) => Api): Api {
    return new Client(
      createConfiguration({
        baseServer: new ServerConfiguration(this.server, {}),
        authMethods: { default: this.config },
        promiseMiddleware: [
          {
            async pre(request) {
              request.setSignal(AbortSignal.timeout(REQUEST_MS));
              return request;
            },
            post: async (response) => response,
          },
        ],
      }),
    );
  }

  /** `what` completes "could not …". */
  async ask<Answer>(what: string, request: Promise<Answer>): Promise<Answer> {
    try {
      return await request;
    } catch (error) {
      throw this.#translate(what, error);
    }
  }

  /** Gives undefined for the listed HTTP statuses, unless a proxy gave them: its 404 must not pass for a deletion. */
  askUnless<Answer>(statuses: number[], what: string, request: Promise<Answer>): Promise<Answer | undefined> {
    const tolerate = (error: unknown): undefined => {
      if (!(error instanceof ApiException && statuses.includes(error.code) && reasonOf(error))) throw error;
    };
    return this.ask(what, request.catch(tolerate));
  }

  /**
   * Two ways to know this place again: the namespace's uid outlasts a change of address, and the server's address
   * and authority outlast the namespace.
   */
  async identity(): Promise<{ namespaceUid: string; fingerprint: string }> {
    const { caData, caFile } = this.config.getCurrentCluster() ?? {};
    const authority = caFile ? await readFile(caFile, "base64") : (caData ?? "");
    const name = this.namespace;
    const found = await this.askUnless([404], `read namespace ${name}`, this.core.readNamespace({ name }));
    return { namespaceUid: found?.metadata?.uid ?? "", fingerprint: sha256(`${this.server} ${authority}`) };
  }

  #translate(what: string, error: unknown): HandoffError {
    const failed = `could not ${what} at ${this.server}`;
    if (!(error instanceof ApiException)) {
      const why = error instanceof Error && error.name === "AbortError" ? "no answer" : messageOf(error);
      return new HandoffError("provider_error", `${failed}: ${why}`, { cause: error });
    }
    const reason = reasonOf(error);
    const said = reason ?? `HTTP ${error.code}`;
    const message = `${failed}: ${said}`;
    if (error.code === 429) {
      return new SandboxBusy(message, Number(error.headers["retry-after"]) * 1000 || RETRY_MS, error);
    }
    const used = /exceeded quota: .*, used: (.*), limited: /.exec(said)?.[1];
    if (used?.split(",").some((amount) => !amount.endsWith("=0"))) return new SandboxQuota(message, RETRY_MS, error);
    const isFinal = error.code === 401 || (reason && [400, 403, 404, 422].includes(error.code));
    if (!isFinal || NOT_READY.test(said)) {
      return new HandoffError("provider_error", message, { cause: error });
    }
    return new SandboxRefused("environment_invalid", `${message}${fixFor(error.code, said)}`);
  }
}

function fixFor(status: number, said: string): string {
  if (status === 401) return "; renew the kubeconfig's credentials";
  if (said.includes("exceeded quota")) return '; raise the quota, or lower "resources" or "storage"';
  if (said.includes("must specify")) return '; set the environment\'s "resources"';
  if (/ cannot \w+ resource /.test(said)) return "; `handoff doctor` lists the permissions that are lacking";
  return "";
}

/** The API server answers with a `Status` in JSON, and a proxy in front of it with anything. */
function reasonOf({ body }: ApiException<unknown>): string | undefined {
  try {
    const { kind, message } = JSON.parse(`${body}`);
    return kind === "Status" ? message : undefined;
  } catch {
    return undefined;
  }
}
