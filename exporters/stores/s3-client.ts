import { Agent as HttpAgent, type IncomingMessage } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import { S3Client } from "@aws-sdk/client-s3";
import { HandoffError } from "../../common/errors.js";
import { MIB } from "../format/limits.js";
import { hedged } from "./hedge.js";
import { isKeyName } from "./keys.js";

/** A server may think before it answers, but one that stops in the middle has been cut off. */
const STALLED_BODY_MS = 6000;
/** A larger body may simply be on a slow link, which a second copy would slow further. */
const HEDGED_BYTES = MIB / 4;

export interface S3Address {
  bucket: string;
  /** Empty, or ending in "/". */
  prefix: string;
}

export function parseS3Url(text: string): S3Address {
  const [bucket = "", ...names] = text.slice("s3://".length).replace(/\/$/, "").split("/");
  if (!text.startsWith("s3://") || ![bucket, ...names].every(isKeyName)) {
    // The text is not repeated, because a mistaken URL may hold a password.
    throw new HandoffError(
      "invalid_config",
      "HANDOFF_STORE_URL must be s3://bucket or s3://bucket/prefix, with names of A-Za-z0-9._- only. " +
        "The server goes in AWS_ENDPOINT_URL, and credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    );
  }
  return { bucket, prefix: names.map((name) => `${name}/`).join("") };
}

/** Whatever `env` leaves out comes from the SDK's usual chain: profiles, web identity, instance roles. */
export function createS3Client(env: Record<string, string | undefined>, idleMs: number, hedgeMs = idleMs): S3Client {
  const endpoint = env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || undefined;
  if (endpoint && !(/^https?:\/\//.test(endpoint) && URL.canParse(endpoint))) {
    throw new HandoffError("invalid_config", "AWS_ENDPOINT_URL must be a URL that starts with http:// or https://");
  }
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = env;
  // On Node 20 the SDK prints a notice about its own future releases, in the middle of JSON logs.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  const agents = { httpAgent: new HttpAgent({ keepAlive: true }), httpsAgent: new HttpsAgent({ keepAlive: true }) };
  const client = new S3Client({
    endpoint,
    forcePathStyle: endpoint !== undefined,
    region: env.AWS_REGION || env.AWS_DEFAULT_REGION || (endpoint && "us-east-1"),
    followRegionRedirects: endpoint === undefined,
    profile: env.AWS_PROFILE || undefined,
    credentials:
      accessKeyId && secretAccessKey
        ? { accessKeyId, secretAccessKey, sessionToken: env.AWS_SESSION_TOKEN || undefined }
        : undefined,
    // The store retries, because the SDK's retries end at the headers and miss a body that breaks.
    maxAttempts: 1,
    // Otherwise every request sorts and composes the middleware again.
    cacheMiddleware: true,
    // Writes bring their own checksum, and readers hash what they read against its digest.
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    // With it, the SDK opens a new connection for every pack.
    expectContinueHeader: false,
    requestHandler: { connectionTimeout: idleMs, socketTimeout: idleMs, ...agents },
  });
  hedgeRequests(client, Object.values(agents), hedgeMs);

  client.middlewareStack.add(
    (next) => (args) => {
      const { headers } = args.request as { headers: Record<string, string> };
      // The signature covers the checksum header, and signing the body too would hash it on both ends.
      if (headers["x-amz-checksum-crc32"]) headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD";
      return next(args);
    },
    { step: "build", name: "hashBodyOnce" },
  );
  client.middlewareStack.add(
    (next) => async (args) => {
      const result = await next(args);
      // The SDK's socket timeout is not reliably armed once headers have arrived. This also covers XML bodies.
      const { body } = result.response as { body: IncomingMessage };
      const stallMs = Math.min(idleMs, STALLED_BODY_MS);
      if (!body.complete) body.setTimeout(stallMs, () => body.destroy(new Error(`no bytes arrived for ${stallMs} ms`)));
      // After a 412, MinIO drops the next write on the same connection. And a put that was refused early must stop
      // sending, because its caller may free the bytes.
      const { socket, statusCode = 0 } = body;
      const isPut = (args.request as { method: string }).method === "PUT";
      if (statusCode === 412 || (isPut && statusCode >= 300)) body.once("end", () => socket?.destroy());
      return result;
    },
    { step: "deserialize", priority: "low", name: "guardConnection" },
  );
  return client;
}

/** It wraps the handler, because a signal that is given to `send` makes the SDK compose its middleware again. */
function hedgeRequests({ config: { requestHandler } }: S3Client, agents: HttpAgent[], afterMs: number): void {
  const handle = requestHandler.handle.bind(requestHandler);
  // A cut that silenced one connection has probably caught the unused ones too.
  const onSilence = (): void => {
    for (const socket of agents.flatMap(({ freeSockets }) => Object.values(freeSockets).flat())) socket?.destroy();
  };
  requestHandler.handle = (request: { method: string; body?: Buffer }) => {
    // A second delete that arrived late could remove a record that has been written again.
    const isSafe =
      request.method === "GET" || (request.method === "PUT" && (request.body?.length ?? 0) <= HEDGED_BYTES);
    return isSafe
      ? hedged((abortSignal) => handle(request, { abortSignal }), { afterMs, onSilence })
      : handle(request, {});
  };
}
