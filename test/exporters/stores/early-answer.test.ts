import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { MIB } from "../../../exporters/format/limits.js";
import { S3Store } from "../../../exporters/stores/s3.js";
import { ApiConnection } from "../../../service/client/connection.js";

// A pack's memory is freed once the call that sends it has ended. A request that went on sending would then send
// whatever that memory holds next.

/** More than the kernel's buffers hold, and less than a put in parts. */
const BODY_BYTES = 30 * MIB;

/** Answers a request at its first bytes, and reads no more until `drain`. */
async function hastyServer(status: string, body: string) {
  let peer: Socket;
  let received = 0;
  const server = createServer((socket) => {
    peer = socket.on("error", () => {});
    socket.once("data", () => {
      socket.pause().write(`HTTP/1.1 ${status}\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
    });
    socket.on("data", (chunk) => (received += chunk.length));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    peer?.destroy();
    server.close();
  });
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    drain: () =>
      new Promise((resolve) => {
        peer.on("data", () => received >= BODY_BYTES && resolve("it sent everything"));
        peer.on("close", () => resolve("it stopped")).resume();
      }),
  };
}

test("the client stops sending an upload that was answered early", async () => {
  const { url, drain } = await hastyServer("200 OK", "{}");
  await new ApiConnection({ url }).json("POST", "/packs", { body: Buffer.alloc(BODY_BYTES) });
  expect(await drain()).toBe("it stopped");
});

test("the S3 store stops sending a put that was refused early", async () => {
  const { url, drain } = await hastyServer("403 Forbidden", "<Error><Code>AccessDenied</Code></Error>");
  const env = { AWS_ENDPOINT_URL: url, AWS_ACCESS_KEY_ID: "key", AWS_SECRET_ACCESS_KEY: "secret" };
  const store = new S3Store("s3://bucket", env, { attempts: 1 });
  onTestFinished(() => store.close());
  await expect(store.create("pack", Buffer.alloc(BODY_BYTES))).rejects.toMatchObject({ code: "store_unavailable" });
  expect(await drain()).toBe("it stopped");
});
