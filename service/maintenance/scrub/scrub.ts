import { eachAhead, ownTurn } from "../../../common/concurrency.js";
import { packKey } from "../../../exporters/catalog.js";
import type { PlacedBlock } from "../../../exporters/format/pack.js";
import type { ScrubReport } from "../../api/resources.js";
import type { Context } from "../../app/context.js";
import type { Service } from "../../app/service.js";
import type { ObjectRow, PackRow } from "../../ledger/tables.js";
import { PACKS_AT_ONCE } from "../bounds.js";
import { listTenants } from "../gc/roots.js";
import { blocksOf, intactDigests } from "../packs.js";
import { discardDamagedCopies } from "./carried.js";
import { heal } from "./heal.js";
import { findLosses } from "./losses.js";
import { scrubMarker, scrubRecords } from "./records.js";

/** Reads the store again, records and mends what it can, and names what is still lost. */
export async function scrub(
  context: Context,
  { sample = 1 }: Parameters<Service["maintenance"]["scrub"]>[0],
): Promise<ScrubReport> {
  const { ledger, journal } = context;
  const report: ScrubReport = {
    packsRead: 0,
    bytesRead: 0,
    damagedPacks: [],
    damagedRecords: [],
    recordsRepaired: 0,
    objectsHealed: 0,
    carriedDiscarded: [],
    affected: [],
  };
  await scrubMarker(context, report);
  // An old ledger would take every pack that has been compacted since for a lost one.
  await journal.assertCurrent();
  await scrubRecords(context, sample, report);

  const live = await ledger.db.selectFrom("packs").selectAll().where("state", "=", "live").execute();
  const drawn = live.map((pack) => ({ pack, lot: Math.random() })).sort((a, b) => a.lot - b.lot);
  const chosen = drawn.slice(0, Math.ceil(live.length * sample));
  await eachAhead(chosen, PACKS_AT_ONCE, ({ pack }) => scrubPack(context, pack, report));
  report.damagedPacks.sort((a, b) => (a.key < b.key ? -1 : 1));

  for (const tenant of await listTenants(ledger)) {
    let losses = await findLosses(context, tenant);
    // A folder record that comes back can show more losses below it.
    for (let healed = 1; losses && healed > 0; report.objectsHealed += healed) {
      healed = await heal(context, tenant, losses);
      if (healed > 0) losses = await findLosses(context, tenant);
    }
    for (const { workspace, version, operation, paths } of losses?.trees ?? []) {
      report.affected.push({ tenant, workspace, version, operation, paths });
    }
  }
  report.carriedDiscarded = await discardDamagedCopies(context);
  return report;
}

async function scrubPack({ ledger, store }: Context, { id, tenant }: PackRow, report: ScrubReport): Promise<void> {
  const key = packKey(tenant, id);
  const bytes = await store.read(key);
  await ownTurn();
  const rows = await ledger.db.selectFrom("objects").selectAll().where("packId", "=", id).execute();
  // Collected since it was chosen.
  if (rows.length === 0) return;
  report.packsRead++;
  report.bytesRead += bytes?.length ?? 0;

  await ownTurn();
  // A rebuild finds objects by the pack's own index, so bytes that only the ledger can find are not safe.
  const blocks = (bytes && blocksOf(bytes)) ?? [];
  const intact = await intactDigests(describesRows(blocks, rows) ? blocks : []);
  if (rows.some(({ digest }) => !intact.has(digest))) {
    report.damagedPacks.push({ key, status: bytes ? "corrupt" : "missing" });
  }
  for (const damaged of [0, 1] as const) {
    const changed = rows.filter((row) => row.damaged !== damaged && intact.has(row.digest) === !damaged);
    if (changed.length === 0) continue;
    await ledger.write("scrub.mark", ({ db, dialect }) => {
      const update = db.updateTable("objects").set({ damaged }).where("packId", "=", id);
      return update.where("digest", "in", dialect.among(changed.map(({ digest }) => digest))).execute();
    });
  }
}

function describesRows(blocks: PlacedBlock[], rows: ObjectRow[]): boolean {
  const places = new Set<string>();
  for (const { objects, position, codec, bytes } of blocks) {
    for (const object of objects) places.add(`${object} ${position} ${bytes.length} ${codec}`);
  }
  return rows.every(({ digest, offset, size, position, length, codec }) =>
    places.has(`${[digest, offset, size]} ${position} ${length} ${codec}`),
  );
}
