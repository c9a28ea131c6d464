import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { removeTree } from "../../exporters/directory/remove.js";
import type { RunnerConfig } from "./config.js";
import { familyOfProcess, kept, processKey } from "./processes/table.js";
import { namesIn, removeIfEmpty } from "./state/lock.js";
import { familyOf, Records } from "./state/records.js";
import { endFamily, killFamily } from "./system/process-family.js";
import { isAlive, ownIdentity, pidOf, signalProcess } from "./system/processes.js";

/** Makes a sandbox's folders. Repeating it is harmless. */
export function initSandbox(config: RunnerConfig): void {
  mkdirSync(config.workspace, { recursive: true });
  mkdirSync(join(config.state, "records"), { recursive: true, mode: 0o700 });
}

/**
 * Does what a restart would: ends the action, the processes and their supervisors, and forgets the ticket.
 * With `refuseCalls`, every runner of the sandbox throws until the `stopped` record is removed.
 */
export async function stopSandbox(config: RunnerConfig, { refuseCalls }: { refuseCalls: boolean }): Promise<void> {
  const records = new Records(config);
  await records.lock.hold(async () => {
    const key = records.read("recent")?.at(-1) ?? "";
    const claim = records.read(`${key}.claim`);
    if (claim && !records.has(`${key}.ending`)) {
      const { supervisor } = claim;
      if (supervisor !== ownIdentity() && isAlive(supervisor)) signalProcess(pidOf(supervisor), "SIGKILL");
      await endFamily(familyOf(records, key, claim));
    }
    for (const record of records.read("processes") ?? []) {
      if (records.has(`${processKey(record.id)}.end`)) continue;
      const { supervisor, mark } = record;
      if (supervisor !== ownIdentity() && isAlive(supervisor)) signalProcess(pidOf(supervisor), "SIGKILL");
      kept.delete(mark);
      const family = familyOfProcess(record);
      killFamily(family);
      await endFamily(family);
    }
    records.remove("pause");
    for (const name of namesIn(records.volatile)) {
      if (name === "ticket" || name.startsWith("pipe-")) rmSync(join(records.volatile, name), { force: true });
    }
    if (refuseCalls && records.exists) records.write("stopped", true);
  });
  if (!config.volatile) removeIfEmpty(records.volatile);
}

/** Deletes a sandbox's state and, unless it is a caller's, its workspace. */
export async function removeSandbox(config: RunnerConfig): Promise<void> {
  await stopSandbox(config, { refuseCalls: true });
  const records = new Records(config);
  await records.lock.hold(async () => {
    if (!config.attached) await removeTree(config.workspace);
    records.removeWhere((name) => name !== "stopped" && !name.startsWith("lock"));
    await removeTree(config.state);
  });
  if (!config.volatile) removeIfEmpty(records.volatile);
}
