import type { BackupReport, RestoreReport } from "../../app/backup.js";
import { type Commands, option } from "../define.js";
import { EXIT, usageError } from "../status.js";
import { count, fields, size } from "../views/format.js";

export function addBackup(commands: Commands): void {
  commands.add<[string], { activate?: boolean; restore?: boolean }>({
    usage: "backup <dir>",
    summary: "copy the ledger and the store into a folder while work goes on, or bring such a copy back",
    examples: ["backup /mnt/backup", "backup --restore /mnt/backup", "backup --activate /mnt/backup"],
    options: [
      option("--restore", "copy the backup into this installation, which must be empty").conflicts("activate"),
      option("--activate", "make the backup itself a live HANDOFF_HOME"),
    ],
    async action(session, [dir], { activate, restore }) {
      if (dir === "") throw usageError("name the backup's folder");
      if (!activate && !session.inProcess) {
        throw usageError(
          "backup opens the ledger and the store itself: unset HANDOFF_URL, and use a worker's variables",
        );
      }
      const backups = await import("../../app/backup.js");
      if (activate || restore) {
        const report = await (activate ? backups.activate(dir) : backups.restoreFrom(dir, () => session.service()));
        await session.print(report, () => restoreLines(report));
        return report.problems.length > 0 ? EXIT.failed : EXIT.done;
      }
      const report = await backups.backUp((await session.service()).context, dir);
      await session.print(report, () => backupLines(report));
      return report.problems.length > 0 ? EXIT.failed : EXIT.done;
    },
  });
}

function backupLines(report: BackupReport): string[] {
  return fields({
    Backup: report.folder,
    "As of": report.takenAt,
    Contains: `${count(report.workspaces, "workspace")}, ${count(report.versions, "version")}, ${count(report.openOperations, "open operation")}`,
    Copied: `${count(report.packsCopied, "pack")}, ${size(report.bytesCopied)}`,
    Verified: report.problems.length === 0 && "every pack, record and version",
    Problems: report.problems,
  });
}

function restoreLines({ takenAt, held, sandboxesLeft, problems }: RestoreReport): string[] {
  return fields({
    "Live, as of": takenAt ?? "its first backup",
    Held: count(held, "operation"),
    "Sandboxes left alone": sandboxesLeft.map(({ id, environment }) => `${id} in ${environment}`),
    Problems: problems,
    "Next:": held > 0 && "handoff holds",
  });
}
