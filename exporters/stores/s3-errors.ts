import { HandoffError, messageOf } from "../../common/errors.js";
import { certificateFix } from "../format/tls.js";

const CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this process a role";
const REGION = "Set AWS_REGION to the bucket's region";
const NO_SPACE = ["XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"];

const FIXES: Record<string, string> = {
  NoSuchBucket: "Create the bucket, or correct HANDOFF_STORE_URL",
  AccessDenied:
    "Allow s3:ListBucket on the bucket, and s3:GetObject, s3:PutObject, s3:DeleteObject and " +
    "s3:AbortMultipartUpload under the prefix",
  InvalidAccessKeyId: CREDENTIALS,
  SignatureDoesNotMatch: CREDENTIALS,
  CredentialsProviderError: CREDENTIALS,
  ExpiredToken: "Renew AWS_SESSION_TOKEN, or use a role, which renews itself",
  AuthorizationHeaderMalformed: REGION,
  PermanentRedirect: REGION,
  RequestTimeTooSkewed: "Correct this machine's clock",
  NotImplemented: "Use a store with conditional writes and CRC32 checksums, such as Amazon S3 or MinIO",
};

/** Answers in the 400s that say nothing against the request itself. */
const TRANSIENT_STATUSES = [408, 409, 429];
const TRANSIENT_NAMES = [
  "RequestTimeout",
  "RequestTimeTooSkewed",
  "IncompleteBody",
  "BadDigest",
  "XAmzContentChecksumMismatch",
  "NoSuchUpload",
];

export function statusOf(error: unknown): number | undefined {
  return (error as { $metadata?: { httpStatusCode?: number } } | undefined)?.$metadata?.httpStatusCode;
}

export function nameOf(error: unknown): string {
  return error instanceof Error ? error.name : "";
}

function lacksRegion(error: unknown): boolean {
  return messageOf(error).includes("Region is missing");
}

export function isTransient(error: unknown): boolean {
  const name = nameOf(error);
  if (error instanceof HandoffError || NO_SPACE.includes(name) || lacksRegion(error)) return false;
  if (certificateFix(error, "AWS_ENDPOINT_URL")) return false;
  if (TRANSIENT_NAMES.includes(name)) return true;
  if (Object.hasOwn(FIXES, name)) return false;
  const status = statusOf(error);
  // With no status, or a good one, it is the connection that failed.
  return status === undefined || status < 300 || status >= 500 || TRANSIENT_STATUSES.includes(status);
}

export function s3Failure(action: string, location: string, cause: unknown): HandoffError {
  if (cause instanceof HandoffError) return cause;
  const name = nameOf(cause);
  const isFull = NO_SPACE.includes(name);
  let fix = FIXES[name] ?? "Check that the server is running, and that AWS_ENDPOINT_URL and AWS_REGION lead to it";
  fix = certificateFix(cause, "AWS_ENDPOINT_URL") ?? fix;
  if (isFull) fix = "Free some space in the store, or raise the bucket's quota";
  if (lacksRegion(cause)) fix = REGION;
  const said = `${name === "Error" ? "" : `${name}: `}${messageOf(cause).replace(/\.$/, "")}`;
  const message = `cannot ${action} in the store at ${location}: ${said}. ${fix}.`;
  return new HandoffError(isFull ? "disk_full" : "store_unavailable", message, { cause, details: { fix } });
}
