import type { Failure } from "../../common/errors.js";
import { EMPTY_TREE, type TreeRef } from "../../exporters/format/tree.js";
import type { CarriedReceipt } from "../api/carried.js";
import { afterFault } from "../ledger/leases.js";
import { type SandboxPhase, type SandboxRow, UNLEASED } from "../ledger/tables.js";
import { transitionsOf } from "../ledger/transitions.js";
import { sandboxTime } from "../ledger/usage.js";

/** Forgetting an older unfinished restore costs at most a needless salvage. */
const REMEMBERED_RESTORES = 8;
const LONGEST_RELEASE_DELAY_MS = 5 * 60_000;

const USABLE: SandboxPhase[] = ["creating", "live"];
const OPEN: SandboxPhase[] = [...USABLE, "releasing", "destroying"];
const CLOSED: SandboxPhase[] = ["released", "gone", "detached"];

const transition = transitionsOf("sandboxes", (tx, before, { id, dueAt, leaseToken, open }) => {
  if (before.open && !open && !before.attached) {
    tx.usage.push(...sandboxTime(before.tenant, before.countedUntil ?? before.createdAt, tx.now));
  }
  if (dueAt === tx.now && before.dueAt !== dueAt && !leaseToken) tx.wake({ kind: "sandbox", id });
});

/** A retired sandbox is due for release once no operation uses it, unless a worker is already releasing it. */
function dueIfRetired(row: SandboxRow, changes: Partial<SandboxRow>, now: number): Partial<SandboxRow> {
  const { retire, operationId, leaseToken } = { ...row, ...changes };
  return { ...changes, ...(retire && operationId === null && !leaseToken && { dueAt: now }) };
}

function freed(row: SandboxRow, changes: Partial<SandboxRow>, now: number): Partial<SandboxRow> {
  return dueIfRetired(row, { ...changes, operationId: null, lastUsedAt: now }, now);
}

function closed(): Partial<SandboxRow> {
  const emptied = { operationId: null, storedTree: null, restoringTo: null, syncedTree: null };
  return { ...UNLEASED, ...emptied, open: 0, current: 0 };
}

function counted(_: unknown, __: SandboxRow, now: number): Partial<SandboxRow> {
  return { ...closed(), countedUntil: now };
}

