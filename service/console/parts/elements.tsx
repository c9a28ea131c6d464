import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { href, operationHref, treeHref } from "../links.js";
import { type Call, useVisit } from "../visit.js";

interface FormProps {
  action: string;
  /** What the page showed, such as a digest. */
  carries?: Record<string, string | number | undefined>;
  class?: string;
  children: Child;
}

export function Form({ action, carries, children, ...rest }: FormProps): JSX.Element {
  const hidden = Object.entries({ token: useVisit()?.token, ...carries });
  return (
    <form method="post" action={action} class={rest.class}>
      {hidden.map(([name, value]) => value !== undefined && <input type="hidden" name={name} value={value} />)}
      {children}
    </form>
  );
}

interface SectionProps {
  id: string;
  title: string;
  aside?: Child;
  children: Child;
}

export function Section({ id, title, aside, children }: SectionProps): JSX.Element {
  return (
    <section id={id} aria-labelledby={`${id}-title`}>
      <header class="section-head">
        <h2 id={`${id}-title`}>{title}</h2>
        {aside && <div class="aside">{aside}</div>}
      </header>
      {children}
    </section>
  );
}

/** Labelled values, leaving out the empty ones. */
export function Facts({ of, layout = "rows" }: { of: Record<string, Child>; layout?: "rows" | "line" }): JSX.Element {
  const given = Object.entries(of).filter(([, value]) => value === 0 || Boolean(value));
  return (
    <dl class={`facts ${layout}`}>
      {given.map(([name, value]) => (
        <div>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** Null when there is nothing to list, so that `Facts` leaves the row out. */
export function listOf<T>(
  items: readonly T[],
  show: (item: T) => Child,
  limit = items.length,
  total = items.length,
): JSX.Element | null {
  if (items.length === 0) return null;
  return (
    <ul class="list">
      {items.slice(0, limit).map((item) => (
        <li>{show(item)}</li>
      ))}
      {total > limit && <li class="quiet">and {(total - limit).toLocaleString("en")} more</li>}
    </ul>
  );
}

export const ROWS_PER_PAGE = 50;

interface TableProps {
  columns: string[];
  rows: { id?: string; cells: Child[] }[];
  empty: Child;
  /** The column that takes the spare width. */
  wide?: number;
}

export function Table({ columns, rows, empty, wide = 0 }: TableProps): JSX.Element {
  if (rows.length === 0) return <p class="card blank">{empty}</p>;
  return (
    <div class="card flush">
      <table class="table">
        <thead>
          <tr>
            {columns.map((column) => (
              <th scope="col">{column || <span class="unseen">Actions</span>}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map(({ id, cells }) => (
            <tr id={id}>
              {cells.map((cell, at) => (
                <td class={at === wide ? "wide" : undefined} data-label={columns[at]}>
                  {cell}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** Links to the first and the next page of the list that `c` asked for. */
export function Pager({ c, next }: { c: Call; next: string | null }): JSX.Element | null {
  const url = new URL(c.req.url);
  const later = url.searchParams.has("cursor");
  const at = (cursor: string | null): string => {
    if (cursor) url.searchParams.set("cursor", cursor);
    else url.searchParams.delete("cursor");
    return url.pathname + url.search;
  };
  if (!later && !next) return null;
  return (
    <nav class="actions" aria-label="Pages">
      {later && <Button to={at(null)}>First page</Button>}
      {next && <Button to={at(next)}>Next page</Button>}
    </nav>
  );
}

/** A link that looks like a button. Following it changes nothing. */
export function Button({ to, variant = "", children }: { to: string; variant?: string; children: Child }): JSX.Element {
  return (
    <a class={`button ${variant}`} href={to}>
      {children}
    </a>
  );
}

export function OperationLink({ id }: { id: string }): JSX.Element {
  return (
    <a class="id" href={operationHref(id)}>
      {id}
    </a>
  );
}

export function Place({ workspace, task }: { workspace: string; task?: string }): JSX.Element {
  return (
    <span class="place">
      <a href={href(["workspaces", workspace])}>{workspace}</a>
      {task && <span class="quiet"> / {task}</span>}
    </span>
  );
}

export function VersionLink({ workspace, version }: { workspace: string; version: number }): JSX.Element {
  return <a href={treeHref({ workspace, version }, "files")}>v{version}</a>;
}
