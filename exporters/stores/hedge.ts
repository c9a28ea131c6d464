/**
 * Sends a request that is safe to repeat, and once more if it goes unanswered. A connection that was cut without being
 * closed then costs seconds, while a server that is only slow keeps all its time. The first to end decides, and the
 * other is aborted. More copies would choke a slow link.
 */
export function hedged<T>(
  send: (abortSignal: AbortSignal) => Promise<T>,
  { afterMs, onSilence }: { afterMs: number; onSilence(): void },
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
    timer = setTimeout(() => {
      onSilence();
      start();
    }, afterMs);
    start();
  }).finally(() => {
    clearTimeout(timer);
    for (const request of open) request.abort();
  });
}
