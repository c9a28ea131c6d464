import { discard } from "../../../common/scratch.js";
import type { Content } from "../../../exporters/content.js";
import type { Area } from "../../../exporters/directory/ignore/carried.js";
import { batchesFor } from "../../../exporters/directory/restore/plan.js";
import type { Batch } from "../../../exporters/directory/restore/steps.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import { type Change, diffTrees } from "../../../exporters/format/tree-diff.js";
import { TreeReader } from "../../../exporters/format/tree-reader.js";
import type { Fence } from "../../../sandbox-adapters/runner/protocol.js";
import type { SandboxRow } from "../../ledger/tables.js";
import { sparingCarried } from "../carry/sparing.js";
import { type SandboxConnection, viewOf } from "../connection.js";

/** The fenced calls that one holder of a sandbox makes for one operation. */
export class Restorer {
  #step = 0;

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

  async apply(operationId: string, batches: AsyncIterable<Batch>, area?: Area): Promise<void> {
    // The runner applies one batch while the next is being planned and fetched.
    let applying: Promise<unknown> = Promise.resolve();
    try {
      for await (const { steps, pack } of batches) {
        await applying;
        const request = { fence: this.nextFence(), operationId, steps, area };
        applying = this.connection.call("restore", request, pack).then(() => {
          // A remote sandbox could answer while the pack is still being sent.
          if (this.#isLocal) discard(pack);
        });
        applying.catch(() => {});
      }
    } finally {
      await applying;
    }
  }
}
