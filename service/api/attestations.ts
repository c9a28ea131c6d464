import { z } from "zod";
import { time } from "./operation.js";

export const PAYLOAD_TYPE = "application/vnd.in-toto+json";
export const STATEMENT_TYPE = "https://in-toto.io/Statement/v1";
export const PREDICATE_TYPE = "https://slsa.dev/provenance/v1";
export const BUILD_TYPE = "urn:handoff:operation:v1";

/** A DSSE envelope. */
export const attestation = z
  .object({
    payloadType: z.literal(PAYLOAD_TYPE),
    payload: z.string().describe("An in-toto Statement, in base64"),
    signatures: z
      .array(z.object({ keyid: z.string().optional(), sig: z.string() }))
      .min(1)
      .max(16),
  })
  .meta({ id: "Attestation" });

export const signingKey = z
  .object({
    id: z.string().describe("The SHA-256 of the public key in DER, which is an attestation's `keyid`"),
    publicKey: z.string().describe("An Ed25519 key, as PEM"),
    current: z.boolean().describe("Whether it signs now"),
    createdAt: time,
  })
  .meta({ id: "SigningKey" });

/** A file has `sha256`. A folder has `handoffTree`, its content digest. */
const resource = z.object({
  name: z.string(),
  digest: z.object({ sha256: z.string().optional(), handoffTree: z.string().optional() }),
  annotations: z.record(z.string(), z.unknown()).optional(),
});

export const statement = z.object({
  _type: z.literal(STATEMENT_TYPE),
  subject: z.array(resource),
  predicateType: z.literal(PREDICATE_TYPE),
  predicate: z.object({
    buildDefinition: z.object({
      buildType: z.literal(BUILD_TYPE),
      externalParameters: z.looseObject({
        tenant: z.string(),
        workspace: z.string(),
        task: z.string(),
        kind: z.string(),
        operands: z.array(z.string()),
      }),
      internalParameters: z.looseObject({
        environment: z.string().nullable(),
        isolation: z.string().nullable(),
        submittedBy: z.string(),
        approvedBy: z.string().nullable(),
      }),
      resolvedDependencies: z.array(resource),
    }),
    runDetails: z.object({
      builder: z.object({ id: z.string() }),
      metadata: z.object({ invocationId: z.string(), startedOn: z.string(), finishedOn: z.string() }),
    }),
  }),
});

/** The bytes that DSSE signs. They include the type, so that a signature cannot be moved to another kind of payload. */
export function signedBytes(payload: Buffer): Buffer {
  return Buffer.concat([Buffer.from(`DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `), payload]);
}

export type Attestation = z.output<typeof attestation>;
export type SigningKey = z.output<typeof signingKey>;
export type Statement = z.output<typeof statement>;
export type Resource = z.output<typeof resource>;
