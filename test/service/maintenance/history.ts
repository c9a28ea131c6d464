import { createHash } from "node:crypto";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { Actor, Service } from "../../../service/app/service.js";

const ALL = { limit: 1000 };

/** Every path of a tree, with the hash of the bytes that the store delivers for it now. */
async function listingOf(service: Service, actor: Actor, tree: TreeRef) {
  const content = service.content(actor).uncached();
  const listing: Record<string, string> = {};
  for await (const { path, entry } of content.reader.walk(tree)) {
    const hash = createHash("sha256");
    if (entry.type === "file") for await (const part of content.readFile(entry)) hash.update(part);
    const rest = entry.type === "link" ? entry.target : entry.mode.toString(8);
    listing[path] = `${entry.type} ${entry.mtime} ${rest}${entry.type === "file" ? ` ${hash.digest("hex")}` : ""}`;
  }
  return listing;
}

/** All that the service tells of a tenant's past, with every byte read. */
export async function historyOf(service: Service, tenant = "default") {
  const actor: Actor = { tenant, name: "historian", role: "reader", local: true };
  const workspaces = [];
  for (const workspace of (await service.workspaces.list(actor, ALL)).items) {
    const versions = [];
    for (const version of (await service.workspaces.versions(actor, workspace.name, ALL)).items) {
      const { tree } = await service.workspaces.version(actor, workspace.name, version.version);
      versions.push({ version, files: await listingOf(service, actor, tree) });
    }
    workspaces.push({
      workspace,
      tags: (await service.tags.list(actor, workspace.name, ALL)).items,
      versions,
      carried: (await service.carried.list(actor, workspace.name, ALL)).items,
    });
  }
  const operations = [];
  for (const operation of (await service.operations.list(actor, ALL)).items) {
    const { id } = operation;
    const trees = await service.operations.trees(actor, id).catch((error) => {
      if (error.code !== "content_pruned") throw error;
    });
    operations.push({
      operation,
      pruned: !trees,
      result: trees?.result ? await listingOf(service, actor, trees.result) : null,
      logs: await service.operations.logs(actor, id, { stdout: 0, stderr: 0 }),
      holds: (await service.holds.list(actor, { operation: id })).items,
      checks: (await service.operations.checks(actor, id, ALL)).items,
    });
  }
  const processes = [];
  for (const process of (await service.processes.list(actor, { ...ALL, all: true })).items) {
    processes.push({ process, logs: await service.processes.logs(actor, process.id, { stdout: 0, stderr: 0 }) });
  }
  return { workspaces, operations, processes };
}

export type History = Awaited<ReturnType<typeof historyOf>>;