/** Every way in which a sandbox's row changes, each named for its precondition. */
export const sandboxTransitions = {
  // An operation uses it.

  takeIfUsable: transition<{ operationId: string }>({
    from: USABLE,
    // The epoch is at least the time, so that a rebuilt ledger still outranks those that the runner has seen.
    sets: ({ operationId }, { epoch }, now) => ({ operationId, epoch: Math.max(epoch + 1, now) }),
  }),
  adoptIfCreating: transition<Pick<SandboxRow, "handle" | "isolation">>({
    from: ["creating"],
    to: "live",
    sets: (made, { definition }) => ({ ...made, ready: definition.setup ? 0 : 1 }),
  }),
  /** With `hasProcesses` it can still be checkpointed, since they may write before the restore is finished. */
  beginRestoreIfLive: transition<{ base: TreeRef; hasProcesses: boolean }>({
    from: ["live"],
    sets({ base, hasProcesses }, row) {
      const earlier = (row.restoringTo ?? []).filter(({ digest }) => digest !== base.digest);
      const restoringTo = [...earlier, base].slice(-REMEMBERED_RESTORES);
      return { restoringTo, ...(!hasProcesses && { syncedTree: null, syncedVersion: null }) };
    },
  }),
  endRestoreIfLive: transition<{ base: TreeRef; version: number | null; starting: boolean }>({
    from: ["live"],
    sets: ({ base, version, starting }) => ({
      storedTree: base,
      restoringTo: null,
      syncedTree: base,
      syncedVersion: version,
      ready: 1,
      ...(starting && { used: 1 }),
    }),
  }),
  /** The store has all that its disk holds. `synced` says that a later checkpoint is not to commit any of that. */
  storeResultIfOpen: transition<{ tree: TreeRef; synced: boolean; version?: number }>({
    from: OPEN,
    sets: ({ tree, synced, version }) => ({
      storedTree: tree,
      ...(synced && { syncedTree: tree }),
      ...(version !== undefined && { syncedVersion: version }),
    }),
  }),
  storeDriftIfOpen: transition<{ tree: TreeRef; salvageId: string }>({
    from: OPEN,
    sets: ({ tree, salvageId }) => ({ storedTree: tree, restoringTo: null, salvageId }),
  }),
  noteUseIfOpen: transition({ from: OPEN, sets: (_, __, now) => ({ lastUsedAt: now }) }),
  freeIfOpen: transition({ from: OPEN, sets: (_, row, now) => freed(row, {}, now) }),
  /** With `discard`, it is destroyed even if what it holds cannot be stored. */
  freeAndRetireIfOpen: transition<{ discard: boolean }>({
    from: OPEN,
    sets: ({ discard }, row, now) => freed(row, { retire: 1, ...(discard && { discard: 1 }) }, now),
  }),

  // It has carried paths.

  /** The folders that lead to carried paths are the base's, so they are no drift. */
  receiveCopyIfLive: transition<{ given: CarriedReceipt; base: TreeRef }>({
    from: ["live"],
    sets: ({ given, base }) => ({ carried: given, restoringTo: [base] }),
  }),
  scheduleCopyIfOpen: transition<{ at: number | null }>({ from: OPEN, sets: ({ at }) => ({ carryDueAt: at }) }),
  discardCopyIfOpen: transition({
    from: OPEN,
    sets: (_, row, now) => dueIfRetired(row, { retire: 1, carryDiscarded: 1, carryDueAt: null }, now),
  }),

  // It is released.

  retireIfOpen: transition({ from: OPEN, sets: (_, row, now) => dueIfRetired(row, { retire: 1 }, now) }),
  /** A person asks, so a release that has been failing is tried at once and counted afresh. */
  replaceIfOpen: transition({ from: OPEN, sets: (_, row, now) => dueIfRetired(row, { retire: 1, attempts: 0 }, now) }),
  discardIfReleaseIsStuck: transition({
    from: OPEN,
    sets: (_, row, now) => dueIfRetired(row, { retire: 1, discard: 1, attempts: 0 }, now),
  }),
  /** From here on nothing can start in it (P4). */
  beginReleaseIfUnused: transition({ from: [...USABLE, "releasing"], to: "releasing" }),
  declineReleaseIfNotFree: transition({ from: [...OPEN, ...CLOSED], sets: () => UNLEASED }),
  /** It is kept until it can be checked, and with `movesOn` its task does not wait for that. */
  postponeReleaseIfOpen: transition<{ failure: Failure; movesOn: boolean }>({
    from: OPEN,
    sets: ({ failure, movesOn }, row, now) => ({
      ...afterFault(row, failure, now, LONGEST_RELEASE_DELAY_MS),
      ...(movesOn && { current: 0 }),
    }),
  }),
  /** The only way to its destruction, short of deleting its workspace (P4). */
  destroyIfStored: transition({ from: ["releasing"], to: "destroying" }),
  closeIfDestroyed: transition<void>({ from: ["destroying"], to: "released", sets: counted }),
  closeIfMissing: transition<void>({ from: OPEN, to: "gone", sets: counted }),
  detachIfLive: transition<void>({ from: ["live"], to: "detached", sets: counted }),
  /** It belongs to the installation that was backed up. */
  detachIfRestored: transition({ from: OPEN, to: "detached", sets: closed }),
  /** It may have work in it, so all that it holds counts as drift. */
  releaseIfReturned: transition({
    from: ["gone"],
    to: "releasing",
    sets: (_, row, now) => dueIfRetired(row, { open: 1, retire: 1, storedTree: EMPTY_TREE }, now),
  }),
  /** Taking the lease stops a release that is under way from storing what it finds. */
  destroyIfWorkspaceDeleted: transition({
    from: OPEN,
    to: "destroying",
    sets: (_, __, now) => ({ ...closed(), open: 1, dueAt: now, retire: 1, discard: 1, salvageId: null }),
  }),

  // The ledger is rebuilt.

  forgetLostTreesIfOpen: transition<{ stored: boolean; synced: boolean }>({
    from: OPEN,
    sets: (lost) => ({
      ...(lost.stored && { storedTree: EMPTY_TREE }),
      ...(lost.synced && { syncedTree: EMPTY_TREE, syncedVersion: 0 }),
    }),
  }),
  resumeIfOpen: transition<{ operationId: string | null }>({
    from: OPEN,
    sets({ operationId }, row, now) {
      // Its task has moved on to another, so it goes the way of any release, which keeps its drift.
      const retire = row.current || row.attached ? row.retire : 1;
      return { ...UNLEASED, operationId, retire, dueAt: retire && !operationId ? now : null };
    },
  }),
};
