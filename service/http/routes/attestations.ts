import { attestation, signingKey } from "../../api/attestations.js";
import { listSigningKeys, rotateSigningKey } from "../../attestations/signing-keys.js";
import { pageOf } from "../parameters.js";
import { READERS, type Route, route } from "../route.js";

export const attestationRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/operations/{id}/attestation",
    id: "getAttestation",
    summary: "Get a completed operation's signed provenance, as a DSSE envelope",
    access: READERS,
    answer: attestation,
    handle: async ({ service, actor, params }) =>
      (await import("../../attestations/attest.js")).attest(service.context, actor.tenant, params.id),
  }),
  route({
    method: "GET",
    path: "/v1/signing-keys",
    id: "listSigningKeys",
    summary: "List the public keys of attestations, the current one first",
    access: READERS,
    answer: pageOf(signingKey),
    handle: async ({ service }) => ({ items: await listSigningKeys(service.context), nextCursor: null }),
  }),
  route({
    method: "POST",
    path: "/v1/signing-keys",
    id: "rotateSigningKey",
    summary: "Sign with a new key from now on",
    access: "administrator",
    status: 201,
    answer: signingKey,
    handle: ({ service }) => rotateSigningKey(service.context),
  }),
];
