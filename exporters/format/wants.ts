import { PACK_BYTES, PACK_OBJECTS } from "./limits.js";
import type { Chunk } from "./tree.js";

/** An object, and the place in a folder where a scan saw it. */
export interface Want extends Chunk {
  path: string;
}

/** Splits objects, in order, into groups that each fill about one pack. */
export function* inPacks<T extends { size: number }>(objects: Iterable<T>): Generator<T[]> {
  let group: T[] = [];
  let bytes = 0;
  for (const object of objects) {
    group.push(object);
    bytes += object.size;
    if (bytes < PACK_BYTES && group.length < PACK_OBJECTS) continue;
    yield group;
    group = [];
    bytes = 0;
  }
  if (group.length > 0) yield group;
}
