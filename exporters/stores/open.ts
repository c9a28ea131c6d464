import { FolderStore } from "./folder.js";
import type { Store } from "./store.js";

export interface StoreSettings {
  /** `s3://bucket/prefix`. Without it the store is `folder`. */
  url?: string;
  folder: string;
  /** Where the `AWS_*` variables are read from. */
  env: Record<string, string | undefined>;
}

/** Contacts nothing: `probeStore` is what finds out whether the store works. */
export async function openStore({ url, folder, env }: StoreSettings): Promise<Store> {
  if (!url) return new FolderStore(folder);
  const { S3Store } = await import("./s3.js");
  return new S3Store(url, env);
}
