import { MessageChannel, type MessagePort } from "node:worker_threads";

// A large buffer that outlives a few awaits is freed only by a full collection. Left to that, a transfer keeps about
// 100 MB of dead packs and spends a third of its time collecting.

/** Smaller buffers die young, and may share their memory with others. */
const LEAST_BYTES = 256 * 1024;

const disposable = new WeakSet<ArrayBufferLike>();
let nowhere: MessagePort | undefined;

/** Lets `discard` free a buffer. Only for one that was just allocated, by whoever allocated it. */
export function scratch(bytes: Buffer): Buffer {
  if (bytes.buffer.byteLength >= LEAST_BYTES) disposable.add(bytes.buffer);
  return bytes;
}

/**
 * Frees the memory behind a `scratch` buffer now, which empties every slice of it. Any other buffer is left alone.
 * No read, write or compression may still be using it.
 */
export function discard({ buffer }: Buffer): void {
  if (!disposable.delete(buffer)) return;
  if (!nowhere) {
    nowhere = new MessageChannel().port1;
    nowhere.close();
  }
  // A closed port takes over what is transferred to it, and drops it.
  nowhere.postMessage(null, [buffer as ArrayBuffer]);
}
