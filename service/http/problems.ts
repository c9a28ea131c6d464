import { failureOf, HandoffError } from "../../common/errors.js";
import type { Problem } from "../api/access.js";

/** The first row with a matching code gives the status. `*` stands for any start or end. */
const STATUSES: [status: number, title: string, codes: string][] = [
  [401, "Unauthorized", "unauthorized"],
  [403, "Forbidden", "forbidden *_forbidden self_approval self_review"],
  [404, "Not Found", "*_not_found"],
  [405, "Method Not Allowed", "method_not_allowed"],
  [
    409,
    "Conflict",
    "idempotency_conflict unresolved_conflict *_exists approval_* already_* not_* no_* invalid_state digest_mismatch",
  ],
  [
    409,
    "Conflict",
    "hold_changed target_changed head_moved sandbox_held sandbox_attached sandbox_busy task_has_sandbox pack_collected sandbox_stopped",
  ],
  [410, "Gone", "*_pruned content_missing link_expired"],
  [412, "Precondition Failed", "precondition_failed"],
  [413, "Content Too Large", "limit_exceeded"],
  [416, "Range Not Satisfiable", "range_not_satisfiable"],
  [429, "Too Many Requests", "rate_limited"],
  [
    502,
    "Bad Gateway",
    "provider_error runner_failed invalid_reply invalid_frame sandbox_gone sandbox_missing sandbox_timeout",
  ],
  [400, "Bad Request", "invalid_*"],
  [422, "Unprocessable Content", "unknown_* node_missing folder_missing workspace_missing environment_invalid"],
  [503, "Service Unavailable", "*_unavailable *_unreachable store_ahead provider_busy"],
  [507, "Insufficient Storage", "disk_full"],
];

function matches(pattern: string, code: string): boolean {
  if (pattern.startsWith("*")) return code.endsWith(pattern.slice(1));
  return pattern.endsWith("*") ? code.startsWith(pattern.slice(0, -1)) : code === pattern;
}

export function problemOf(error: unknown): Problem {
  const { code, message } = failureOf(error, "internal_error");
  const row = STATUSES.find(([, , codes]) => codes.split(" ").some((pattern) => matches(pattern, code)));
  const [status, title] = row ?? [500, "Internal Server Error"];
  const details = error instanceof HandoffError ? error.details : {};
  return { ...details, title, status, code, detail: message };
}

export function problemResponse(problem: Problem): Response {
  const headers = new Headers({ "content-type": "application/problem+json" });
  if (problem.status === 401) headers.set("www-authenticate", "Bearer");
  if (problem.status === 405) headers.set("allow", String(problem.allow));
  if (problem.status === 416) headers.set("content-range", `bytes */${problem.size}`);
  if (problem.status === 429 || problem.status === 503) headers.set("retry-after", `${problem.retryAfterSeconds ?? 1}`);
  return new Response(JSON.stringify(problem), { status: problem.status, headers });
}
