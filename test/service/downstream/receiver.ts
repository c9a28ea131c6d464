import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export const LOOPBACK = { webhooks: { allowHosts: ["127.0.0.1"], retrySeconds: 0.001 } };

/** A listener on loopback. `answer` returns a status, or nothing if it deals with the response itself. */
export async function startReceiver(answer = (_post, _response: ServerResponse): number | undefined => 200) {
  const posts = [];
  const counts = { connections: 0 };
  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => undefined);
    if (body === undefined) return;
    const post = { path: request.url, headers: request.headers, body, event: JSON.parse(body || "null") };
    posts.push(post);
    const status = answer(post, response);
    if (status) response.writeHead(status).end();
    server.emit("post");
  });
  server.on("connection", () => counts.connections++);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const { port } = server.address();
  return {
    port,
    url: `http://127.0.0.1:${port}/hook`,
    posts,
    counts,
    async until(enough: () => boolean) {
      while (!enough()) await once(server, "post");
    },
  };
}
