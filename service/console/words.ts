import prettyBytes from "pretty-bytes";

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
] as const;

const LINE_CHARACTERS = 200;

/** For a row of a list, whose own page has the whole. */
export function clipped(text: string): string {
  return text.length > LINE_CHARACTERS ? `${text.slice(0, LINE_CHARACTERS).replace(/\p{Cs}$/u, "")}…` : text;
}

export function bytes(amount: number): string {
  return prettyBytes(amount, { binary: true });
}

export function plural(amount: number, one: string, many = `${one}s`): string {
  return `${amount.toLocaleString("en")} ${amount === 1 ? one : many}`;
}

/** A code such as `awaiting_approval` as a label. */
export function label(code: string): string {
  return code.charAt(0).toUpperCase() + code.slice(1).replaceAll("_", " ");
}

export function duration(ms: number): string {
  const seconds = ms / 1000;
  const unit = UNITS.find(([, length]) => seconds >= 2 * length);
  return unit ? `${Math.floor(seconds / unit[1])} ${unit[0]}` : `${seconds.toFixed(seconds < 10 ? 2 : 0)} s`;
}

export function relative(time: string): string {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  // The API's clock may be a little ahead of this one.
  if (!unit) return seconds > 5 ? "in under a minute" : "just now";
  const span = `${Math.floor(Math.abs(seconds) / unit[1])} ${unit[0]}`;
  return seconds > 0 ? `in ${span}` : `${span} ago`;
}

export function utc(time: string): string {
  return `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
}
