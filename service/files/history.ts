import { unlabelled } from "../../exporters/format/digest.js";
import { type Entry, sameContent } from "../../exporters/format/tree.js";
import type { ListedVersion } from "../api/files.js";
import type { Page } from "../api/resources.js";
import type { Actor, Paging, Service } from "../app/service.js";
import { limitOf } from "../ledger/paging.js";
import { kindOf } from "../operations/kinds/index.js";
import { PAGE_MS } from "./search/walk.js";

const VERSIONS_AT_ONCE = 256;

/** The versions in which a path differs from the kept version before them, newest first. */
export async function historyOfPath(
  service: Service,
  actor: Actor,
  { workspace, path }: { workspace: string; path: string },
  paging: Paging,
): Promise<Page<ListedVersion>> {
  const deadline = performance.now() + PAGE_MS;
  const { reader } = service.content(actor);
  const limit = limitOf(paging);
  const found: ListedVersion[] = [];
  let { cursor } = paging;
  do {
    // One more is read, as what the last of these is compared with.
    const { items } = await service.workspaces.versions(actor, workspace, { cursor, limit: VERSIONS_AT_ONCE + 1 });
    const entries = await Promise.all(
      items.map(async ({ treeNode }) => reader.lookup((await reader.node(unlabelled(treeNode))).ref, path)),
    );
    for (const [at, version] of items.slice(0, VERSIONS_AT_ONCE).entries()) {
      const [after, before] = [entries[at], entries[at + 1]];
      if (!sameContent(before, after)) found.push({ ...version, change: changeOf(before, after) });
    }
    cursor = cursorAfter(items, VERSIONS_AT_ONCE);
  } while (cursor && found.length <= limit && performance.now() < deadline);

  return {
    items: await withCommands(service, found.slice(0, limit)),
    nextCursor: cursorAfter(found, limit) ?? cursor ?? null,
  };
}

/** Adds what each version's operation did, and in which task. */
export async function withCommands({ context }: Service, versions: ListedVersion[]): Promise<ListedVersion[]> {
  const items: ListedVersion[] = [];
  for (const version of versions) {
    // One at a time, because a request can hold megabytes.
    const operation = await context.ledger.db
      .selectFrom("operations")
      .select(["task", "request"])
      .where("id", "=", version.operation ?? "")
      .executeTakeFirst();
    items.push({ ...version, task: operation?.task ?? null, command: operation ? kindOf(operation).summary : null });
  }
  return items;
}

/** Undefined unless more versions follow the first `count`. */
function cursorAfter(versions: ListedVersion[], count: number): string | undefined {
  return versions.length > count ? String(versions[count - 1]?.version) : undefined;
}

function changeOf(before: Entry | undefined, after: Entry | undefined): ListedVersion["change"] {
  if (!before) return "added";
  return after ? "modified" : "removed";
}
