// A repository's `config`, as git-config(1) describes its syntax.

import { type Sides, winner } from "../sides.js";
import { quoted, treeName, Unmergeable } from "./files.js";

interface Setting {
  /** The header's text, such as `[branch "main"]`. */
  header: string;
  /** A key can be given many times, and its values count as one. */
  values: string[];
  /** Its lines as written, with the comments above them. */
  text: string;
}

/** By full name, such as `branch.main.remote`. */
export type Config = Map<string, Setting>;

const HEADER = /^\s*\[([\w.-]+)(?:\s+"((?:[^"\\]|\\.)*)")?\]/;
const ASSIGNMENT = /^\s*([a-z][a-z\d-]*)\s*(?:=(.*)|[#;].*)?$/is;
const COMMENT = /^\s*(?:[#;]|$)/;

export function parseConfig(text: string, shown: string): Config {
  const config: Config = new Map();
  let [section, header, comments] = ["", "", ""];
  const lines = text.replace(/^\xef\xbb\xbf/, "").split(/\r?\n/);
  for (let at = 0; at < lines.length; at++) {
    let line = lines[at] as string;
    const opened = HEADER.exec(line);
    if (opened) {
      header = opened[0].trim();
      section = `${opened[1]?.toLowerCase()}${opened[2] === undefined ? "" : `.${opened[2]}`}`;
      line = line.slice(opened[0].length);
    }
    if (COMMENT.test(line)) {
      if (line.trim()) comments += `${line}\n`;
      continue;
    }
    for (let last = line; isContinued(last) && at + 1 < lines.length; line += `\n${last}`) last = lines[++at] as string;
    const [, key, value = "true"] = ASSIGNMENT.exec(line) ?? [];
    if (!key) throw new Unmergeable(`${shown} is damaged at line ${at + 1}`);
    const name = `${section}.${key.toLowerCase()}`;
    const setting = config.get(name) ?? { header, values: [], text: "" };
    setting.values.push(unquoted(value));
    setting.text += `${comments}${line}\n`;
    config.set(name, setting);
    comments = "";
  }
  return config;
}

function isContinued(line: string): boolean {
  let backslashes = 0;
  while (line.at(-1 - backslashes) === "\\") backslashes++;
  return backslashes % 2 === 1;
}

function unquoted(value: string): string {
  let [result, inQuotes] = ["", false];
  for (const [part] of value.matchAll(/\\.|["#;]|[^\\"#;]+/gs)) {
    if (part === '"') inQuotes = !inQuotes;
    else if (!inQuotes && (part === "#" || part === ";")) break;
    else if (part !== "\\\n") result += part.replace(/^\\(["\\])/, "$1");
  }
  return result.trim();
}

export function settingOf(config: Config, name: string): string | undefined {
  return config.get(name)?.values.at(-1);
}

export function isOn(config: Config, name: string): boolean | undefined {
  const value = settingOf(config, name);
  return value === undefined ? undefined : !/^(?:false|no|off|0|)$/i.test(value);
}

/** Merges by key. Git appends a new section to the file, so two of them would never merge by line. */
export function mergeConfig({ base, operation, head }: Sides<Config>): string {
  const valuesOf = (setting: Setting | undefined) => JSON.stringify(setting?.values);
  const sections = new Map<string, string>();
  for (const name of new Set([...head.keys(), ...operation.keys()])) {
    const settings = { base: base.get(name), operation: operation.get(name), head: head.get(name) };
    const side = winner(settings, (a, b) => valuesOf(a) === valuesOf(b));
    if (!side) throw new Unmergeable(`they set ${quoted(treeName(name))} differently in its config`);
    const setting = settings[side];
    if (setting) sections.set(setting.header, (sections.get(setting.header) ?? "") + setting.text);
  }
  return [...sections].map(([header, text]) => `${header}\n${text}`).join("");
}
