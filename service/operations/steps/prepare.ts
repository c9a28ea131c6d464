import { codeOf, HandoffError, hasCode, messageOf } from "../../../common/errors.js";
import { labelled, sha256 } from "../../../exporters/format/digest.js";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import { SandboxBusy, SandboxRefused } from "../../../sandbox-adapters/adapter.js";
import type { Scope } from "../../../sandbox-adapters/runner/protocol.js";
import { RunnerRefused } from "../../../sandbox-adapters/runner-client.js";
import type { WorkspaceSettings } from "../../api/resources.js";
import type { Slot } from "../../ledger/leases.js";
import type { ProcessRow, SandboxRow, WorkspaceRow } from "../../ledger/tables.js";
import { restoreCopy } from "../../sandboxes/carry/restore.js";
import { connect, type SandboxConnection, viewOf } from "../../sandboxes/connection.js";
import { announceSandbox, recordSandbox } from "../../sandboxes/rows.js";
import { exportDrift, hasDrift } from "../../sandboxes/sync/drift.js";
import { Restorer } from "../../sandboxes/sync/restore.js";
import { runSetup } from "../../sandboxes/sync/setup.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { discardIfCurrent, findCopy } from "../../workspaces/carried.js";
import { settingsOf } from "../../workspaces/rows.js";
import { scopeOf } from "../../workspaces/scope.js";
import { filled } from "../filled.js";
import { copyIsAsApproved } from "../guards/carried.js";
import { secretValues } from "../guards/secrets.js";
import { incomingOf } from "../incoming.js";
import { actionKindOf } from "../kinds/index.js";
import { type LeasedOperation, lockOwnSandbox } from "../leased.js";
import { assertNewRunner, pauseForAction } from "../processes/preparation.js";
import { recordOperation } from "../rows.js";
import { saveDrift } from "../salvage.js";
import { operationTransitions } from "../transitions.js";
import { mayStart } from "./admit.js";

/** A restore is proven by the scan that follows it. One that is still wrong after a second go will stay wrong. */
const RESTORES = 2;
/** A carried copy that has failed to arrive this often is given up, while the sandbox is not yet suspected. */
const CARRY_ATTEMPTS = 3;

/** Brings the sandbox to the base and spends the approval on a ticket. Nothing has run when this returns. */
export async function prepareAndStart(
  leased: LeasedOperation,
  workspace: WorkspaceRow,
  acquired: SandboxRow,
  processes: ProcessRow[],
  slot: Slot,
): Promise<void> {
  const { context, operation } = leased;
  const { tenant } = operation;
  // A secret that this worker lacks is better found before a sandbox is made.
  secretValues(context, tenant, actionKindOf(operation).secrets ?? []);
  await context.journal.assertCurrent();

  const sandbox = acquired.handle ? acquired : await create(leased, acquired);
  const base = filled(operation.baseTree, "base");
  const settings = settingsOf(workspace);
  const connection = await connect(context, sandbox, leased.signal);
  const sync = new Sync(leased, sandbox, connection, base, settings, !acquired.handle);
  const scope = await scopeOf(context.content(tenant).reader, settings, [base]);
  if (!(await copyIsAsApproved(leased, workspace, await sync.giveCarried(), connection))) return;
  if (!sandbox.ready) await runSetup(connection, sandbox, scope, (id) => sync.toBase(id), slot);
  const incoming = await incomingOf(context, operation, base);
  if (actionKindOf(operation).needsNewRunner) await assertNewRunner(connection, sandbox);
  const whilePaused = processes.length > 0 ? await sync.pause(processes) : undefined;
  if (!leased.leased) return;
  const ticket = whilePaused ?? (await sync.toBase(operation.id));

  await leased.write("operation.start", async (tx, locked) => {
    const own = await lockOwnSandbox(tx, locked);
    const start = { ticket, scope, fresh: !own.used, at: tx.now, ...(incoming && { incoming }) };
    const starting = await mayStart(tx, locked);
    await sandboxTransitions.endRestoreIfLive(tx, own, { base, version: locked.baseVersion, starting });
    if (!starting) return;
    if (settings.carry.length > 0) await sandboxTransitions.scheduleCopyIfOpen(tx, own, { at: tx.now });
    await operationTransitions.startIfPrepared(tx, locked, start);
    recordSandbox(tx, own);
    await recordOperation(tx, locked);
  });
}

async function create(
  leased: LeasedOperation,
  { id, tenant, workspaceId, task, definition }: SandboxRow,
): Promise<SandboxRow> {
  const { environments, installation } = leased.context;
  const adapter = await environments.adapter(definition);
  const slot = sha256(`${workspaceId} ${task}`).slice(0, 16);
  const handle = await adapter.create(id, { owner: installation, tenant, slot });
  return leased.writeSandbox("sandbox.created", async (tx, sandbox) => {
    await sandboxTransitions.adoptIfCreating(tx, sandbox, { handle, isolation: adapter.isolation });
    announceSandbox(tx, sandbox, "sandbox.created");
  });
}

