import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { noise, startApi } from "../http/api.js";

export const SITE = readFileSync(new URL("site.cjs", import.meta.url));

const UPGRADE = { connection: "Upgrade", upgrade: "websocket", "sec-websocket-key": "dGhlIHNhbXBsZSBub25jZQ==" };

/** Node does not resolve names under localhost, so this goes to loopback and names the host in a header. */
export function visitorOf(address: string, port = new URL(address).port) {
  const { host } = new URL(address);
  const begin = (path: string, { headers = {}, ...options } = {}) => {
    const request = httpRequest({
      host: "127.0.0.1",
      port,
      path,
      agent: false,
      ...options,
      headers: { host, ...headers },
    });
    onTestFinished(() => void request.on("error", () => {}).destroy());
    return request;
  };
  /** Returns once the headers are there. */
  const open = async (path: string, { body, ...options } = {}): Promise<IncomingMessage> =>
    (await once(begin(path, options).end(body), "response"))[0];

  async function send(path = "/", options = {}) {
    const response = await open(path, options);
    const bytes = await buffer(response);
    const json = bytes[0] === 0x7b && path !== "/echo" ? JSON.parse(bytes.toString()) : undefined;
    return { status: response.statusCode, headers: response.headers, bytes, json, code: json?.code };
  }

  async function webSocket(path = "/", headers = {}) {
    const [response, socket, early] = await once(begin(path, { headers: { ...UPGRADE, ...headers } }).end(), "upgrade");
    onTestFinished(() => void socket.destroy());
    let heard = early.toString();
    socket.on("data", (bytes) => (heard += bytes)).on("error", () => {});
    const closed = new Promise((resolve) => socket.once("close", resolve));
    const hears = (text: string) => expect.poll(() => heard, { timeout: 60_000 }).toBe(text);
    return { socket, closed, hears, headers: response.headers, seen: JSON.parse(response.headers["x-seen"]) };
  }
  const refusedWebSocket = (path = "/") => send(path, { headers: UPGRADE });
  return { begin, open, send, webSocket, refusedWebSocket, counts: async () => (await send("/counts")).json };
}

/** A served service whose workspace `w` holds the site. */
export async function startSites(options = {}) {
  const api = await startApi(options);
  const client = new HandoffClient({ url: api.url, apiKey: api.admin.key, resendSeconds: 0 });
  await api.admin.put("site.cjs", SITE);

  /** Starts the site on these addresses, and waits until it listens on all of them. */
  async function site(name = "web", addresses = ["0"], more = {}) {
    const { process, operation } = await client.processes.start("w", name, ["node", "site.cjs", ...addresses], more);
    expect(operation.state, JSON.stringify(operation.error)).toBe("completed");
    return { ...process, ports: await portsOf(process) };
  }

  async function portsOf({ id }): Promise<number[]> {
    let log = "";
    for await (const { text } of client.processes.logs(id, { follow: true })) {
      log += text;
      const ports = /listening on (.*)\n/.exec(log)?.[1];
      if (ports) return ports.split(" ").map(Number);
    }
    throw new Error(`the site ended: ${log}`);
  }

  async function preview({ id }, request = {}, maker = client) {
    const made = await maker.processes.preview(id, request);
    return { ...made, ...visitorOf(made.url, new URL(api.url).port) };
  }
  return { ...api, client, site, portsOf, preview };
}

/** What a preview must do on every adapter. */
export async function carriesEverything(environment: object, env = {}) {
  const { site, preview, client } = await startSites({ config: { environments: { box: environment } }, env });
  const web = await site();
  const { send, webSocket, port } = await preview(web);
  expect(port).toBe(web.ports[0]);

  const socket = await webSocket();
  await socket.hears("hello");
  const body = noise(1_500_000);
  const paths = ["/a", "/b?c=d", "/e"];
  const [echo, ...pages] = await Promise.all([
    send("/echo", { method: "PUT", body }),
    ...paths.map((path) => send(path)),
  ]);
  expect(echo.bytes.equals(body)).toBe(true);
  expect(pages.map(({ json }) => json.url)).toEqual(paths);

  // A turn pauses the server, and its connections outlast that.
  expect((await client.exec("w", "echo 1 > file")).operation.state).toBe("completed");
  socket.socket.write(" again");
  await socket.hears("hello again");

  await client.processes.stop(web.id);
  await socket.closed;
  expect((await send()).code).toBe("process_ended");
}
