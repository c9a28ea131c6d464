import type { z } from "zod";
import { HandoffError } from "../../common/errors.js";

const ISSUES_SHOWN = 10;
const MAX_ISSUE_LENGTH = 400;

/** Throws `invalid_request`, or the code that the schema gives, with a message that names each field. */
export function validated<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  noun: "field" | "parameter",
): z.output<Schema> {
  const result = schema.safeParse(value, {
    error: (issue) => (issue.code === "invalid_type" && issue.input === undefined ? "is required" : undefined),
  });
  if (result.success) return result.data;
  const issues = result.error.issues.slice(0, ISSUES_SHOWN);
  const errors = issues
    .flatMap((issue) =>
      issue.code === "unrecognized_keys"
        ? issue.keys.map((key) => ({ path: [...issue.path, key], message: `is not a ${noun} of this request` }))
        : [{ path: issue.path, message: (issue.code === "invalid_key" ? (issue.issues[0] ?? issue) : issue).message }],
    )
    .slice(0, ISSUES_SHOWN)
    .map(({ path, message }) => ({
      field: path.join(".").slice(0, MAX_ISSUE_LENGTH) || "body",
      message: message.slice(0, MAX_ISSUE_LENGTH),
    }));
  const code = issues.map((issue) => issue.code === "custom" && issue.params?.code).find(Boolean);
  const detail = errors.map(({ field, message }) => `${field}: ${message}`).join("; ");
  throw new HandoffError(code ?? "invalid_request", detail, { details: { errors } });
}

/** Refuses bytes that are not UTF-8, where a lenient decoder would name some other file. */
export function percentDecoded(text: string, field: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    const fix = "write % as %25, and a byte that is not UTF-8 as %EF%BF%BD and its two hex digits";
    throw new HandoffError(
      field === "path" ? "invalid_path" : "invalid_request",
      `${field}: is not well encoded; ${fix}`,
    );
  }
}

export function parseQuery(search: string): Record<string, string> {
  const query = new Map<string, string>();
  for (const pair of search.slice(1).replaceAll("+", " ").split("&").filter(Boolean)) {
    const [rawName = "", ...value] = pair.split("=");
    const name = percentDecoded(rawName, "query");
    if (query.has(name)) throw new HandoffError("invalid_request", `${name}: is given more than once`);
    query.set(name, percentDecoded(value.join("="), name));
  }
  return Object.fromEntries(query);
}
