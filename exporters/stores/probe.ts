import { randomUUID } from "node:crypto";
import { HandoffError, hasCode } from "../format/errors.js";
import type { Store } from "./store.js";

/** Keys under this are scratch. One survives only if its process dies during the probe. */
const PROBE_PREFIX = "probes/";

const FIRST = Buffer.from("the first write stays");
const SECOND = Buffer.from("the second write is refused");
const FIX = "Use a store with conditional writes and read-after-write consistency, such as Amazon S3 or MinIO";

/**
 * Throws `store_unsafe` unless the store refuses to overwrite a key. Some S3 servers accept `If-None-Match` and
 * ignore it; on those, a worker that was presumed dead could rewrite history.
 */
export async function probeStore(store: Store): Promise<void> {
  const key = PROBE_PREFIX + randomUUID();
  const unsafe = (fault: string) =>
    new HandoffError("store_unsafe", `the store at ${store.location} ${fault}. ${FIX}.`, { details: { fix: FIX } });
  const assertRefused = async (route: string, overwrite: Promise<void> | undefined) => {
    if (!overwrite) return;
    const refused = await overwrite.then(
      () => false,
      (error) => (hasCode(error, "store_conflict") ? true : Promise.reject(error)),
    );
    if (!refused || !(await store.read(key))?.equals(FIRST)) {
      throw unsafe(`ignores If-None-Match on ${route}, so it cannot keep history create-only`);
    }
  };

  await store.create(key, FIRST);
  try {
    if (!(await store.read(key))?.equals(FIRST)) throw unsafe("did not return the bytes that it had just accepted");
    await assertRefused("put (PutObject)", store.create(key, SECOND));
    await assertRefused("multipart completion (CompleteMultipartUpload)", store.createInParts?.(key, SECOND));
  } catch (error) {
    await store.delete(key).catch(() => {});
    throw error;
  }
  await store.delete(key);
}
