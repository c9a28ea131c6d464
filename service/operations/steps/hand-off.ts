import { hasCode } from "../../../common/errors.js";
import { exportTree, type Verified } from "../../../exporters/export.js";
import { wrongClaim } from "../../../exporters/export-plan.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { unpack } from "../../../exporters/format/pack.js";
import { digestOf } from "../../../exporters/format/tree.js";
import type { SandboxView } from "../../sandboxes/connection.js";
import { filled } from "../filled.js";
import type { Resolving } from "../holds/holds.js";
import type { LeasedOperation } from "../leased.js";
import { appendLogs, exportLogs, hasLogs, logOffsets } from "../logs.js";
import { commit } from "./commit.js";
import { watchingOf } from "./supervise.js";

/** Exports a sealed operation, verifies it and commits it. The first attempt and every recovery do the same. */
export async function handOff(
  leased: LeasedOperation,
  view: SandboxView,
  options: { preview?: Buffer; resolving?: Resolving },
): Promise<void> {
  const { context, operation, signal } = leased;
  const seal = filled(operation.seal, "seal");
  const base = filled(operation.baseTree, "base");
  const content = context.content(operation.tenant);
  // New modification times alone are not worth storing.
  const tree = seal.tree.digest === base.digest ? base : seal.tree;
  const held = options.preview?.length ? await unpack(options.preview) : new Map<Digest, Buffer>();
  const outputs = seal.outputs.map(({ path }) => path);

  // Settled, not raced: nothing may still be writing when a fault is recorded.
  const steps = await Promise.allSettled([
    exportTree(content, { base, tree, outputs, held, signal, source: view.source({ search: true }) }),
    storeLogs(leased, view),
    context.journal.assertCurrent(),
  ]);
  const [result, logs] = [settled(steps[0]), settled(steps[1]), settled(steps[2])];

  // The receipt repeats what the sandbox said about its outputs, so the verified tree has to agree.
  const reader = content.reader.including(held);
  for (const { path, digest, size } of seal.outputs) {
    const entry = await reader.lookup(tree, path);
    const agrees = entry
      ? digestOf(entry) === digest && (entry.type === "link" || entry.size === size)
      : digest === null;
    if (!agrees) throw wrongClaim(path);
  }
  await commit(context, leased, { result, logs, resolving: options.resolving });
}

function settled<T>(step: PromiseSettledResult<T>): T {
  if (step.status === "rejected") throw step.reason;
  return step.value;
}

async function storeLogs(leased: LeasedOperation, view: SandboxView): Promise<Verified | undefined> {
  const { context, operation } = leased;
  const { stdout, stderr } = filled(operation.seal, "seal").logs;
  if (stdout.kept + stderr.kept === 0) return undefined;
  try {
    for (
      let offsets = await logOffsets(context.ledger.db, operation.id);
      offsets.stdout < stdout.kept || offsets.stderr < stderr.kept;
    ) {
      const answer = await view.watch(watchingOf(operation, offsets));
      if (!hasLogs(answer)) break;
      const from = offsets;
      offsets = await leased.write("operation.progress", (tx) => appendLogs(tx, operation.id, from, answer));
    }
  } catch (error) {
    // A lost tail of the log is no reason to lose files that the store may already have.
    if (!hasCode(error, "sandbox_gone")) throw error;
  }
  return exportLogs(context, operation);
}
