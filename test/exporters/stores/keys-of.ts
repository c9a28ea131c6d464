import type { Store } from "../../../exporters/stores/store.js";

export async function keysOf(store: Store, prefix = "", after?: string): Promise<string[]> {
  const keys: string[] = [];
  for await (const { key } of store.list(prefix, after)) keys.push(key);
  return keys;
}
