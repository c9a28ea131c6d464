import { stripVTControlCharacters } from "node:util";

/** What was printed for a terminal, as plain lines. */
export function withoutTerminalCodes(text: string): string {
  return stripVTControlCharacters(text).replaceAll("\r\n", "\n");
}
