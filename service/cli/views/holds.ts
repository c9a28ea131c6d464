import type { Hold, ResolutionAction } from "../../api/operation.js";
import { age, columns, fields, indented, some } from "./format.js";

const MEANINGS: Record<string, string> = {
  export_failed: "It ran, and its files should still be in the sandbox.",
  outcome_unknown: "It may have run.",
  artifact_lost: "It ran, and its files cannot be found.",
  conflict: "Its result is stored, but other work changed paths that it changed or relied on.",
  restored: "It may have run after the backup was taken.",
};
const CONFLICTS_SHOWN = 20;

/** The commands that could end a hold, safest first, each with its consequence. */
export function resolutions({ operation, digest, allowed }: Hold): string[] {
  const ways: [ResolutionAction, string, string][] = [
    ["recover", "", "looks for the result; never runs it again"],
    ["merge", " --choose PATH=operation|head", "keeps one side of each path; see also --content"],
    ["abandon", "", "gives up its result"],
    ["re-execute", ` --hold ${digest} --acknowledge-repeated-effects`, "RUNS IT AGAIN"],
  ];
  const offered = ways.filter(([action]) => allowed.includes(action));
  return [
    ...(allowed.includes("merge") ? [`handoff conflicts ${operation}  # shows what each side changed`] : []),
    ...offered.map(([action, flags, effect]) => `handoff ${action} ${operation}${flags}  # ${effect}`),
  ];
}

export function holdLines(hold: Hold): string[] {
  const { kind, cause, lastLook, conflicts, resolution } = hold;
  const stopped = hold.stops === "task" ? `task ${hold.task} of ${hold.workspace}` : `every start in ${hold.workspace}`;
  const more = hold.conflictCount - CONFLICTS_SHOWN;
  const details = fields({
    Tenant: hold.tenant && `${hold.tenant}; the commands below need one of its keys`,
    Known: [MEANINGS[kind], `${cause.message} [${cause.code}]`],
    "Last look": lastLook && `${age(lastLook.at)} ago: ${lastLook.message} [${lastLook.code}]`,
    Conflicts: [
      ...columns(conflicts.slice(0, CONFLICTS_SHOWN).map(({ path, reason }) => [path, reason])),
      more > 0 && `and ${more} more; see handoff conflicts`,
    ],
    Blocks: !resolution && stopped + (hold.blocks.length > 0 ? `; waiting: ${some(hold.blocks)}` : ""),
    Sandbox: hold.sandbox,
    Deadline:
      !resolution &&
      hold.deadline &&
      `${hold.deadline}, when the provider destroys the sandbox and whatever only it has`,
    Digest: hold.digest,
    Resolved: resolution && `${resolution.action} by ${resolution.by}, ${age(resolution.at)} ago`,
    Next: resolution ? [] : resolutions(hold),
  });
  return [`${hold.operation}: ${kind} hold, opened ${age(hold.openedAt)} ago`, ...indented(details)];
}
