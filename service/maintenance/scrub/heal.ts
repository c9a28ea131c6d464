import { inGroups } from "../../../common/concurrency.js";
import { unversioned } from "../../../exporters/directory/ignore/carried.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { unpack } from "../../../exporters/format/pack.js";
import { inPacks } from "../../../exporters/format/wants.js";
import type { Context } from "../../app/context.js";
import { NO_WORKSPACE } from "../../ledger/records.js";
import type { SandboxRow } from "../../ledger/tables.js";
import { connect, viewOf } from "../../sandboxes/connection.js";
import { settingsOf, workspaceOf } from "../../workspaces/rows.js";
import { scopeOf } from "../../workspaces/scope.js";
import { NODES_AT_ONCE } from "../bounds.js";
import { Repacker } from "../packs.js";
import type { Losses } from "./losses.js";

/** Covers searching the largest workspace. A sandbox that takes longer is passed over. */
const SANDBOX_PATIENCE_MS = 30 * 60_000;

/** Stores again whatever of a tenant's lost content can still be had. Returns how many objects that was. */
export async function heal(context: Context, tenant: string, losses: Losses): Promise<number> {
  const healer = new Healer(context, tenant, losses);
  await healer.fromStore();
  const affected = [...new Set(losses.trees.map(({ workspaceId }) => workspaceId))];
  const idle = idleSandboxes(context).where("workspaceId", "in", context.ledger.dialect.among(affected));
  for (const sandbox of await idle.orderBy("lastUsedAt", "desc").execute()) {
    await healer.fromSandbox(sandbox).catch((error: unknown) => {
      context.log.warn({ sandbox: sandbox.id, error }, "a sandbox could not be searched for lost content");
    });
  }
  return healer.finish();
}

function idleSandboxes({ ledger }: Context) {
  const open = ledger.db.selectFrom("sandboxes").selectAll().where("open", "=", 1);
  return open.where("phase", "=", "live").where("operationId", "is", null);
}

class Healer {
  readonly #repacker: Repacker;
  readonly #objects: Losses["objects"];
  readonly #nodes: Losses["nodes"];
  #healed = 0;

  constructor(
    private readonly context: Context,
    private readonly tenant: string,
    losses: Losses,
  ) {
    this.#repacker = new Repacker(context.content(tenant));
    this.#objects = new Map(losses.objects);
    this.#nodes = new Set(losses.nodes);
  }

  /** A condemned pack, or one of which only the index is damaged, may still have the bytes. */
  async fromStore(): Promise<void> {
    const content = this.context.content(this.tenant);
    const objects = [...inPacks(this.#objects.values())].map((wants) => wants.map(({ digest }) => digest));
    for (const digests of [...objects, ...inGroups([...this.#nodes], NODES_AT_ONCE)]) {
      await this.#keep((await content.tryRead(digests)).objects);
    }
  }

  /** Only reads, and stops as soon as an operation wants the sandbox. */
  async fromSandbox(sandbox: SandboxRow): Promise<void> {
    const { context } = this;
    const isIdle = async (): Promise<boolean> =>
      (await idleSandboxes(context).where("id", "=", sandbox.id).executeTakeFirst()) !== undefined;
    const connection = await connect(context, sandbox, AbortSignal.timeout(SANDBOX_PATIENCE_MS));
    const view = viewOf(connection);
    const askForNodes = async (): Promise<void> =>
      this.#keep(await view.source({ search: false }).nodes([...this.#nodes]));

    if (this.#nodes.size > 0 && (await isIdle())) await askForNodes();
    if (this.#nodes.size > 0 && (await isIdle())) {
      // A runner that has restarted knows no nodes until it scans.
      const settings = settingsOf(await workspaceOf(context.ledger.db, sandbox));
      const scope = scopeOf(context.content(this.tenant).reader, settings, [sandbox.storedTree]);
      await view.scan(await scope.catch(() => ({ exclude: unversioned(settings), include: [] })));
      await askForNodes();
    }
    for (const wants of [...inPacks(this.#objects.values())]) {
      if (!(await isIdle())) return;
      // Asked directly, because an export's source gives nothing unless it has everything.
      const { body } = await connection.call("objects", { wants, search: true });
      if (body.length > 0) await this.#keep(await unpack(body));
    }
  }

  async finish(): Promise<number> {
    if (this.#healed === 0) return 0;
    await this.#repacker.flush();
    await this.context.ledger.write("scrub.healed", (tx) => this.#repacker.commit(tx));
    await this.context.journal.flush(NO_WORKSPACE);
    return this.#healed;
  }

  async #keep(verified: ReadonlyMap<Digest, Buffer>): Promise<void> {
    for (const [digest, bytes] of verified) {
      const [isObject, isNode] = [this.#objects.delete(digest), this.#nodes.delete(digest)];
      if (!isObject && !isNode) continue;
      await this.#repacker.add(digest, bytes, isNode);
      this.#healed++;
    }
  }
}
