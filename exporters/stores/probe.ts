import { randomUUID } from "node:crypto";
import { HandoffError, hasCode } from "../../common/errors.js";
import type { Store } from "./store.js";

/** Keys under this are scratch. One survives only if its process dies during the probe. */
const PROBE_PREFIX = "probes/";

const FIRST = Buffer.from("the first write stays");
const SECOND = Buffer.from("the second write is refused");
/** Shaped like the journal's keys: folders and names of one length each. */
const LISTED = ["0/0", "0/1", "1/0", "1/1"];
const FIX = "Use a store with conditional writes and consistent reads and listings, such as Amazon S3 or MinIO";

/**
 * Throws `store_unsafe` unless the store refuses to overwrite a key. Some S3 servers accept `If-None-Match` and
 * ignore it; on those, a worker that was presumed dead could rewrite history. It also has to list the journal in
 * order, or a rebuild would replay history in another.
 */
export async function probeStore(store: Store): Promise<void> {
  const key = PROBE_PREFIX + randomUUID();
  const assertRefused = async (route: string, overwrite: Promise<void> | undefined) => {
    if (!overwrite) return;
    const refused = await overwrite.then(
      () => false,
      (error) => (hasCode(error, "store_conflict") ? true : Promise.reject(error)),
    );
    if (!refused || !(await store.read(key))?.equals(FIRST)) {
      throw unsafe(store, `ignores If-None-Match on ${route}, so it cannot keep history create-only`);
    }
  };

  await store.create(key, FIRST);
  try {
    if (!(await store.read(key))?.equals(FIRST))
      throw unsafe(store, "did not return the bytes that it had just accepted");
    await assertRefused("put (PutObject)", store.create(key, SECOND));
    await assertRefused("multipart completion (CompleteMultipartUpload)", store.createInParts?.(key, SECOND));
  } catch (error) {
    await store.delete(key).catch(() => {});
    throw error;
  }
  await store.delete(key);
  await probeListing(store);
}

async function probeListing(store: Store): Promise<void> {
  const folder = `${PROBE_PREFIX}${randomUUID()}/`;
  const keys = LISTED.map((name) => folder + name);
  try {
    // All have settled before any is deleted, so that a failure leaves none behind.
    const writes = await Promise.allSettled(keys.toReversed().map((key) => store.create(key, FIRST)));
    for (const write of writes) if (write.status === "rejected") throw write.reason;
    const listed: string[] = [];
    for await (const { key } of store.list(folder, keys[0])) listed.push(key);
    if (listed.join() !== keys.slice(1).join()) {
      throw unsafe(store, "does not list new keys at once, in order and from a given key, so history could be misread");
    }
  } finally {
    await Promise.allSettled(keys.map((key) => store.delete(key)));
  }
}

function unsafe(store: Store, fault: string): HandoffError {
  return new HandoffError("store_unsafe", `the store at ${store.location} ${fault}. ${FIX}.`, {
    details: { fix: FIX },
  });
}
