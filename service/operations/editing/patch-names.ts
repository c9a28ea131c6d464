import { messageOf } from "../../../common/errors.js";
import { nameFromBytes, parsePath } from "../../../exporters/format/names.js";
import { rejected } from "./patch-text.js";

const QUOTED = /^"((?:[^"\\]|\\.){0,20000})"/;
const ESCAPES: Record<string, string> = { a: "\x07", b: "\b", t: "\t", n: "\n", v: "\v", f: "\f", r: "\r" };
const TIME = /[\t ](\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d)(\.\d+)?(?: ([+-]\d\d):?(\d\d))?$/;
/** Two paths of the greatest length, with every byte escaped. */
const MAX_HEADER_LENGTH = 32_000;
const MAX_PREFIX_DIFFERENCE = 100;

/** The name that a header's value begins with. Git and diff put one with unusual bytes in quotes, as C would. */
export function nameIn(value: string): string {
  const quoted = QUOTED.exec(value)?.[1];
  if (quoted === undefined) return value.replace(TIME, "").replace(/[\t\r].*/s, "");
  return quoted.replace(/\\([0-7]{3}|.)/g, (_, code: string) =>
    code.length === 3 ? String.fromCharCode(Number.parseInt(code, 8)) : (ESCAPES[code] ?? code),
  );
}

/** Whether a `---` or `+++` header is dated at the start of 1970, by which `diff -N` says that there is no such file. */
export function isAbsent(value: string): boolean {
  const [, day, time, fraction = "0", hours, minutes] = TIME.exec(value) ?? [];
  return Number(fraction) === 0 && Date.parse(`${day}T${time}${hours}:${minutes}`) === 0;
}

/** A name's first folder, such as git's `a/`, or the place at which a sandbox shows the workspace. */
export function prefixOf(name: string): string {
  return /^(\/workspace|[^/]*)\/+/.exec(name)?.[0] ?? "";
}

export function withoutPrefix(name: string): string {
  return name.slice(prefixOf(name).length);
}

/** The two names after `diff --git`. Spaces are not quoted, so only names that are alike can be told apart. */
export function sameNamesIn(value: string): [string, string] | undefined {
  if (value.length > MAX_HEADER_LENGTH) return undefined;
  // The names differ only in their prefixes, so the space between them is near the middle.
  const [from, to] = [(value.length - MAX_PREFIX_DIFFERENCE) / 2, (value.length + MAX_PREFIX_DIFFERENCE) / 2];
  for (let at = value.indexOf(" ", from); at !== -1 && at < to; at = value.indexOf(" ", at + 1)) {
    const [first, second] = [value.slice(0, at), value.slice(at + 1)];
    if (withoutPrefix(first) === withoutPrefix(second)) return [nameIn(first), nameIn(second)];
  }
  return undefined;
}

export function workspacePath(name: string): string {
  let path: string;
  try {
    path = parsePath(nameFromBytes(Buffer.from(name, "latin1")));
  } catch (error) {
    throw rejected(messageOf(error));
  }
  if (path === "") throw rejected("one of its files has no name");
  if (/(^|\/)\.git(\/|$)/i.test(path)) throw rejected(`${JSON.stringify(path)} is part of a repository's own folder`);
  return path;
}
