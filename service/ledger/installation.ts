import { randomBytes } from "node:crypto";
import { HandoffError, hasCode } from "../../common/errors.js";
import type { Store } from "../../exporters/stores/store.js";
import type { Ledger } from "./ledger.js";
import { STORE_FORMAT } from "./records.js";

export const MARKER_KEY = "handoff.json";
const PUT_BACK = "`handoff scrub` puts the file back if the store has this ledger's records";

export function newInstallationId(): string {
  return randomBytes(8).toString("hex");
}

export function encodeMarker(installation: string): Buffer {
  return Buffer.from(JSON.stringify({ format: STORE_FORMAT, installation }));
}

async function readMarker(store: Store): Promise<string | undefined> {
  const bytes = await store.read(MARKER_KEY);
  if (!bytes) return undefined;
  let marker: { format: number; installation: string };
  try {
    marker = JSON.parse(bytes.toString());
  } catch {
    const fix = `${PUT_BACK}; if the ledger is lost too, remove the file and run \`handoff rebuild\``;
    throw new HandoffError("store_corrupt", `${MARKER_KEY} in ${store.location} is not JSON; ${fix}`);
  }
  if (marker.format > STORE_FORMAT) {
    throw new HandoffError("format_too_new", `the store is in format ${marker.format}; upgrade Handoff to open it`);
  }
  return marker.installation;
}

async function recordedInstallation(ledger: Ledger): Promise<string | undefined> {
  const row = await ledger.db.selectFrom("meta").select("value").where("key", "=", "installation").executeTakeFirst();
  return row?.value;
}

/** The id that ties a ledger to its store. A new ledger takes its store's; a new store is given one. */
export async function openInstallation(ledger: Ledger, store: Store): Promise<string> {
  const known = await recordedInstallation(ledger);
  if (known) return known;
  if (!(await readMarker(store))) {
    await store.create(MARKER_KEY, encodeMarker(newInstallationId())).catch((error: unknown) => {
      if (!hasCode(error, "store_conflict")) throw error;
    });
  }
  const value = await readMarker(store);
  if (!value) throw new HandoffError("store_corrupt", `${store.location} dropped a write of ${MARKER_KEY}`);
  await ledger.write("installation.adopt", ({ db }) =>
    db
      .insertInto("meta")
      .values({ key: "installation", value })
      .onConflict((conflict) => conflict.doNothing())
      .execute(),
  );
  return value;
}

/** Makes a store that could be moved away refuse work while it is not this ledger's. A new ledger has no store yet. */
export async function tieStore(ledger: Ledger, store: Store): Promise<void> {
  const installation = await recordedInstallation(ledger);
  if (installation) store.tie?.({ key: MARKER_KEY, assert: () => assertOwnStore(store, installation) });
}

/** Refuses a store that is not this ledger's: one history split over two stores would be whole in neither. */
export async function assertOwnStore(store: Store, installation: string): Promise<void> {
  const found = await readMarker(store);
  if (found === installation) return;
  const what = found
    ? "belongs to another ledger"
    : `has no ${MARKER_KEY}, so it is not the store this ledger wrote to`;
  const fix = `check HANDOFF_STORE_URL and HANDOFF_HOME, and that the store was not moved or unmounted. If ${MARKER_KEY} was lost or damaged, ${PUT_BACK}`;
  throw new HandoffError("store_mismatch", `${store.location} ${what}; ${fix}`);
}
