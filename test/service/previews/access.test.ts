import { once } from "node:events";
import { createServer } from "node:http";
import { describe, expect, onTestFinished, test } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { serve } from "../../../service/http/serve.js";
import { stacks } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { filesHolding } from "../http/api.js";
import { startSites, visitorOf } from "./fixture.js";

/** A server of this test's own, which no preview may reach. */
async function bystander(port = 0) {
  const seen = { connections: 0 };
  const server = createServer((_, response) => response.end()).on("connection", () => seen.connections++);
  await once(server.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return Object.assign(seen, { port: server.address().port, close: () => once(server.close(), "close") });
}

test("a preview reaches only a port that its own process listens on, also after it was made", async () => {
  const { site, preview, client } = await startSites();
  const [web, other, outsider] = [await site("web", ["0", "0@::"]), await site("other"), await bystander()];
  for (const port of [outsider.port, other.ports[0]]) {
    const problem = { code: "port_not_listening", ports: web.ports.toSorted((a, b) => a - b) };
    await expect(preview(web, { port })).rejects.toMatchObject({ status: 409, problem });
  }
  await expect(preview(web)).rejects.toMatchObject({
    code: "invalid_request",
    message: expect.stringContaining(`${web.ports[1]}`),
  });
  const { process: quiet } = await client.processes.start("w", "quiet", ["sleep", "600"]);
  await expect(preview(quiet)).rejects.toMatchObject({ code: "port_not_listening" });

  const previews = await Promise.all(web.ports.map((port) => preview(web, { port })));
  for (const { send, port } of previews) expect((await send()).json.port).toBe(port);
  await previews[0].send("/unlisten");
  const successor = await bystander(web.ports[0]);
  expect((await previews[0].send()).code).toBe("port_not_listening");
  expect((await previews[1].send()).status).toBe(200);
  expect([outsider.connections, successor.connections]).toEqual([0, 0]);
});

test("a server that a command left running, as a daemon, is its process's", async () => {
  const { client, portsOf, preview } = await startSites();
  const { operation } = await client.exec("w", "(setsid node site.cjs 0 &)", { background: "keep" });
  const kept = operation.execution.process;
  const [port] = await portsOf(kept);
  expect((await (await preview(kept)).send()).json.port).toBe(port);
});

test("a preview follows its process's restart, but not a later process of the same name", async () => {
  const { site, preview, client } = await startSites();
  const { port, close } = await bystander();
  await close();
  const web = await site("web", [`${port}`], { port, restart: true });
  const { send } = await preview(web);
  await client.sandboxes.replace(web.sandbox);
  expect((await send()).code).toBe("process_ended");
  await client.exec("w", "true");
  expect((await send()).status).toBe(200);

  await client.processes.stop((await client.processes.find("w", "web")).id);
  await site("web", [`${port}`], { port });
  expect((await send()).code).toBe("process_ended");
});

test("a visit counts as use of the sandbox", async () => {
  let skewMs = 0;
  const { site, preview, client } = await startSites({ seams: { now: () => Date.now() + skewMs } });
  const web = await site();
  const { send } = await preview(web);
  skewMs = 600_000;
  const visitedAt = Date.now() + skewMs;
  await send();
  const usedAt = async () => Date.parse((await client.sandboxes.get(web.sandbox)).lastUsedAt);
  await expect.poll(usedAt, { timeout: 60_000 }).toBeGreaterThanOrEqual(visitedAt);
});

test("where input needs approval, a preview needs an operator", async () => {
  const { site, preview, client, as, url } = await startSites();
  const agent = new HandoffClient({ url, apiKey: (await as("agent")).key });
  const web = await site();
  await preview(web, {}, agent);
  await client.workspaces.set("w", { approval: { required: ["exec"] } });
  await expect(preview(web, {}, agent)).rejects.toMatchObject({ code: "forbidden" });
  expect((await (await preview(web)).send()).status).toBe(200);
});

describe.each(stacks)("on the $name stack", ({ env }) => {
  test("every API process serves a preview until it expires or is revoked, and its WebSockets then end", async () => {
    let skewMs = 0;
    const seams = { now: () => Date.now() + skewMs };
    const { site, preview, client, as, url, home, ...first } = await startSites({ env: await env(), seams });
    const second = await serve((await startService({ env: first.env, seams, worker: false })).service, {
      host: "127.0.0.1",
      port: 0,
    });
    onTestFinished(() => second.close());
    const [web, other, agent] = [await site(), await site("other"), await as("agent")];
    const previews = {
      brief: await preview(web, { ttlSeconds: 600 }),
      agents: await preview(web, {}, new HandoffClient({ url, apiKey: agent.key })),
      revoked: await preview(other),
      lasting: await preview(web),
    };
    const [brief, agents, revoked, lasting] = Object.values(previews).map((each) =>
      visitorOf(each.url, new URL(second.url).port),
    );
    const sockets = await Promise.all([brief, agents, revoked, lasting].map(({ webSocket }) => webSocket()));

    skewMs = 600_000;
    await client.keys.revoke(agent.id);
    expect(await client.processes.revokePreviews(other.id)).toEqual({ revoked: 1 });
    expect(await Promise.all([brief, agents, revoked].map(async ({ send }) => (await send()).code))).toEqual([
      "preview_expired",
      "preview_not_found",
      "preview_not_found",
    ]);
    await Promise.all(sockets.slice(0, 3).map(({ closed }) => closed));
    sockets[3].socket.write("!");
    await sockets[3].hears("hello!");
    expect(filesHolding(home, new URL(previews.lasting.url).hostname.slice(0, 32))).toEqual([]);

    await client.workspaces.delete("w");
    expect((await lasting.send()).code).toBe("preview_not_found");
    await sockets[3].closed;
  });
});

test("behind a proxy, previews are under previewDomain, with the scheme and port of publicUrl", async () => {
  const config = { publicUrl: "https://handoff.example:8443", previewDomain: "Previews.Example" };
  const { site, preview, url } = await startSites({ config });
  const { send, url: address, port } = await preview(await site());
  expect(address).toMatch(/^https:\/\/[0-9a-f]{32}\.previews\.example:8443\/$/);
  const { json } = await send("/", { headers: { origin: new URL(address).origin } });
  expect(json.headers.origin).toBe(`http://localhost:${port}`);
  const lookalike = visitorOf(address.replace("previews.", "other."), new URL(url).port);
  expect((await lookalike.send("/nothing")).code).toBe("route_not_found");

  for (const previewDomain of ["*.example.com", "https://example.com", "example.com:8443", "10.0.0.1"]) {
    await expect(startService({ config: { previewDomain } })).rejects.toMatchObject({ code: "invalid_config" });
  }
});
