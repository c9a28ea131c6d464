import { parsePatch } from "diff";
import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { splitPath } from "../../../exporters/format/names.js";
import type { DiffEntry } from "../../api/files.js";
import type { Source } from "../../client/files.js";
import { historyHref, treeHref } from "../links.js";
import { bytes, label, plural } from "../words.js";
import { Code, Text } from "./text.js";

export const FILES_PER_PAGE = 50;
/** Shared among a page's files, so that one file alone is shown at length. */
const LINES_PER_PAGE = 10_000;
const SIGNS = { added: "+", removed: "−", modified: "±" };
const OMITTED = { binary: "The bytes are not text, so there is no patch.", too_large: "Too large for a patch." };

interface Line {
  variant: "added" | "removed" | "context" | "hunk";
  before?: number;
  after?: number;
  text: string;
}

function linesOf(patch: string): Line[] {
  // The header holds the file's name, which could pass for a hunk.
  const hunks = parsePatch(patch.slice(patch.indexOf("\n@@ ") + 1))[0]?.hunks ?? [];
  return hunks.flatMap(({ oldStart: before, newStart: after, lines }, at): Line[] => [
    ...(at > 0 ? [{ variant: "hunk", text: "⋯" } as const] : []),
    ...lines.map((text): Line => {
      if (text[0] === "+") return { variant: "added", after: after++, text };
      if (text[0] === "-") return { variant: "removed", before: before++, text };
      return text[0] === "\\"
        ? { variant: "hunk", text }
        : { variant: "context", before: before++, after: after++, text };
    }),
  ]);
}

function summaryOf({ before, after }: DiffEntry): string {
  const sides = [before, after].flatMap((entry) => entry ?? []);
  const values = [
    sides.map(({ type }) => (type === "file" && before?.type !== "link" && after?.type !== "link" ? "" : type)),
    sides.map(({ type, size }) => (type === "file" ? bytes(size) : "")),
    sides.map(({ mode }) => (mode === null ? "" : `mode ${mode.toString(8)}`)),
  ];
  return values
    .map((pair) => [...new Set(pair.filter(Boolean))].join(" → "))
    .filter(Boolean)
    .join(" · ");
}

/** Where the paths of a diff lead. */
export interface DiffLinks {
  newer: Source;
  older?: Source;
  /** The workspace that has each path's history. */
  workspace?: string;
  /** The same comparison, of one path. */
  alone?(path: string): string;
}

/** A repository that is listed as one entry. */
function isRepository({ path, before, after }: DiffEntry): boolean {
  return splitPath(path).at(-1) === ".git" && (after ?? before)?.type === "folder";
}

function Change({ entry, links, room }: { entry: DiffEntry; links: DiffLinks; room: number }): JSX.Element {
  const { path, change, patch, patchOmitted, before, after } = entry;
  const { newer, older, workspace, alone } = links;
  const lines = patch ? linesOf(patch) : [];
  const hidden = lines.length - room;
  return (
    <div class="change">
      <div class="change-head">
        <span class={`sign ${change}`} role="img" aria-label={label(change)} title={label(change)}>
          {SIGNS[change]}
        </span>
        {after ? (
          <a class="subject" href={treeHref(newer, "files", { path })}>
            <Code value={path} />
          </a>
        ) : (
          <Code value={path} />
        )}
        <span class="change-links">
          <span class="quiet">{isRepository(entry) ? "git repository" : summaryOf(entry)}</span>
          {isRepository(entry) && alone && <a href={alone(path)}>What changed in it</a>}
          {before && older && <a href={treeHref(older, "files", { path })}>Before</a>}
          {workspace && <a href={historyHref(workspace, path)}>History</a>}
        </span>
      </div>
      {lines.length > 0 && (
        <table class="lines">
          {lines.slice(0, room).map(({ variant, before, after, text }) => (
            <tr class={variant}>
              <td class="number">{before}</td>
              <td class="number">{after}</td>
              <td>
                <Text value={text} block />
              </td>
            </tr>
          ))}
        </table>
      )}
      {patchOmitted && <p class="omitted">{OMITTED[patchOmitted]}</p>}
      {hidden > 0 && (
        <p class="omitted">
          <strong>{plural(hidden, "more line")} not shown.</strong>{" "}
          {alone && room < LINES_PER_PAGE ? (
            <a href={alone(path)}>Show this file alone</a>
          ) : (
            "Download the file to read them."
          )}
        </p>
      )}
    </div>
  );
}

interface DiffProps {
  of: DiffEntry[];
  links: DiffLinks;
  /** How many diffs the page has, which share its room. */
  among?: number;
  /** Which side is which, where that is not plain. */
  heading?: Child;
  /** The way to the paths that are not here, if there are any. */
  rest?: Child;
}

export function Diff({ of, links, among = 1, heading, rest }: DiffProps): JSX.Element {
  if (of.length === 0) return <p class="card blank">No file differs.</p>;
  const room = Math.ceil(LINES_PER_PAGE / among / of.length);
  const workFirst = of.toSorted((a, b) => Number(isRepository(a)) - Number(isRepository(b)));
  return (
    <div class="card flush">
      {heading && <p class="omitted key">{heading}</p>}
      {workFirst.map((entry) => (
        <Change entry={entry} links={links} room={room} />
      ))}
      {rest && (
        <p class="omitted">
          <strong>More paths differ than are shown.</strong> {rest}
        </p>
      )}
    </div>
  );
}
