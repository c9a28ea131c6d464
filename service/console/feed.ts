import { query, type Routes } from "./visit.js";

/** Under the minute after which proxies drop a quiet request. A page also refreshes its ages this often. */
const WAIT_MS = 25_000;
/** No event says that a store is back, so a page that shows a fault looks again this soon. */
const RETRY_MS = 3000;

/** Answers once the feed has moved past a page's cursor, or after a while. The page then asks for itself again. */
export function addFeed(routes: Routes, closing: AbortSignal): void {
  routes.get("/feed", async (c) => {
    const over = new AbortController();
    const end = (): void => over.abort();
    const timer = setTimeout(end, query(c, "retry") ? RETRY_MS : WAIT_MS);
    const signals = [closing, c.req.raw.signal];
    for (const signal of signals) signal.addEventListener("abort", end);
    if (signals.some((signal) => signal.aborted)) end();
    const [workspace, operation] = [query(c, "workspace"), query(c, "operation")];
    // The deletion of its workspace is no event of an operation, so the whole workspace is followed.
    const filter = { cursor: query(c, "cursor"), ...(workspace ? { workspace } : { operation }), signal: over.signal };
    try {
      for await (const event of c.var.client.events.follow(filter)) {
        if (!operation || event.operation === operation || event.type === "workspace.deleted") break;
      }
    } catch (error) {
      if (!over.signal.aborted) throw error;
    } finally {
      clearTimeout(timer);
      for (const signal of signals) signal.removeEventListener("abort", end);
    }
    return c.body(null, 204);
  });
}
