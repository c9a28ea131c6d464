import { parsePatch } from "diff";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { DiffEntry } from "../../api/files.js";
import type { Page } from "../../api/resources.js";
import type { Source } from "../../client/files.js";
import { treeHref } from "../links.js";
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

interface Compared {
  source: Source;
  /** Default: the version before, or an operation's base. */
  from?: number;
}

function Change({ entry, source, from, room }: Compared & { entry: DiffEntry; room: number }): JSX.Element {
  const { path, change, patch, patchOmitted, after } = entry;
  const lines = patch ? linesOf(patch) : [];
  const hidden = lines.length - room;
  return (
    <div class="change">
      <div class="change-head">
        <span class={`sign ${change}`} role="img" aria-label={label(change)} title={label(change)}>
          {SIGNS[change]}
        </span>
        {after ? (
          <a class="subject" href={treeHref(source, "files", { path })}>
            <Code value={path} />
          </a>
        ) : (
          <Code value={path} />
        )}
        <span class="quiet">{summaryOf(entry)}</span>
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
          {room < LINES_PER_PAGE ? (
            <a href={treeHref(source, "changes", { path, from })}>Show this file alone</a>
          ) : (
            "Download the file to read them."
          )}
        </p>
      )}
    </div>
  );
}

/** With `excerpt`, says so if more files changed than are here. */
export function Diff({
  of,
  source,
  from,
  excerpt,
}: Compared & { of: Page<DiffEntry>; excerpt?: boolean }): JSX.Element {
  if (of.items.length === 0) return <p class="card blank">No file differs.</p>;
  const room = Math.floor(LINES_PER_PAGE / of.items.length);
  return (
    <div class="card flush">
      {of.items.map((entry) => (
        <Change entry={entry} source={source} from={from} room={room} />
      ))}
      {excerpt && of.nextCursor && (
        <p class="omitted">
          <strong>More paths differ than are shown.</strong>{" "}
          <a href={treeHref(source, "changes", { cursor: of.nextCursor })}>Show the rest</a>
        </p>
      )}
    </div>
  );
}
