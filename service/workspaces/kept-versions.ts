import type { Context } from "../app/context.js";
import { usingReserve } from "../app/disk.js";
import type { VersionRef } from "../app/service.js";
import type { Db } from "../ledger/database.js";
import type { VersionRow } from "../ledger/tables.js";
import { findVersion, lockNamedWorkspace } from "./rows.js";

/** The versions that retention must keep because a tag or an unexpired link names them. */
export async function namedVersions(db: Db, workspaceId: string, now: number): Promise<number[]> {
  const tagged = db.selectFrom("tags").select("version").where("workspaceId", "=", workspaceId);
  const linked = db.selectFrom("linkedVersions").select("version").where("workspaceId", "=", workspaceId);
  return (await tagged.union(linked.where("keptUntil", ">", now)).execute()).map(({ version }) => version);
}

/** Keeps a version for as long as a link to it works. Links are how files leave, so it works on a full disk too. */
export function keepForLink(
  { ledger, settings }: Context,
  tenant: string,
  link: { workspace: string; version: VersionRef; keptUntil: number },
): Promise<VersionRow> {
  return usingReserve(settings, () =>
    ledger.write("link.keep", async (tx) => {
      const found = await findVersion(tx.db, await lockNamedWorkspace(tx, tenant, link.workspace), link.version);
      const { workspaceId, version } = found;
      const { keptUntil } = link;
      const own = tx.db.deleteFrom("linkedVersions").where("workspaceId", "=", workspaceId);
      await own.where("keptUntil", "<=", tx.now).execute();
      await tx.db
        .insertInto("linkedVersions")
        .values({ workspaceId, version, keptUntil })
        .onConflict((conflict) =>
          conflict
            .columns(["workspaceId", "version"])
            .doUpdateSet({ keptUntil })
            .where("linkedVersions.keptUntil", "<", keptUntil),
        )
        .execute();
      return found;
    }),
  );
}
