import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { expect, test } from "vitest";
import { MIB } from "../../../exporters/format/limits.js";
import { adapterSeam } from "../../support/service.js";
import { signIn } from "../console/console.js";
import { noise } from "../http/api.js";
import { startSites, visitorOf } from "./fixture.js";

const PATIENTLY = { timeout: 60_000 };
const set = (status: number, headers: object) =>
  `/set?${new URLSearchParams({ status, headers: JSON.stringify(headers) })}`;

test("a request arrives as it was sent, as if to localhost, and with nothing of Handoff's", async () => {
  const { site, preview, url, admin } = await startSites();
  const web = await site();
  const { send, webSocket, url: address, port } = await preview(web);
  const { origin } = new URL(address);
  expect(address).toMatch(new RegExp(`^http://[0-9a-f]{32}\\.localhost:${new URL(url).port}/$`));

  const { cookie } = await signIn(url, admin.key);
  const headers = {
    origin,
    referer: `${origin}/page?a`,
    cookie: `theme=dark; ${cookie}; session=1`,
    authorization: `Bearer ${admin.key}`,
    "x-forwarded-host": "elsewhere.example",
    "x-own": "kept",
  };
  const passed = {
    host: `localhost:${port}`,
    origin: `http://localhost:${port}`,
    referer: `http://localhost:${port}/page?a`,
    cookie: "theme=dark; session=1",
    "x-own": "kept",
  };
  const path = "//a/../b%2Fc%20d?q=%C3%A9&&";
  expect((await send(path, { headers })).json).toEqual({
    method: "GET",
    url: path,
    port,
    headers: { ...passed, connection: "keep-alive" },
  });
  const { seen } = await webSocket("/", headers);
  expect(seen).toMatchObject(passed);
  expect(Object.keys(seen)).not.toContain("authorization");

  // The server's own sign-in and its own check of origins still work.
  const foreign = { authorization: "Bearer of-the-app", origin: `${origin}.example` };
  expect((await send("/", { headers: foreign })).json.headers).toMatchObject(foreign);
  const kept = await preview(web, { keepHost: true });
  const { host } = new URL(kept.url);
  expect((await kept.send()).json.headers).toMatchObject({
    host,
    "x-forwarded-host": host,
    "x-forwarded-proto": "http",
  });

  // Nothing of Handoff's is served under a preview's name, even to a key.
  for (const own of ["/v1/whoami", "/console", "/metrics"]) expect((await send(own, { headers })).json.url).toBe(own);
  const unknown = visitorOf(address.replace(/[0-9a-f]{32}/, "0".repeat(32)));
  expect(await unknown.send("/v1/whoami", { headers })).toMatchObject({ status: 404, code: "preview_not_found" });
  const page = await unknown.send("/", { headers: { accept: "text/html" } });
  expect([page.headers["content-type"], `${page.bytes}`]).toEqual([
    "text/plain; charset=utf-8",
    expect.stringContaining("[preview_not_found]"),
  ]);
  expect(
    (await visitorOf(url.replace("127.0.0.1", "handoff.localhost")).send("/v1/whoami", { headers })).json.role,
  ).toBe("operator");
});

test("an answer keeps its redirects and cookies to the preview, and a broken one does not pass for whole", async () => {
  const { site, preview } = await startSites();
  const { begin, send, open, refusedWebSocket, url, port } = await preview(await site());
  const cookies = ["a=1; Domain=localhost; Path=/", "b=2"];
  expect(await send(set(302, { location: `http://localhost:${port}/next?a`, "set-cookie": cookies }))).toMatchObject({
    status: 302,
    headers: { location: `${url}next?a`, "set-cookie": ["a=1; Path=/", "b=2"], "referrer-policy": "same-origin" },
  });
  const elsewhere = `http://localhost:${port}0/`;
  expect((await send(set(302, { location: elsewhere }))).headers.location).toBe(elsewhere);
  for (const status of [204, 304, 500]) expect((await send(set(status, {}))).status).toBe(status);
  expect(await send(set(200, { "content-length": "5" }), { method: "HEAD" })).toMatchObject({
    headers: { "content-length": "5" },
  });
  expect(await refusedWebSocket("/denied")).toMatchObject({ status: 403, bytes: Buffer.from("no") });
  // Browsers read no answer until they have sent all of their upload.
  for (const [path, status] of Object.entries({ "/refuse": 413, "/hangup": 502 })) {
    const upload = begin(path, { method: "POST", headers: { connection: "keep-alive" } }).end(Buffer.alloc(24 * MIB));
    const [[refusal]] = await Promise.all([once(upload, "response"), once(upload, "finish")]);
    expect(refusal.statusCode).toBe(status);
  }

  for (const path of ["/garbage", "/hangup"])
    expect(await send(path)).toMatchObject({ status: 502, code: "preview_failed" });
  await expect(open("/half").then(buffer)).rejects.toMatchObject({ code: "ECONNRESET" });
  expect((await send()).status).toBe(200);
});

