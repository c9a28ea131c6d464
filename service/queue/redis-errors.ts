import { codeOf, HandoffError, messageOf } from "../../common/errors.js";
import { certificateFix } from "../../exporters/format/tls.js";

const NOT_RUNNING = "Check that Redis or Valkey is running, and that HANDOFF_REDIS_URL leads to it";
export const NO_CLUSTER =
  "This is one node of a cluster, and Handoff does not follow its redirections. " +
  "Point HANDOFF_REDIS_URL at a server with cluster mode off, or at a proxy in front of the cluster";

const FIXES: [RegExp, string][] = [
  [/\b(MOVED|ASK|CLUSTERDOWN|CROSSSLOT)\b/, NO_CLUSTER],
  [/WRONGPASS|NOAUTH/, "Correct the user and password in HANDOFF_REDIS_URL"],
  [/NOPERM/, "Allow the user in HANDOFF_REDIS_URL all commands on the keys handoff:*"],
  [/DB index is out of range|SELECT is not allowed/, "Correct or remove the database number in HANDOFF_REDIS_URL"],
  [/READONLY/, "Point HANDOFF_REDIS_URL at the primary, not at a replica"],
  [/\bOOM\b/, "Raise the server's maxmemory, or free some of it"],
  // A server that speaks the other protocol hangs up, or waits in silence.
  [
    /ECONNRESET|EPIPE|ETIMEDOUT|ERR_SSL|connection was lost|not connected/,
    `${NOT_RUNNING}, with rediss:// if the server uses TLS and redis:// if not`,
  ],
];

/** `queue_unavailable`, with the fix for its cause. */
export function queueUnavailable(host: string, cause: unknown): HandoffError {
  // ioredis words a connection that broke under a command as advice about its own options.
  const said = (cause as Error).name === "MaxRetriesPerRequestError" ? "the connection was lost" : messageOf(cause);
  const fix =
    certificateFix(cause, "HANDOFF_REDIS_URL") ??
    FIXES.find(([pattern]) => pattern.test(`${codeOf(cause)} ${said}`))?.[1] ??
    NOT_RUNNING;
  const message = `the queue at ${host} is unavailable: ${said.replace(/\.$/, "")}. ${fix}.`;
  return new HandoffError("queue_unavailable", message, { cause, details: { fix } });
}
