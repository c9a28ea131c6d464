import type { KeyRequest } from "../../api/access.js";
import type { ApiKey, DoctorReport, GcReport, RebuildReport, ScrubReport } from "../../api/resources.js";
import type { Paging } from "../../client/connection.js";
import { type Commands, decimal, option, pagingOptions, printList } from "../define.js";
import { EXIT } from "../status.js";
import { note } from "../terminal.js";
import { age, columns, count, fields, size, some, table } from "../views/format.js";

export function addAdministration(commands: Commands): void {
  addAccess(commands);
  addMaintenance(commands);
}

function addAccess(commands: Commands): void {
  const keys = commands.group("keys", "create, list and revoke API keys", "keys create --role agent");
  keys.add<[], KeyRequest & { expires?: number }>({
    usage: "create",
    summary: "make a key and print it, this once",
    examples: ["keys create --role agent --tenant acme --name build-bot"],
    options: [
      option("--role <role>", "what it may do")
        .choices(["reader", "agent", "approver", "operator"])
        .makeOptionMandatory(),
      option("--tenant <name>", "whose workspaces it reaches (default: yours)"),
      option("--name <name>", "the identity it acts as (default: the key's id)"),
      option("--expires <days>", "stop working after this many days (default: never)", decimal),
    ],
    async action(session, _, { role, tenant, name, expires }) {
      const created = await (await session.client()).keys.create({ role, tenant, name, expiresInDays: expires });
      await session.print(created, () => [created.key]);
      note(`Key ${created.id}: ${created.role} of tenant ${created.tenant}. It cannot be shown again.`);
      if (created.expiresAt) note(`It expires at ${created.expiresAt}.`);
    },
  });

  keys.add<[], Paging & { tenant?: string }>({
    usage: "list",
    summary: "list keys, without their secrets",
    examples: ["keys list"],
    options: [option("--tenant <name>", "only this tenant's"), ...pagingOptions()],
    async action(session, _, options) {
      const client = await session.client();
      await printList(
        session,
        options,
        (paging) => client.keys.list({ tenant: options.tenant, ...paging }),
        (items) =>
          table(
            ["KEY", "ROLE", "TENANT", "AGE", "STATE", "LAST USED", "EXPIRES", "NAME"],
            items.map((key) => [
              key.id,
              key.role,
              key.tenant,
              age(key.createdAt),
              keyState(key),
              key.lastUsedAt && `${age(key.lastUsedAt)} ago`,
              key.expiresAt,
              key.name,
            ]),
            "No keys.",
          ),
      );
    },
  });

  keys.add<[string]>({
    usage: "revoke <id>",
    summary: "stop a key from working",
    examples: ["keys revoke ID"],
    action: async (session, [id]) =>
      session.print(await (await session.client()).keys.revoke(id), () => [`Revoked ${id}`]),
  });

  commands.add({
    usage: "whoami",
    summary: "show who the service takes you for",
    examples: ["whoami"],
    async action(session) {
      const identity = await (await session.client()).whoami();
      await session.print(identity, () => [`${identity.name}: ${identity.role} of tenant ${identity.tenant}`]);
    },
  });
}

function keyState({ revokedAt, expiresAt }: ApiKey): string {
  if (revokedAt) return "revoked";
  return expiresAt && Date.parse(expiresAt) <= Date.now() ? "expired" : "valid";
}

