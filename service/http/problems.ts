import { type ErrorStatus, statusOf } from "../../common/codes.js";
import { failureOf, HandoffError } from "../../common/errors.js";
import type { Problem } from "../api/access.js";

const TITLES: Record<ErrorStatus, string> = {
  400: "Bad Request",
  401: "Unauthorized",
  403: "Forbidden",
  404: "Not Found",
  405: "Method Not Allowed",
  409: "Conflict",
  410: "Gone",
  412: "Precondition Failed",
  413: "Content Too Large",
  416: "Range Not Satisfiable",
  422: "Unprocessable Content",
  429: "Too Many Requests",
  500: "Internal Server Error",
  502: "Bad Gateway",
  503: "Service Unavailable",
  507: "Insufficient Storage",
};

export function problemOf(error: unknown): Problem {
  const { code, message } = failureOf(error, "internal_error");
  const status = statusOf(code);
  const details = error instanceof HandoffError ? error.details : {};
  return { ...details, title: TITLES[status], status, code, detail: message };
}

export function problemResponse(problem: Problem): Response {
  const headers = new Headers({ "content-type": "application/problem+json" });
  if (problem.status === 401) headers.set("www-authenticate", "Bearer");
  if (problem.status === 405) headers.set("allow", String(problem.allow));
  if (problem.status === 416) headers.set("content-range", `bytes */${problem.size}`);
  if (problem.status === 429 || problem.status === 503) headers.set("retry-after", `${problem.retryAfterSeconds ?? 1}`);
  return new Response(JSON.stringify(problem), { status: problem.status, headers });
}
