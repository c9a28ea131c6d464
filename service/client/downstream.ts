import type { Attestation, SigningKey } from "../api/attestations.js";
import type { Page } from "../api/resources.js";
import type { CreatedWebhook, Delivery, Webhook, WebhookRequest } from "../api/webhooks.js";
import { type ApiConnection, type Listing, type Paging, route } from "./connection.js";
import type { Verification, VerifyOptions } from "./verify.js";

export class Webhooks {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** `secret` is shown this once. */
  create(request: WebhookRequest): Promise<CreatedWebhook> {
    return this.#api.post("/webhooks", request);
  }

  list(paging?: Paging): Listing<Webhook> {
    return this.#api.list("/webhooks", paging);
  }

  delete(id: string): Promise<Webhook> {
    return this.#api.json("DELETE", route`/webhooks/${id}`);
  }

  /** Its attempts, newest first. */
  deliveries(id: string, paging?: Paging): Listing<Delivery> {
    return this.#api.list(route`/webhooks/${id}/deliveries`, paging);
  }
}

export class Attestations {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** The signed provenance of a completed operation. */
  get(operation: string): Promise<Attestation> {
    return this.#api.get(route`/operations/${operation}/attestation`);
  }

  /** The public keys, the current one first. */
  async keys(): Promise<SigningKey[]> {
    return (await this.#api.get<Page<SigningKey>>("/signing-keys")).items;
  }

  /** For operators of the default tenant. Attestations made so far still verify with the key that signed them. */
  rotateKey(): Promise<SigningKey> {
    return this.#api.post("/signing-keys", {});
  }
}

/** Checks a local file or folder against an attestation and a public key. It needs no service. */
export async function verifyAttestation(path: string, options: VerifyOptions): Promise<Verification> {
  return (await import("./verify.js")).verifyPath(path, options);
}
