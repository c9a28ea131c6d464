import { HandoffError } from "../../common/errors.js";

const NAME = /^[A-Za-z0-9._-]{1,255}$/;

export function isKeyName(name: string): boolean {
  return NAME.test(name) && name !== "." && name !== "..";
}

/** Keeps a key inside its store, and meaning the same thing in every store. */
export function assertKey(key: string): void {
  if (!key.split("/").every(isKeyName)) {
    throw new HandoffError("invalid_key", `${JSON.stringify(key)} is not a store key: use names of A-Za-z0-9._- and /`);
  }
}

export function assertPrefix(prefix: string): void {
  if (prefix === "") return;
  if (!prefix.endsWith("/"))
    throw new HandoffError("invalid_key", `the prefix ${JSON.stringify(prefix)} must end in /`);
  assertKey(prefix.slice(0, -1));
}

export function conflictAt(location: string, key: string): HandoffError {
  return new HandoffError("store_conflict", `${location}/${key} already holds other bytes, and is never overwritten`, {
    details: { key },
  });
}
