import type { Conflict, Incoming, MergeNote } from "./operation.js";

const SHOWN_PATHS = 20;

/** Whether only the head changed the path, which the operation needed to stay as it was. */
export function isReliedOn({ reason }: Conflict): boolean {
  return reason.endsWith("that this operation relied on");
}

export function describeNote({ rule, kept, detail }: MergeNote): string {
  if (detail) return detail;
  if (kept === "given") return "replaced with given content";
  if (kept === "both") return rule === "lines" ? "merged by line" : `kept both sides (${rule})`;
  return `kept the ${kept}'s (${rule})`;
}

/** What a task is told at the start of a turn, a sentence for each kind of news. */
export function describeIncoming({ paths, morePaths, heads }: Incoming): string[] {
  const more = paths.length > SHOWN_PATHS || morePaths ? " and more" : "";
  const listed = paths.slice(0, SHOWN_PATHS).join(", ");
  const short = (commit: string | null): string => commit?.slice(0, 12) ?? "nothing";
  return [
    ...(paths.length > 0 ? [`Changed since this task's last turn: ${listed}${more}`] : []),
    ...heads.map(({ repository, before, after }) => {
      const [from, to] = [before, after].map(({ ref, commit }) =>
        before.ref === after.ref ? short(commit) : `${short(commit)} (${ref ?? "detached"})`,
      );
      return `HEAD${repository === "." ? "" : ` of ${repository}`} moved from ${from} to ${to}`;
    }),
  ];
}