function addMaintenance(commands: Commands): void {
  commands.add({
    usage: "doctor",
    summary: "check the ledger, queue, store and each environment, and say how to fix what fails",
    examples: ["doctor"],
    async action(session) {
      // In process it must also work when the service cannot open.
      const report = session.inProcess
        ? await (await import("../../app/doctor.js")).diagnose(process.env)
        : await (await session.client()).maintenance.doctor();
      await session.print(report, () => doctorLines(report));
      return report.ok ? EXIT.done : EXIT.failed;
    },
  });

  commands.add<[], { dryRun?: boolean; grace?: number }>({
    usage: "gc",
    summary: "apply retention, compact packs and delete what nothing needs",
    examples: ["gc --dry-run"],
    options: [
      option("--dry-run", "only report"),
      option("--grace <seconds>", "how long an unneeded pack stays, for downloads under way (default: 3600)", decimal),
    ],
    async action(session, _, { dryRun, grace }) {
      const report = await (await session.client()).maintenance.gc({ dryRun, graceSeconds: grace });
      await session.print(report, () => gcLines(report));
    },
  });

  commands.add<[], { sample?: number }>({
    usage: "scrub",
    summary: "read the store again and name what is damaged",
    examples: ["scrub --sample 0.1"],
    options: [option("--sample <share>", "read only this share of the packs, up to 1", decimal)],
    async action(session, _, { sample }) {
      const report = await (await session.client()).maintenance.scrub({ sample });
      await session.print(report, () => scrubLines(report));
      return report.affected.length + report.damagedRecords.length > 0 ? EXIT.failed : EXIT.done;
    },
  });

  commands.add({
    usage: "rebuild",
    summary: "recreate the ledger from the store, or bring an old backup up to date",
    examples: ["rebuild"],
    async action(session) {
      const report = await (await session.rebuildingClient()).maintenance.rebuild();
      await session.print(report, () => rebuildLines(report));
      return report.problems.length > 0 ? EXIT.failed : EXIT.done;
    },
  });
}

function doctorLines({ checks }: DoctorReport): string[] {
  return columns(
    // An older service sends no warnings.
    checks.flatMap(({ ok, name, detail, fix, warnings = [] }) => [
      [ok ? (warnings.length > 0 ? "warning" : "ok") : "FAILED", name, detail],
      ...warnings.map((warning) => ["", "", warning]),
      ...(fix ? [["", "", `Fix: ${fix}`]] : []),
    ]),
  );
}

function gcLines(report: GcReport): string[] {
  return fields({
    "Dry run": report.dryRun && "nothing was changed",
    Versions: `${report.versionsPruned} pruned`,
    Packs: `${report.packsCondemned} condemned, ${report.packsCompacted} compacted, ${report.packsDeleted} deleted`,
    Freed: size(report.bytesFreed),
    "After the grace period": report.bytesAwaitingGrace > 0 && `${size(report.bytesAwaitingGrace)} more, at a later gc`,
    Problems: report.problems,
  });
}

function scrubLines({
  packsRead,
  bytesRead,
  damagedPacks,
  damagedRecords,
  recordsRepaired,
  objectsHealed,
  carriedDiscarded = [],
  affected,
}: ScrubReport): string[] {
  return fields({
    Read: `${count(packsRead, "pack")}, ${size(bytesRead)}`,
    Damaged: damagedPacks.length + damagedRecords.length === 0 && "nothing",
    "Damaged packs": damagedPacks.map(({ key, status }) => `${key} (${status})`),
    "Damaged records": damagedRecords,
    Repaired: recordsRepaired > 0 && count(recordsRepaired, "record"),
    Healed: objectsHealed > 0 && count(objectsHealed, "object"),
    "Carried copies discarded": carriedDiscarded.map(({ tenant, workspace, task }) => `${tenant}/${workspace} ${task}`),
    Affected: affected.map(
      ({ tenant, workspace, version, operation, paths }) =>
        `${tenant}/${workspace} ${version === null ? operation : `version ${version}`}: ${some(paths)}`,
    ),
    "Next:": affected.length > 0 && "push a folder that still has these files, which heals them",
  });
}

function rebuildLines({ records, workspaces, versions, operations, holds, packs, problems }: RebuildReport): string[] {
  return fields({
    "Records read": records,
    Workspaces: workspaces,
    Versions: versions,
    Operations: operations,
    Holds: holds,
    Packs: packs,
    Problems: problems,
  });
}
