import type { EventEmitter } from "node:events";
import { closeSync, openSync, readSync } from "node:fs";
import { type Frame, NO_BODY } from "../../../exporters/format/frame.js";
import { MAX_REPORT_LOG_BYTES, type Report, type Status, type Watching } from "../protocol.js";
import { keyOf, type Records } from "../state/records.js";
import type { Supervisor } from "./supervisor.js";

/** After new log, a reply waits this long for the action to end, so that a quick command takes one call. */
const LINGER_MS = 150;
/** And this long if it has ended and is being sealed. */
const SEALING_LINGER_MS = 2000;
/** Only for actions that another process supervises. This one's own wake their watchers at once. */
const POLL_MS = 50;

export interface WatchParts {
  records: Records;
  supervisor: Supervisor;
  status(): Promise<Status>;
  /** True once nobody is listening any more. */
  abandoned(): boolean;
}

/** Waits for news of an operation, then reports its status with the next part of each log. */
export async function watch({ operationId, offsets, waitMs }: Watching, parts: WatchParts): Promise<Frame> {
  const { records, supervisor } = parts;
  const key = keyOf(operationId);
  const unread = (stream: "stdout" | "stderr"): number =>
    Math.max(0, Math.min(MAX_REPORT_LOG_BYTES, (records.sizeOf(`${key}.${stream}`) ?? 0) - offsets[stream]));
  const deadline = performance.now() + waitMs;
  let newsAt: number | undefined;
  // The status is read before the logs, so a sealed report never misses the end of one.
  let status = await parts.status();
  while (status.state === "running" && !parts.abandoned()) {
    const now = performance.now();
    const waiting = Math.max(unread("stdout"), unread("stderr"));
    if (waiting > 0) newsAt ??= now;
    const lingerMs = records.has(`${key}.ending`) ? SEALING_LINGER_MS : LINGER_MS;
    const leftMs = Math.min(deadline, (newsAt ?? deadline) + lingerMs) - now;
    if (leftMs <= 0 || waiting >= MAX_REPORT_LOG_BYTES) break;
    const sleepMs = supervisor.supervises(key) ? leftMs : Math.min(leftMs, POLL_MS);
    await nextEvent(supervisor.events, ["settled", "logged"], sleepMs);
    status = await parts.status();
  }
  const stdout = readRange(records.pathOf(`${key}.stdout`), offsets.stdout, unread("stdout"));
  const stderr = readRange(records.pathOf(`${key}.stderr`), offsets.stderr, unread("stderr"));
  const preview = (status.state === "sealed" && records.readBytes(`${key}.preview`)) || NO_BODY;
  const header: Report = { status, logBytes: { stdout: stdout.length, stderr: stderr.length } };
  return { header, body: Buffer.concat([stdout, stderr, preview]) };
}

function nextEvent(events: EventEmitter, names: string[], ms: number): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      for (const name of names) events.off(name, wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    for (const name of names) events.on(name, wake);
  });
}

function readRange(file: string, offset: number, length: number): Buffer {
  if (length === 0) return NO_BODY;
  const descriptor = openSync(file, "r");
  try {
    const bytes = Buffer.allocUnsafe(length);
    return bytes.subarray(0, readSync(descriptor, bytes, 0, length, offset));
  } finally {
    closeSync(descriptor);
  }
}
