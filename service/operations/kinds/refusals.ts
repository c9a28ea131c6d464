import { HandoffError } from "../../../common/errors.js";
import { splitPath } from "../../../exporters/format/names.js";
import type { Entry } from "../../../exporters/format/tree.js";
import type { Draft } from "./kind.js";

/** What stands at a path that is about to be made. Throws as the runner would if it may not be made. */
export async function targetAt({ editor, base }: Draft, path: string, overwrite: boolean): Promise<Entry | undefined> {
  const names = splitPath(path);
  for (let depth = 1; depth < names.length; depth++) {
    const parent = names.slice(0, depth).join("/");
    const entry = await editor.reader.lookup(base, parent);
    if (!entry) return undefined;
    if (entry.type !== "folder") throw refusal("invalid_path", parent, "is not a folder, and links are never followed");
  }
  const existing = await editor.reader.lookup(base, path);
  if (existing && !overwrite) throw refusal("target_exists", path, "already exists; set overwrite to replace it");
  return existing;
}

export function refusal(code: "invalid_path" | "target_exists" | "not_empty", path: string, why: string): HandoffError {
  return new HandoffError(code, `${JSON.stringify(path)} ${why}`);
}
