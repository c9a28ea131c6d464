import { hasCode } from "../../../common/errors.js";
import { discard } from "../../../common/scratch.js";
import type { Content } from "../../../exporters/content.js";
import type { Area } from "../../../exporters/directory/ignore/carried.js";
import { batchesFor } from "../../../exporters/directory/restore/plan.js";
import type { Batch } from "../../../exporters/directory/restore/steps.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import { type Change, diffTrees } from "../../../exporters/format/tree-diff.js";
import { TreeReader } from "../../../exporters/format/tree-reader.js";
import type { Calls, Fence } from "../../../sandbox-adapters/runner/protocol.js";
import type { SandboxRow } from "../../ledger/tables.js";
import { sparingCarried } from "../carry/sparing.js";
import { type SandboxConnection, viewOf } from "../connection.js";

/** The fenced calls that one holder of a sandbox makes for one operation. */
export class Restorer {
  #step = 0;
  /** True once the runner has shown that it holds batches to their order, and until one overtakes another. */
  #overlaps?: boolean;

  constructor(
    private readonly content: Content,
    private readonly connection: SandboxConnection,
    private readonly sandbox: Pick<SandboxRow, "epoch" | "definition">,
  ) {}

  get #isLocal(): boolean {
    return this.sandbox.definition.adapter === "local";
  }

  nextFence(): Fence {
    return { epoch: this.sandbox.epoch, step: ++this.#step };
  }

  /** Reads stored trees, and the one that the sandbox last scanned. */
  reader(): TreeReader {
    const source = viewOf(this.connection).source({ search: false });
    return new TreeReader(async (nodes) => {
      const stored = await this.content.readNodes(nodes);
      return new Map([...stored, ...(await source.nodes(nodes.filter((node) => !stored.has(node))))]);
    });
  }

  /** Moves only what differs. `verify` hashes blocks here too, which finds other copies of damaged ones. */
  restore(
    operationId: string,
    from: TreeRef,
    to: TreeRef,
    options: { keepTimes: boolean; verify: boolean; spare?: { carry: string[]; whole: string[] } },
  ): Promise<void> {
    const delivery = { verify: options.verify, compress: !this.#isLocal };
    const source = { packs: (digests: readonly string[]) => this.content.packs(digests, delivery) };
    const reader = this.reader();
    const changes = diffTrees(reader, from, to, { times: options.keepTimes });
    const spared = options.spare?.carry.length ? sparingCarried(changes, reader, options.spare) : changes;
    return this.apply(operationId, batchesFor(spared, source, options));
  }

  /** Always verifies, since a copy gets no second go in which to look for undamaged blocks. */
  stageCarried(operationId: string, area: Area, changes: Change[]): Promise<void> {
    const delivery = { verify: true, compress: !this.#isLocal };
    const source = { packs: (digests: readonly string[]) => this.content.packs(digests, delivery) };
    return this.apply(operationId, batchesFor([changes], source, { keepTimes: true }), area);
  }

  async settleCarried(operationId: string, keep: boolean): Promise<void> {
    await this.connection.call("settleCarried", { fence: this.nextFence(), operationId, keep });
  }

  /** Keeps two batches in flight where it can, so that the runner receives and decodes one while it writes another. */
  async apply(operationId: string, batches: AsyncIterable<Batch>, area?: Area): Promise<void> {
    let latest: Promise<void> = Promise.resolve();
    let isFirst = true;
    try {
      for await (const { steps, pack } of batches) {
        if (!this.#overlaps) await latest;
        const before = latest;
        const follows = !isFirst && this.#overlaps === true;
        isFirst = false;
        latest = this.#send({ fence: this.nextFence(), operationId, steps, area, follows }, pack, before);
        // The rejection is delivered when its turn comes.
        latest.catch(() => {});
        await before.catch((error: unknown) => {
          // A batch that is delivered twice is fenced by its follower. Any other fence stops the follower too.
          if (!hasCode(error, "fenced")) throw error;
        });
      }
    } finally {
      await latest;
    }
  }

  async #send(request: Calls["restore"]["request"], pack: Buffer, before: Promise<void>): Promise<void> {
    const { applied } = (await this.connection.call("restore", request, pack)).reply;
    this.#overlaps ??= applied === true;
    if (applied === false) {
      this.#overlaps = false;
      await before;
      await this.connection.call("restore", { ...request, follows: false }, pack);
    }
    // A remote sandbox could answer while the pack is still being sent.
    if (this.#isLocal) discard(pack);
  }
}
