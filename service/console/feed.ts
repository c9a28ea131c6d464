import { query, type Routes } from "./visit.js";

/** Under the minute after which proxies drop a quiet request. A page also refreshes its ages this often. */
const WAIT_MS = 25_000;

/** Answers once the feed has moved past a page's cursor, or after a while. The page then asks for itself again. */
export function addFeed(routes: Routes, closing: AbortSignal): void {
  routes.get("/feed", async (c) => {
    const over = new AbortController();
    const end = (): void => over.abort();
    const timer = setTimeout(end, WAIT_MS);
    const signals = [closing, c.req.raw.signal];
    for (const signal of signals) signal.addEventListener("abort", end);
    if (signals.some((signal) => signal.aborted)) end();
    const filter = { cursor: query(c, "cursor"), workspace: query(c, "workspace"), operation: query(c, "operation") };
    try {
      await c.var.client.events.follow({ ...filter, signal: over.signal }).next();
    } catch (error) {
      if (!over.signal.aborted) throw error;
    } finally {
      clearTimeout(timer);
      for (const signal of signals) signal.removeEventListener("abort", end);
    }
    return c.body(null, 204);
  });
}
