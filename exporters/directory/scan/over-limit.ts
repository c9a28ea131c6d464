import type { Failure } from "../../../common/errors.js";
import { MAX_NAME_BYTES, MAX_PATH_BYTES, MAX_TREE_BYTES } from "../../format/limits.js";
import { byteLength } from "../../format/names.js";

/** Why a partial scan left an entry out, by the `type` that it is listed with among the skipped. */
const REASONS = {
  path_too_long: `has a path of more than ${MAX_PATH_BYTES} bytes`,
  name_too_long: `has a name of more than ${MAX_NAME_BYTES} bytes`,
  file_too_large: `does not fit in the ${MAX_TREE_BYTES / 2 ** 30} GiB that a workspace holds`,
};
const SHOWN_AT_EACH_END = 80;

export type OverLimit = keyof typeof REASONS;

/** The limit that keeps this path out of any tree, if one does. */
export function lengthLimit(path: string, name: string): OverLimit | undefined {
  // A character takes at most three bytes, so most paths need no measuring.
  if (path.length * 3 > MAX_PATH_BYTES && byteLength(path) > MAX_PATH_BYTES) return "path_too_long";
  // Some file systems count a name's length in characters.
  return name.length * 3 > MAX_NAME_BYTES && byteLength(name) > MAX_NAME_BYTES ? "name_too_long" : undefined;
}

/** Whether a skipped entry is work that no tree holds. A socket, pipe or device is not. */
export function isOverLimit({ type }: { type: string }): boolean {
  return Object.hasOwn(REASONS, type);
}

/** Names what a partial scan left out. Null if it left out no work. */
export function overLimitFailure(skipped: readonly { path: string; type: string }[]): Failure | null {
  const [first, ...others] = skipped.filter(isOverLimit);
  if (!first) return null;
  const characters = [...first.path];
  if (characters.length > 2 * SHOWN_AT_EACH_END) {
    characters.splice(SHOWN_AT_EACH_END, characters.length - 2 * SHOWN_AT_EACH_END, "…");
  }
  const more = others.length > 0 ? "; other entries are over a limit too" : "";
  const entry = `${JSON.stringify(characters.join(""))} ${REASONS[first.type as OverLimit]}`;
  return { code: "limit_exceeded", message: `${entry}, so it is not stored and stays in the sandbox${more}` };
}
