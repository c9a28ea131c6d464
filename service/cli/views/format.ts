import prettyBytes from "pretty-bytes";
import { printable } from "../terminal.js";

export type Cell = string | number | null | undefined;

const AGE_UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
] as const;
const ITEMS_IN_A_LINE = 8;

export function size(bytes: number): string {
  return prettyBytes(bytes, { binary: true });
}

export function count(amount: number, one: string, many = `${one}s`): string {
  return `${amount} ${amount === 1 ? one : many}`;
}

export function age(time: string): string {
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  const [unit, length] = AGE_UNITS.find(([, length]) => seconds >= length) ?? ["s", 1];
  return `${Math.floor(seconds / length)}${unit}`;
}

export function some(items: readonly string[]): string {
  const more = items.length - ITEMS_IN_A_LINE;
  return items.slice(0, ITEMS_IN_A_LINE).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

export function clipped(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

/** Aligns cells in columns. The last one is not padded, so it is the place for long text. */
export function columns(rows: readonly Cell[][]): string[] {
  const texts = rows.map((row) => row.map((cell) => printable(String(cell ?? "-"))));
  const widths: number[] = [];
  for (const row of texts) for (const [at, text] of row.entries()) widths[at] = Math.max(widths[at] ?? 0, text.length);
  return texts.map((row) =>
    row.map((text, at) => (at < row.length - 1 ? text.padEnd(widths[at] ?? 0) : text)).join("  "),
  );
}

export function table(heading: string[], rows: Cell[][], whenEmpty: string): string[] {
  return rows.length > 0 ? columns([heading, ...rows]) : [whenEmpty];
}

/** A table that starts with a column of tenants, if its items name theirs. */
export function tableOf(items: { tenant?: string }[], heading: string[], rows: Cell[][], whenEmpty: string): string[] {
  if (!items.some(({ tenant }) => tenant)) return table(heading, rows, whenEmpty);
  return columns([["TENANT", ...heading], ...rows.map((row, index) => [items[index]?.tenant, ...row])]);
}

type Value = string | number | false | null | undefined;

/** Labelled values, leaving out the empty ones. A list takes a line for each item. */
export function fields(values: Record<string, Value | Value[]>): string[] {
  return columns(
    Object.entries(values).flatMap(([label, value]) =>
      [value]
        .flat()
        .filter((item): item is string | number => item === 0 || Boolean(item))
        .map((item, at) => [at === 0 ? label : "", item]),
    ),
  );
}

export function indented(lines: string[]): string[] {
  return lines.map((line) => `  ${line}`);
}
