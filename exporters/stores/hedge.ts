/**
 * Sends a request that is safe to repeat, and sends it again for as long as none is answered. A connection that was cut
 * without being closed then costs seconds, while a server that is only slow keeps all its time. The first to end
 * decides, and the others are aborted.
 */
export function hedged<T>(
  send: (abortSignal: AbortSignal) => Promise<T>,
  { everyMs, onSilence }: { everyMs: number; onSilence(): void },
): Promise<T> {
  const open = new Set<AbortController>();
  let timer: NodeJS.Timeout;
  return new Promise<T>((resolve, reject) => {
    const start = (): void => {
      const request = new AbortController();
      open.add(request);
      send(request.signal)
        .finally(() => open.delete(request))
        .then(resolve, reject);
    };
    timer = setInterval(() => {
      onSilence();
      start();
    }, everyMs);
    start();
  }).finally(() => {
    clearInterval(timer);
    for (const request of open) request.abort();
  });
}
