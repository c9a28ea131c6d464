import { setTimeout as sleep } from "node:timers/promises";
import { HandoffError } from "../../../common/errors.js";
import type { Verified } from "../../../exporters/export.js";
import { LOG_SEGMENT_BYTES, PROCESS_LOG_BYTES } from "../../../sandbox-adapters/runner/processes/protocol.js";
import type { PerStream } from "../../../sandbox-adapters/runner/protocol.js";
import type { LogQuery } from "../../api/operation.js";
import type { ProcessLogPage } from "../../api/process.js";
import type { Context } from "../../app/context.js";
import type { ProcessRow } from "../../ledger/tables.js";
import type { SandboxConnection } from "../../sandboxes/connection.js";
import { exportStreams, logPageOf, readStored, STREAMS } from "../logs.js";

// A process's log is in its sandbox while it runs, and in the store once it has ended.

/** How long a reader that got only a part of a character waits, so that it does not ask again at once. */
const PARTIAL_MS = 100;

interface Piece {
  from: PerStream<number>;
  bytes: PerStream<Buffer>;
  ended: boolean;
}

async function fetchLog(
  connection: SandboxConnection,
  id: string,
  offsets: PerStream<number>,
  waitMs: number,
): Promise<Piece> {
  const { reply, body } = await connection.call("processLog", { id, offsets, waitMs });
  const { stdout, stderr } = reply.logBytes;
  const bytes = { stdout: body.subarray(0, stdout), stderr: body.subarray(stdout, stdout + stderr) };
  return { from: reply.from, bytes, ended: reply.ended };
}

/** Stores the log of a process that has ended. `start` is where in each stream the stored bytes begin. */
export async function exportProcessLog(
  context: Context,
  connection: SandboxConnection,
  { id, tenant }: ProcessRow,
): Promise<{ log: Verified; start: PerStream<number> } | undefined> {
  const parts: PerStream<Buffer[]> = { stdout: [], stderr: [] };
  let piece = await fetchLog(connection, id, { stdout: 0, stderr: 0 }, 0);
  const start = piece.from;
  for (let pieces = 0; piece.bytes.stdout.length + piece.bytes.stderr.length > 0; pieces++) {
    if (pieces > PROCESS_LOG_BYTES / LOG_SEGMENT_BYTES + 1) {
      throw new HandoffError("limit_exceeded", "the sandbox sent more log than its runner may keep");
    }
    const { from, bytes } = piece;
    for (const stream of STREAMS) parts[stream].push(bytes[stream]);
    if (STREAMS.every((stream) => bytes[stream].length < LOG_SEGMENT_BYTES)) break;
    piece = await fetchLog(
      connection,
      id,
      { stdout: from.stdout + bytes.stdout.length, stderr: from.stderr + bytes.stderr.length },
      0,
    );
  }
  if (parts.stdout.length === 0) return undefined;
  const log = await exportStreams(context.content(tenant), async function* (stream) {
    yield* parts[stream];
  });
  return { log, start };
}

export async function readLiveLog(
  connection: SandboxConnection,
  { id }: ProcessRow,
  query: LogQuery,
  waitMs: number,
): Promise<ProcessLogPage> {
  const piece = await fetchLog(connection, id, { stdout: query.stdout, stderr: query.stderr }, waitMs);
  const page = pageOf(piece, query);
  const hasBytes = piece.bytes.stdout.length + piece.bytes.stderr.length > 0;
  if (waitMs > 0 && hasBytes && page.stdout + page.stderr === "") await sleep(PARTIAL_MS);
  return page;
}

/** Empty if the process printed nothing, was lost with its sandbox, or has been pruned. */
export async function readStoredLog(context: Context, process: ProcessRow, query: LogQuery): Promise<ProcessLogPage> {
  const starts = context.ledger.db.selectFrom("operations").select("pruned").where("id", "=", process.operationId);
  const tree = (await starts.executeTakeFirst())?.pruned ? null : process.logTree;
  const start = process.logStart ?? { stdout: 0, stderr: 0 };
  const from = { stdout: Math.max(query.stdout, start.stdout), stderr: Math.max(query.stderr, start.stderr) };
  const read = (stream: keyof typeof from): Promise<Buffer> =>
    readStored(context.content(process.tenant), tree, stream, from[stream] - start[stream]);
  return pageOf({ from, bytes: { stdout: await read("stdout"), stderr: await read("stderr") }, ended: true }, query);
}

function pageOf({ from, bytes, ended }: Piece, query: LogQuery): ProcessLogPage {
  const skipped = { stdout: Math.max(0, from.stdout - query.stdout), stderr: Math.max(0, from.stderr - query.stderr) };
  return { ...logPageOf(bytes, { ...query, ...from }, ended), ...(skipped.stdout + skipped.stderr > 0 && { skipped }) };
}
