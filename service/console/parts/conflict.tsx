import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { TreeEntry } from "../../api/files.js";
import type { ConflictSides } from "../../api/merges.js";
import type { Conflict, Operation } from "../../api/operation.js";
import type { Source } from "../../client/files.js";
import { href, treeHref } from "../links.js";
import { bytes, label } from "../words.js";
import { Diff } from "./diff.js";
import { Code, Digest } from "./text.js";

export const SIDES = ["operation", "head"] as const;
export type Side = (typeof SIDES)[number];
/** How many conflicts a page shows the differences of. */
export const COMPARED_PER_PAGE = 20;

/** A held operation, and the head that it is shown against. */
export interface Rivals {
  operation: Operation;
  head: number;
}

export function titleOf(side: Side, head: number): string {
  return side === "operation" ? "This operation's" : `The head's (v${head})`;
}

function sourceOf(side: Side, { operation: { id, workspace, mergedFrom }, head }: Rivals): Source {
  return side === "head" ? { workspace, version: head } : (mergedFrom ?? { operation: id });
}

export function ConflictName({ of: { path, reason } }: { of: Conflict }): JSX.Element {
  return (
    <>
      {path === "." ? "The whole workspace" : <Code value={path} />} <span class="quiet">{label(reason)}</span>
    </>
  );
}

/** Two entries that differ at all differ in something that this shows. */
function Entry({ of: { type, size, mode, target, digest } }: { of: TreeEntry }): JSX.Element {
  if (target !== null) {
    return (
      <>
        A link to <Code value={target} />
      </>
    );
  }
  return (
    <>
      A {type} of {bytes(size)}, mode {mode?.toString(8)}, <Digest value={digest} />
    </>
  );
}

interface ConflictProps {
  /** Only its path and reason, if the two sides cannot be read. */
  conflict: Conflict | ConflictSides;
  rivals: Rivals;
  /** How many conflicts share the page's room for differences. */
  among: number;
  /** What heads each side, in place of its bare title. */
  choice?(side: Side, title: string): Child;
  children?: Child;
}

export function ConflictView({ conflict, rivals, among, choice, children }: ConflictProps): JSX.Element {
  const sides = "byLine" in conflict ? conflict : undefined;
  return (
    <fieldset class="conflict">
      <legend>
        <ConflictName of={conflict} />
      </legend>
      {SIDES.map((side) => {
        const [title, entry] = [titleOf(side, rivals.head), sides?.[side]?.entry];
        return (
          <div class="card flush side">
            <div class="change-head">
              {choice?.(side, title) ?? <h3>{title}</h3>}
              {entry && (
                <a
                  href={treeHref(sourceOf(side, rivals), "files", { path: conflict.path })}
                  target="_blank"
                  rel="noopener"
                >
                  Open in a new tab
                </a>
              )}
            </div>
            {sides && <p class="omitted">{entry ? <Entry of={entry} /> : "Not there: deleted, or never made."}</p>}
          </div>
        );
      })}
      {sides && (
        <div class="whole">
          <Differences conflict={sides} rivals={rivals} among={among} />
        </div>
      )}
      {children}
    </fieldset>
  );
}

function Differences({
  conflict,
  rivals,
  among,
}: Omit<ConflictProps, "conflict"> & { conflict: ConflictSides }): JSX.Element {
  const { path, differences, moreDifferences, operation, head } = conflict;
  const address = href(["operations", rivals.operation.id, "conflicts"], { path });
  const alone = among > 1 ? (): string => address : undefined;
  const link = (text: string): Child => (
    <a href={address} target="_blank" rel="noopener">
      {text}
    </a>
  );
  if (!differences) {
    return (
      <p class="quiet">
        {alone
          ? link("Show how they differ, in a new tab")
          : "Some stored bytes are lost, so the two cannot be compared."}
      </p>
    );
  }
  if (differences.length === 0) {
    const inMode = operation?.entry.mode !== head?.entry.mode;
    return (
      <p class="quiet">
        {inMode ? "This choice is only about its mode." : "Neither its files nor its branches differ."}
      </p>
    );
  }
  return (
    <Diff
      of={differences}
      links={{ newer: sourceOf("operation", rivals), alone }}
      among={among}
      heading={[
        <span class="sign removed">−</span>,
        " is the head's, and ",
        <span class="sign added">+</span>,
        " is this operation's.",
      ]}
      rest={moreDifferences && (alone ? link("Show more, in a new tab") : "Open each side for the rest.")}
    />
  );
}
