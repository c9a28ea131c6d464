import { StringDecoder } from "node:string_decoder";
import { HandoffError } from "../../common/errors.js";
import type { Content } from "../../exporters/content.js";
import { exportTree, type Verified } from "../../exporters/export.js";
import { MIB } from "../../exporters/format/limits.js";
import { EMPTY_TREE, type Entry, encodeNode, type TreeRef } from "../../exporters/format/tree.js";
import { MAX_LOG_BYTES, type PerStream, type Report } from "../../sandbox-adapters/runner/protocol.js";
import type { LogPage, LogQuery } from "../api/operation.js";
import type { Context } from "../app/context.js";
import type { Db } from "../ledger/database.js";
import type { Tx } from "../ledger/ledger.js";
import type { OperationRow } from "../ledger/tables.js";
import type { RunnerReply } from "../sandboxes/connection.js";

// Output rests in the ledger while the action runs, where any API process can follow it, and then in the store.

type Stream = keyof PerStream<unknown>;

export const STREAMS: Stream[] = ["stdout", "stderr"];
const PAGE_BYTES = MIB;
/** Room for the marker between a log's head and tail. */
const MARKER_BYTES = 4096;

function rowsOf(db: Db, operationId: string, stream: Stream) {
  return db.selectFrom("logs").where("operationId", "=", operationId).where("stream", "=", stream);
}

export async function logOffsets(db: Db, operationId: string): Promise<PerStream<number>> {
  const endOf = async (stream: Stream): Promise<number> =>
    (await rowsOf(db, operationId, stream).select("end").orderBy("end", "desc").limit(1).executeTakeFirst())?.end ?? 0;
  return { stdout: await endOf("stdout"), stderr: await endOf("stderr") };
}

export function hasLogs({ reply }: RunnerReply<Report>): boolean {
  return reply.logBytes.stdout + reply.logBytes.stderr > 0;
}

/** What follows the logs in a report's body. */
export function previewOf({ reply, body }: RunnerReply<Report>): Buffer {
  return body.subarray(reply.logBytes.stdout + reply.logBytes.stderr);
}

/** Saves a report's logs, which start at `offsets`, and returns where they end. */
export async function appendLogs(
  tx: Tx,
  operationId: string,
  offsets: PerStream<number>,
  { reply, body }: RunnerReply<Report>,
): Promise<PerStream<number>> {
  const { stdout, stderr } = reply.logBytes;
  const parts = { stdout: body.subarray(0, stdout), stderr: body.subarray(stdout, stdout + stderr) };
  const ends = { ...offsets };
  for (const stream of STREAMS.filter((name) => parts[name].length > 0)) {
    const bytes = parts[stream];
    ends[stream] += bytes.length;
    if (ends[stream] > MAX_LOG_BYTES + MARKER_BYTES) {
      throw new HandoffError("limit_exceeded", "the sandbox sent more log than its runner may keep");
    }
    await tx.db
      .insertInto("logs")
      .values({ operationId, stream, offset: offsets[stream], end: ends[stream], bytes })
      .execute();
  }
  return ends;
}

/** The bytes from `offset` on that the ledger has, up to about a page. */
async function fromLedger(db: Db, operationId: string, stream: Stream, offset: number): Promise<Buffer> {
  const rows = await rowsOf(db, operationId, stream)
    .select(["offset", "bytes"])
    .where("end", ">", offset)
    .where("offset", "<", offset + PAGE_BYTES)
    .orderBy("end")
    .execute();
  return Buffer.concat(rows.map((row) => row.bytes.subarray(Math.max(offset - row.offset, 0))));
}

/** Stores the logs as a tree of two files. Undefined if nothing was printed. */
export async function exportLogs(context: Context, { id, tenant }: OperationRow): Promise<Verified | undefined> {
  const { db } = context.ledger;
  const ends = await logOffsets(db, id);
  if (ends.stdout + ends.stderr === 0) return undefined;
  async function* whole(stream: Stream): AsyncGenerator<Buffer> {
    for (let offset = 0; offset < ends[stream]; ) {
      const bytes = await fromLedger(db, id, stream, offset);
      if (bytes.length === 0) return;
      offset += bytes.length;
      yield bytes;
    }
  }
  return exportStreams(context.content(tenant), whole);
}

export async function exportStreams(
  content: Content,
  whole: (stream: Stream) => AsyncGenerator<Buffer>,
): Promise<Verified> {
  const staging = content.stage();
  const entries: Entry[] = [];
  for (const name of STREAMS)
    entries.push({ type: "file", name, mode: 0o644, mtime: 0, ...(await staging.addFile(whole(name))) });
  const { ref, bytes } = encodeNode(entries);
  await staging.addNode(ref.node, bytes);
  await staging.finish();
  return exportTree(content, { base: EMPTY_TREE, tree: ref, held: new Map([[ref.node, bytes]]) });
}

/** About a page of a stored log. */
export async function readStored(
  content: Content,
  log: TreeRef | null,
  stream: Stream,
  offset: number,
): Promise<Buffer> {
  const file = log ? await content.reader.lookup(log, stream) : undefined;
  const parts: Buffer[] = [];
  if (file?.type === "file" && offset < file.size) {
    for await (const part of content.readFile(file, { offset, length: PAGE_BYTES })) parts.push(part);
  }
  return Buffer.concat(parts);
}

export async function readLogs(context: Context, operation: OperationRow, query: LogQuery): Promise<LogPage> {
  const { id, tenant, logTree, pruned, open } = operation;
  const read = (stream: Stream): Promise<Buffer> =>
    logTree
      ? readStored(context.content(tenant), pruned ? null : logTree, stream, query[stream])
      : fromLedger(context.ledger.db, id, stream, query[stream]);
  return logPageOf({ stdout: await read("stdout"), stderr: await read("stderr") }, query, !open);
}

/** `found` starts at the query's offsets, and is a whole page of each stream that has that much. */
export function logPageOf(
  found: PerStream<Buffer>,
  { encoding = "utf8", stdout, stderr }: LogQuery,
  ended: boolean,
): LogPage {
  const page: LogPage = { stdout: "", stderr: "", next: { stdout, stderr }, done: ended };
  for (const stream of STREAMS) {
    const bytes = found[stream];
    const last = ended && bytes.length < PAGE_BYTES;
    const length = last || encoding === "base64" ? bytes.length : bytes.length - unfinishedBytes(bytes);
    page[stream] = bytes.toString(encoding, 0, length);
    page.next[stream] += length;
    page.done &&= last;
  }
  return page;
}

/** How many bytes at the end begin a character that has not ended. */
function unfinishedBytes(bytes: Buffer): number {
  for (let back = 1; back <= Math.min(3, bytes.length); back++) {
    const byte = bytes[bytes.length - back] as number;
    if (byte >= 0xc0) return new StringDecoder().write(bytes.subarray(-back)) === "" ? back : 0;
  }
  return 0;
}
