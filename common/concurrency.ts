let latestTurn: Promise<unknown> = Promise.resolve();

/**
 * Waits for a turn of the event loop that no other caller shares. Tasks that each waited for `setImmediate` would all
 * go on in the same turn, and their long steps would add up to one stall.
 */
export function ownTurn(): Promise<unknown> {
  latestTurn = latestTurn.then(() => new Promise(setImmediate));
  return latestTurn;
}

/**
 * Maps items in order while up to `width` of them are in flight, which overlaps waiting without unbounded memory.
 * However it ends, nothing it started is still running afterwards.
 */
export async function* mapAhead<T, R>(
  items: Iterable<T> | AsyncIterable<T>,
  width: number,
  work: (item: T) => Promise<R>,
): AsyncGenerator<R> {
  const flying: Promise<R>[] = [];
  try {
    for await (const item of items) {
      const result = work(item);
      // The rejection is delivered when its turn comes.
      result.catch(() => {});
      flying.push(result);
      if (flying.length >= width) yield await (flying.shift() as Promise<R>);
    }
    while (flying.length > 0) yield await (flying.shift() as Promise<R>);
  } finally {
    await Promise.allSettled(flying);
  }
}

/** `mapAhead` for work whose results are not needed. */
export async function eachAhead<T>(
  items: Iterable<T> | AsyncIterable<T>,
  width: number,
  work: (item: T) => Promise<unknown>,
): Promise<void> {
  for await (const _ of mapAhead(items, width, work));
}

export function* inGroups<T>(items: readonly T[], size: number): Generator<T[]> {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}
