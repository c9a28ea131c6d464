import { PublicError } from "../../common/errors.js";
import type { Problem } from "../api/access.js";

/** The service refused a request. `code` is stable; `problem` is its `application/problem+json` answer. */
export class ApiError extends PublicError {
  override name = "ApiError";
  readonly status: number;
  readonly problem: Problem;

  constructor(problem: Problem) {
    const { title: _title, status: _status, code, detail, ...details } = problem;
    super(code, detail, { details });
    this.status = problem.status;
    this.problem = problem;
  }
}

/** Proxies answer too, and not in the service's format. */
export function refusalOf(status: number, text: string, url: string): ApiError {
  try {
    const problem = JSON.parse(text);
    if (typeof problem.code === "string" && typeof problem.detail === "string")
      return new ApiError({ ...problem, status });
  } catch {
    // Reported below.
  }
  const detail = `${url} answered ${status}, but not as Handoff does; check the URL and any proxy in front of it`;
  return new ApiError({ title: "Unexpected answer", status, code: "unexpected_answer", detail });
}

/** Resolves to undefined instead of failing when the service has no such thing. */
export async function ifFound<T>(answer: Promise<T>): Promise<T | undefined> {
  try {
    return await answer;
  } catch (error) {
    if (error instanceof ApiError && /_(not_found|pruned)$/.test(error.code)) return undefined;
    throw error;
  }
}
