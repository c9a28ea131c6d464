import type { Failure } from "../../../common/errors.js";
import { sameContent, type TreeRef } from "../../../exporters/format/tree.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";
import type { ProcessStatus } from "../../../sandbox-adapters/runner/processes/protocol.js";
import type { SandboxConnection } from "../connection.js";

/**
 * Stops each process that writes a path which differs between two trees, since a file that is replaced under its
 * writer is lost to both. Returns how the processes then stand, or nothing if none had to stop.
 */
export async function stopWriters(
  connection: SandboxConnection,
  reader: TreeReader,
  { from, to }: { from: TreeRef; to: TreeRef },
): Promise<ProcessStatus[] | undefined> {
  if (from.digest === to.digest) return undefined;
  const firstChanged = async (paths: string[]): Promise<string | undefined> => {
    for (const path of paths) {
      if (!sameContent(await reader.lookup(from, path), await reader.lookup(to, path))) return path;
    }
    return undefined;
  };
  let statuses: ProcessStatus[] | undefined;
  for (const { id, writes = [] } of (await connection.call("processes", { writes: true })).reply.processes) {
    const path = await firstChanged(writes);
    if (path === undefined) continue;
    const message = `it writes ${JSON.stringify(path || ".")}, which another operation changed`;
    const reason: Failure = { code: "files_changed", message };
    statuses = (await connection.call("stop", { ids: [id], reason, ownsPause: true })).reply.processes;
  }
  return statuses;
}
