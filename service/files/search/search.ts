import { mapAhead } from "../../../common/concurrency.js";
import type { Content } from "../../../exporters/content.js";
import { CHUNK_BYTES } from "../../../exporters/format/limits.js";
import type { FileEntry, TreeRef } from "../../../exporters/format/tree.js";
import type { Match } from "../../api/files.js";
import type { Page } from "../../api/resources.js";
import { expressionOf, matchAside } from "./matcher.js";
import { openWalk, PAGE_MS, type Place, type Walk, type WalkQuery } from "./walk.js";

/** Git, too, calls a file binary if it has a NUL this early. */
const SNIFFED_BYTES = 8000;
/** A longer line is searched in parts, so that memory does not grow with a file. */
const MAX_LINE_BYTES = 4 * CHUNK_BYTES;
const BATCHES_AHEAD = 3;
const NEWLINE = 0x0a;
const START = { offset: 0, firstLine: 1, afterLine: 0 };

export interface SearchQuery extends WalkQuery {
  pattern: string;
  regex: boolean;
  ignoreCase: boolean;
}

type Inside = NonNullable<Place["inside"]>;
type Text = Inside & { path: string; bytes: Buffer };

/** About one chunk of text, and the place after it. */
interface Batch {
  load(): Promise<Text[]>;
  end: Place;
}

/** One page of the lines that match, by path and then by line. Every byte that it reads is verified. */
export async function searchTree(content: Content, tree: TreeRef, query: SearchQuery): Promise<Page<Match>> {
  const deadline = performance.now() + PAGE_MS;
  const expression = expressionOf(query);
  const walk = await openWalk(content, tree, query);
  const items: Match[] = [];
  let nextCursor: string | null = null;
  const loaded = mapAhead(batchesOf(content, walk), BATCHES_AHEAD, async ({ load, end }) => ({
    texts: await load(),
    end,
  }));
  for await (const { texts, end } of loaded) {
    const pieces = texts.map(({ bytes, firstLine, afterLine }) => ({ length: bytes.length, firstLine, afterLine }));
    const job = {
      expression,
      literal: !query.regex,
      bytes: joined(texts),
      pieces,
      most: query.limit + 1 - items.length,
    };
    const paths = texts.map(({ path }) => path);
    for (const { piece, ...hit } of await matchAside(content.catalog.tenant, "lines", job, paths)) {
      if (nextCursor) return { items, nextCursor };
      const { path, offset, firstLine } = texts[piece] as Text;
      if (items.push({ path, ...hit }) < query.limit) continue;
      nextCursor = walk.cursorAt({ path, inside: { offset, firstLine, afterLine: hit.line } });
    }
    if (performance.now() > deadline) return { items, nextCursor: nextCursor ?? walk.cursorAt(end) };
  }
  return { items, nextCursor: null };
}

/** In memory of its own, which can be handed to the thread. */
function joined(texts: Text[]): Uint8Array {
  const all = new Uint8Array(texts.reduce((sum, { bytes }) => sum + bytes.length, 0));
  let at = 0;
  for (const { bytes } of texts) {
    all.set(bytes, at);
    at += bytes.length;
  }
  return all;
}

function isBinary(start: Buffer): boolean {
  return start.subarray(0, SNIFFED_BYTES).includes(0);
}

async function* batchesOf(content: Content, { groups, from }: Walk): AsyncGenerator<Batch> {
  const startOf = (path: string): Inside => (path === from.path && from.inside) || START;
  let files: { path: string; entry: FileEntry }[] = [];
  let size = 0;
  const take = (last: string): Batch => {
    const taken = files;
    [files, size] = [[], 0];
    const load = async (): Promise<Text[]> => {
      const objects = await content.read(taken.map(({ entry }) => entry.digest));
      const texts = taken.map(({ path, entry }) => ({
        path,
        ...startOf(path),
        bytes: objects.get(entry.digest) as Buffer,
      }));
      return texts.filter(({ bytes }) => !isBinary(bytes));
    };
    return { load, end: { path: last } };
  };
  for await (const { entries, last } of groups) {
    for (const { path, entry } of entries) {
      if (entry.type !== "file" || entry.size === 0) continue;
      const previous = files.at(-1);
      if (previous && size + entry.size > CHUNK_BYTES) yield take(previous.path);
      if (entry.chunks) {
        yield* batchesOfLongFile(content, path, entry, startOf(path));
      } else {
        files.push({ path, entry });
        size += entry.size;
      }
    }
    yield take(last);
  }
}

/** Cuts a file of several chunks at the ends of lines. */
async function* batchesOfLongFile(
  content: Content,
  path: string,
  file: FileEntry,
  start: Inside,
): AsyncGenerator<Batch> {
  let inside = start;
  let rest: Buffer = Buffer.alloc(0);
  for await (const chunk of content.readFile(file, { offset: start.offset, length: file.size - start.offset })) {
    if (inside.offset + rest.length === 0 && isBinary(chunk)) return;
    rest = Buffer.concat([rest, chunk]);
    const isLast = inside.offset + rest.length === file.size;
    const length = isLast
      ? rest.length
      : rest.lastIndexOf(NEWLINE) + 1 || (rest.length < MAX_LINE_BYTES ? 0 : rest.length);
    const text = { path, ...inside, bytes: rest.subarray(0, length) };
    let { firstLine } = inside;
    for (let at = text.bytes.indexOf(NEWLINE); at >= 0; at = text.bytes.indexOf(NEWLINE, at + 1)) firstLine++;
    inside = { offset: inside.offset + length, firstLine, afterLine: inside.afterLine };
    rest = rest.subarray(length);
    yield { load: async () => [text], end: isLast ? { path } : { path, inside } };
  }
}
