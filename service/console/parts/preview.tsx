import { isUtf8 } from "node:buffer";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { TreeEntry } from "../../api/files.js";
import type { HandoffClient } from "../../client/client.js";
import type { Source } from "../../client/files.js";
import { bytes } from "../words.js";
import { Code, Text } from "./text.js";

const MAX_LINES = 5000;

export interface Excerpt {
  entry: TreeEntry;
  /** Absent unless it is a file of text. */
  lines?: string[];
  cut?: boolean;
}

/** Reads no more of a file than is shown. */
export async function excerptOf(
  client: HandoffClient,
  source: Source,
  entry: TreeEntry,
  limitBytes: number,
): Promise<Excerpt> {
  if (entry.type !== "file") return { entry };
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of await client.files.stream(source, entry.path)) {
    chunks.push(chunk);
    length += chunk.length;
    if (length > limitBytes) break;
  }
  const read = Buffer.concat(chunks, Math.min(length, limitBytes + 1));
  let end = Math.min(length, limitBytes);
  // Back to the start of the character that the limit falls in.
  while (end > limitBytes - 3 && ((read[end] ?? 0) & 0xc0) === 0x80) end--;
  const head = read.subarray(0, end);
  if (!isUtf8(head) || head.includes(0)) return { entry };
  const lines = head
    .toString()
    .replace(/\n$/, "")
    .split("\n", MAX_LINES + 1);
  return { entry, lines: lines.slice(0, MAX_LINES), cut: length > limitBytes || lines.length > MAX_LINES };
}

export function Preview({ excerpt: { entry, lines, cut } }: { excerpt: Excerpt }): JSX.Element {
  if (entry.target !== null) {
    return (
      <p class="omitted">
        A link to <Code value={entry.target} />. Links are never followed.
      </p>
    );
  }
  if (entry.size === 0) return <p class="omitted">The file is empty.</p>;
  if (!lines) return <p class="omitted">{bytes(entry.size)} that are not UTF-8 text.</p>;
  return (
    <>
      <table class="lines">
        {lines.map((line, at) => (
          <tr>
            <td class="number">{at + 1}</td>
            <td>
              <Text value={line} block />
            </td>
          </tr>
        ))}
      </table>
      {cut && <p class="omitted">This is only the start of {bytes(entry.size)}. Download the file for the rest.</p>}
    </>
  );
}
