import { disposition } from "../http/download.js";
import type { Call } from "./visit.js";

/** Sends bytes that a browser saves and never renders. A fault part-way cuts the connection, so they are not kept. */
export async function attachment(c: Call, name: string, content: AsyncIterable<Uint8Array>): Promise<Response> {
  const chunks = content[Symbol.asyncIterator]();
  // Read before answering, so that a fault at the start is still a page.
  let first: IteratorResult<Uint8Array> | undefined = await chunks.next();
  const pull = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
    const next = first ?? (await chunks.next().catch(() => undefined));
    first = undefined;
    if (!next) c.env.outgoing?.destroy();
    else if (next.done) controller.close();
    else controller.enqueue(next.value);
  };
  const cancel = async (): Promise<void> => void (await chunks.return?.());
  const headers = {
    "content-type": "application/octet-stream",
    "content-disposition": disposition("attachment", name),
    "content-security-policy": "sandbox; default-src 'none'",
  };
  if (c.req.method !== "HEAD")
    return new Response(new ReadableStream({ pull, cancel }, { highWaterMark: 0 }), { headers });
  await cancel();
  return new Response(null, { headers });
}