class Sync {
  readonly #restorer: Restorer;
  #hasProcesses = false;

  constructor(
    private readonly leased: LeasedOperation,
    private sandbox: SandboxRow,
    private readonly connection: SandboxConnection,
    private readonly base: TreeRef,
    private readonly settings: WorkspaceSettings,
    /** Until its first restore, a sandbox that was made just now holds only what its image brought. */
    private isNew: boolean,
  ) {
    this.#restorer = new Restorer(leased.context.content(sandbox.tenant), connection, sandbox);
  }

  /** Comes before the base, whose restore then overwrites whatever a copy has that belongs to a version. */
  async giveCarried(): Promise<SandboxRow> {
    const { leased, sandbox, settings, base } = this;
    if (settings.carry.length === 0 || sandbox.carried || sandbox.storedTree || sandbox.restoringTo) return sandbox;
    const { context, operation } = leased;
    const copy = await findCopy(context.ledger.db, sandbox);
    const job = { content: context.content(sandbox.tenant), restorer: this.#restorer, sandbox, settings, base };
    const patient = operation.attempts + 1 < CARRY_ATTEMPTS;
    const given = await restoreCopy({ ...job, operationId: operation.id, patient }, copy);
    this.sandbox = await leased.writeSandbox("carried.given", async (tx, locked) => {
      await sandboxTransitions.receiveCopyIfLive(tx, locked, { given, base });
      if (copy && given.state === "lost") await discardIfCurrent(tx, copy);
    });
    return this.sandbox;
  }

  pause(processes: ProcessRow[]): Promise<string | undefined> {
    const { leased, sandbox, connection, settings } = this;
    this.#hasProcesses = true;
    return pauseForAction(leased, { sandbox, connection, restorer: this.#restorer, settings, processes });
  }

  /** Returns the ticket that the runner issues once its own scan finds the base (P3). */
  async toBase(operationId: string): Promise<string> {
    const { reader } = this.leased.context.content(this.sandbox.tenant);
    const scope: Scope = await scopeOf(reader, this.settings, [this.base, this.sandbox.storedTree]);
    for (let restores = 0; ; restores++) {
      const request = { fence: this.#restorer.nextFence(), operationId, scope, expect: this.base.digest };
      const { tree, ticket } = (await this.connection.call("prepare", request)).reply;
      if (ticket && tree.digest === this.base.digest) return ticket;
      if (restores === RESTORES) {
        const found = `${labelled(tree.digest)} instead of ${labelled(this.base.digest)}`;
        throw new HandoffError("restore_failed", `after a restore, sandbox ${this.sandbox.id} holds ${found}`);
      }
      await this.#restore(
        operationId,
        await this.#storeBeforeOverwriting(tree),
        restores > 0 || this.leased.operation.attempts > 0,
        // The second go spares nothing, so that it cannot fail for the sake of carried paths.
        { carry: restores === 0 ? this.settings.carry : [], whole: scope.include },
      );
    }
  }

  /** P4: makes sure that the store has everything on the disk, and then records what is about to overwrite it. */
  async #storeBeforeOverwriting(scanned: TreeRef): Promise<TreeRef> {
    const { leased } = this;
    const { storedTree, ready } = this.sandbox;
    // What `setup` leaves in the workspace folder is nobody's work.
    if (ready && !this.isNew && (await hasDrift(this.#restorer.reader(), this.sandbox, scanned))) {
      const job = { base: storedTree ?? EMPTY_TREE, tree: scanned, signal: leased.signal };
      const drift = await exportDrift(leased.context, this.sandbox, viewOf(this.connection), job);
      this.sandbox = await leased.writeSandbox("sandbox.salvage", (tx, locked) => saveDrift(tx, locked, drift));
      await leased.context.journal.flush(this.sandbox.workspaceId);
    }
    this.isNew = false;
    this.sandbox = await leased.writeSandbox("sandbox.overwrite", (tx, locked) =>
      sandboxTransitions.beginRestoreIfLive(tx, locked, { base: this.base, hasProcesses: this.#hasProcesses }),
    );
    return scanned.digest === storedTree?.digest ? storedTree : scanned;
  }

  async #restore(
    operationId: string,
    from: TreeRef,
    verify: boolean,
    spare: { carry: string[]; whole: string[] },
  ): Promise<void> {
    try {
      await this.#restorer.restore(operationId, from, this.base, { keepTimes: !this.sandbox.used, verify, spare });
    } catch (error) {
      const plain = error instanceof SandboxBusy || error instanceof SandboxRefused;
      if (
        plain ||
        hasCode(error, "sandbox_gone", "disk_full", "claimed", "pause_ended") ||
        codeOf(error)?.startsWith("store_")
      )
        throw error;
      // What the runner finds corrupt may have another copy; what the store itself reports has none.
      const final = hasCode(error, "content_missing", "content_corrupt") && !(error instanceof RunnerRefused);
      const message = `the base could not be restored: ${messageOf(error)}`;
      throw new HandoffError("restore_failed", message, { cause: error, details: { final } });
    }
  }
}
