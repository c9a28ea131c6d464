import { inGroups, mapAhead, ownTurn } from "../../../common/concurrency.js";
import { hasCode } from "../../../common/errors.js";
import { copiesByDigest, isSound, type Location } from "../../../exporters/catalog.js";
import type { Content } from "../../../exporters/content.js";
import { objectsOf } from "../../../exporters/export-plan.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { inPacks } from "../../../exporters/format/wants.js";
import type { Ledger } from "../../ledger/ledger.js";
import type { PackRow } from "../../ledger/tables.js";
import { ENTRIES_AT_ONCE } from "../bounds.js";
import { Repacker, withObjects } from "../packs.js";
import { DigestTable } from "./digest-table.js";
import type { Reach } from "./reach.js";

/** Objects that are sorted together. More gives longer runs to a restore, and takes more memory. */
const OBJECTS_PER_ROUND = 32_768;
const READS_AT_ONCE = 2;
const UNRANKED = 2 ** 32;

interface Moving {
  digest: Digest;
  size: number;
  packIds: string[];
  isNode: boolean;
  rank: number;
}

/** Makes sure, by reading, that every needed object of some packs is whole in another, and copies those that are not. */
export class Compaction {
  readonly repacker: Repacker;
  /** Packs that can go once `repacker` is committed. */
  readonly emptied: Set<string>;
  readonly #leaving: ReadonlySet<string>;
  readonly #ranks = new DigestTable();

  constructor(
    private readonly ledger: Ledger,
    private readonly content: Content,
    private readonly reach: Reach,
    private readonly packs: PackRow[],
  ) {
    this.repacker = new Repacker(content);
    this.#leaving = new Set(packs.map(({ id }) => id));
    this.emptied = new Set(this.#leaving);
  }

  async run(): Promise<void> {
    await this.#rankByHeads();
    let round = new Map<Digest, Moving>();
    for await (const [{ id }, objects] of withObjects(this.ledger, this.packs)) {
      for (const { digest, size } of objects.filter(({ digest }) => this.reach.needed.has(digest))) {
        const packIds = [...(round.get(digest)?.packIds ?? []), id];
        const rank = this.#ranks.get(digest) || UNRANKED;
        round.set(digest, { digest, size, packIds, isNode: this.reach.nodes.has(digest), rank });
      }
      if (round.size < OBJECTS_PER_ROUND) continue;
      await this.#secure(round);
      round = new Map();
    }
    await this.#secure(round);
    await this.repacker.flush();
  }

  /** Numbers objects in the order in which a restore of each head wants them. */
  async #rankByHeads(): Promise<void> {
    const heads = this.ledger.db.selectFrom("workspaces").select("tree");
    const ranked = new Set<Digest>();
    let seen = 0;
    for (const { tree } of await heads.where("tenant", "=", this.content.catalog.tenant).orderBy("id").execute()) {
      if (ranked.has(tree.node)) continue;
      ranked.add(tree.node);
      this.#ranks.add(tree.node, this.#ranks.size + 1);
      try {
        for await (const { entry } of this.content.reader.walk(tree)) {
          if (++seen % ENTRIES_AT_ONCE === 0) await ownTurn();
          for (const digest of objectsOf(entry)) this.#ranks.add(digest, this.#ranks.size + 1);
        }
      } catch (error) {
        // The order only saves reads.
        if (!hasCode(error, "content_missing")) throw error;
      }
    }
  }

  /** The best copy of each object that has a sound one outside the packs that are leaving. */
  async #copiesThatStay(digests: Digest[]): Promise<Location[]> {
    const staying: Location[] = [];
    for (const group of inGroups(digests, ENTRIES_AT_ONCE)) {
      const copies = await this.content.catalog.locate(group);
      const usable = copiesByDigest(copies.filter((copy) => isSound(copy) && !this.#leaving.has(copy.packId)));
      for (const [best] of usable.values()) staying.push(best as Location);
    }
    return staying;
  }

  async #secure(round: Map<Digest, Moving>): Promise<void> {
    const { content } = this;
    const elsewhere = inPacks(await this.#copiesThatStay([...round.keys()]));
    for await (const { objects } of mapAhead(elsewhere, READS_AT_ONCE, (group) => content.readCopies(group))) {
      for (const digest of objects.keys()) round.delete(digest);
    }

    await ownTurn();
    const ordered = [...round.values()];
    ordered.sort((a, b) => Number(a.isNode) - Number(b.isNode) || a.rank - b.rank);
    const readings = mapAhead(inPacks(ordered), READS_AT_ONCE, async (group) => {
      await ownTurn();
      return { group, ...(await content.tryRead(group.map(({ digest }) => digest))) };
    });
    for await (const { group, objects } of readings) {
      await ownTurn();
      for (const { digest, isNode, packIds } of group) {
        const bytes = objects.get(digest);
        if (bytes) await this.repacker.add(digest, bytes, isNode);
        else for (const id of packIds) this.emptied.delete(id);
      }
    }
  }
}