test("a client that offers HTTP/2 gets an ordinary answer, from a preview and from the API", async () => {
  const { site, preview, url, admin } = await startSites();
  const offer = { connection: "Upgrade, HTTP2-Settings", upgrade: "h2c", "http2-settings": "" };
  const { send } = await preview(await site());
  expect(`${(await send("/echo", { method: "POST", body: "sent", headers: offer })).bytes}`).toBe("sent");
  const headers = { ...offer, authorization: `Bearer ${admin.key}` };
  const made = await visitorOf(url).send("/v1/keys", { method: "POST", body: '{"role":"reader"}', headers });
  expect([made.status, made.json.role]).toEqual([201, "reader"]);
});

test("streams flow as they are written, a visitor who does not read holds up nobody, and connections are limited", async () => {
  const { site, preview, server } = await startSites({ config: { limits: { previewConnections: 4 } } });
  const { open, send, counts, webSocket, refusedWebSocket } = await preview(await site());
  const events = await open("/events");
  expect(`${(await once(events, "data"))[0]}`).toBe("data: first\n\n");

  const flood = await open("/flood");
  let before = -1;
  const isStill = async () => {
    const [earlier, { sent }] = [before, await counts()];
    before = sent;
    return sent > MIB && sent === earlier;
  };
  await expect.poll(isStill, { ...PATIENTLY, interval: 200 }).toBe(true);
  // The tunnel's window, and what the kernel buffers for two sockets.
  expect(before).toBeLessThan(32 * MIB);

  const sockets = [await webSocket(), await webSocket()];
  expect(await send()).toMatchObject({ status: 429, code: "preview_limit" });
  expect((await refusedWebSocket()).code).toBe("preview_limit");
  events.destroy();
  flood.destroy();
  await expect.poll(async () => (await counts()).streams, PATIENTLY).toBe(0);

  const cut = buffer(await open("/events")).catch(({ code }) => code);
  await Promise.all([server.close(), ...sockets.map(({ closed }) => closed)]);
  expect(await cut).toBe("ECONNRESET");
});

test("calls that are delivered twice, or whose replies are lost, neither repeat nor drop a byte", async () => {
  let calls = 0;
  const adapter = adapterSeam((inner) => ({
    async call(handle, frame, signal) {
      const deliver = () => inner.call(handle, frame, signal);
      if (!frame.header.call.startsWith("tunnel")) return deliver();
      const [reply] = await Promise.all([deliver(), deliver()]);
      if (/Send|Receive/.test(frame.header.call) && !lost.has(JSON.stringify(frame.header)) && ++calls % 3 === 0) {
        lost.add(JSON.stringify(frame.header));
        throw new Error("the reply was lost");
      }
      return reply;
    },
  }));
  const lost = new Set<string>();
  const { site, preview } = await startSites({ seams: { adapter } });
  const { send, counts } = await preview(await site());
  const bodies = ["a", "b", "c"].map((seed) => noise(2 * MIB, seed));
  const echoes = await Promise.all(bodies.map((body) => send("/echo", { method: "POST", body })));
  expect(echoes.map(({ bytes }, at) => bytes.equals(bodies[at]))).toEqual([true, true, true]);
  expect([(await counts()).requests, lost.size > 1]).toEqual([3, true]);
});

test("a visitor learns nothing of a provider's fault, and the preview works again after it", async () => {
  let isDown = false;
  const adapter = adapterSeam((inner) => ({
    call: (...call) => (isDown ? Promise.reject(new Error("cannot reach box.internal")) : inner.call(...call)),
  }));
  const { site, preview } = await startSites({ seams: { adapter } });
  const { send } = await preview(await site());
  isDown = true;
  const refused = await send();
  expect(refused).toMatchObject({ status: 502, code: "preview_failed" });
  expect(`${refused.bytes}`).not.toContain("box.internal");
  isDown = false;
  expect((await send()).status).toBe(200);
});
