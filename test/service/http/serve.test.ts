import { expect, onTestFinished, test, vi } from "vitest";
import { HandoffError } from "../../../common/errors.js";
import { assertSafeToExpose } from "../../../service/http/exposure.js";
import { serve, serveHealth } from "../../../service/http/serve.js";
import { recordKey } from "../../../service/ledger/records.js";
import { stacks } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { startApi } from "./api.js";

const GUARDED = { kind: "exec", command: ["true"], requireApproval: true };

/** Starts a wait that nothing will end, and returns what the service was asked to wait for. */
async function longWait({ admin, service, url }, signal?: AbortSignal) {
  const { id } = await admin.submit(GUARDED);
  const asked = vi.spyOn(service.operations, "get");
  const headers = { authorization: `Bearer ${admin.key}` };
  const answer = fetch(`${url}/v1/operations/${id}?wait=9999&until=ended`, { headers, signal });
  await vi.waitFor(() => expect(asked).toHaveBeenCalled(), 30_000);
  return { answer, waiting: asked.mock.calls[0][2], finished: asked.mock.results[0].value };
}

test("a wait is capped, and ends when its client leaves", async () => {
  const leaving = new AbortController();
  const { answer, waiting, finished } = await longWait(await startApi(), leaving.signal);
  expect([waiting.seconds, waiting.signal.aborted]).toEqual([300, false]);
  leaving.abort();
  await expect(answer).rejects.toMatchObject({ name: "AbortError", code: DOMException.ABORT_ERR });
  expect((await finished).state).toBe("awaiting_approval");
});

test("closing answers waits, ends streams, and lets an upload finish", async () => {
  const api = await startApi();
  const { admin, server, service } = api;
  const { answer } = await longWait(api);
  const stream = await admin.raw("GET", "/events", undefined, { accept: "text/event-stream" });
  const { readable, writable } = new TransformStream();
  const writer = writable.getWriter();
  const admitted = vi.spyOn(service, "content");
  const upload = admin.send("PUT", "/workspaces/other/files/a", readable);
  await writer.write(Buffer.from("begun"));
  await vi.waitFor(() => expect(admitted).toHaveBeenCalled(), 30_000);

  const closed = server.close();
  expect((await (await answer).json()).state).toBe("awaiting_approval");
  expect(await stream.text()).toContain("awaiting_approval");
  await writer.close();
  expect((await upload).status).toBe(201);
  await closed;
  // A connection that was kept alive is found closed; a new one is refused.
  const code = expect.stringMatching(/^(ECONNREFUSED|ECONNRESET|UND_ERR_SOCKET)$/);
  await expect(admin.get("/whoami")).rejects.toMatchObject({ cause: { code } });
});

test("a port in use is named", async () => {
  const { service, url } = await startApi();
  const port = Number(new URL(url).port);
  await expect(serve(service, { host: "127.0.0.1", port })).rejects.toMatchObject({ code: "listen_failed" });
});

test("sandboxes that turn out unisolated are kept off the network unless the config asks for them", async () => {
  const check = async (isolation: string, reported: string, host: string) => {
    const { service } = await startService({ config: { environments: { local: { adapter: "local", isolation } } } });
    vi.spyOn(service.context.environments, "adapter").mockResolvedValue({ isolation: reported });
    return assertSafeToExpose(service.context, host).then(
      () => "allowed",
      (error) => error.code,
    );
  };
  for (const host of ["0.0.0.0", "::", ""]) expect(await check("auto", "none", host)).toBe("isolation_required");
  for (const host of ["127.0.0.1", "::1", "localhost"]) expect(await check("auto", "none", host)).toBe("allowed");
  expect(await check("none", "none", "0.0.0.0")).toBe("allowed");
  expect(await check("auto", "bubblewrap", "0.0.0.0")).toBe("allowed");
});

test.each(stacks)("readiness on the $name stack names the part that fails, and only its code", async ({ env }) => {
  const { service } = await startService({ env: await env() });
  const server = await serveHealth(service, { host: "127.0.0.1", port: 0 });
  onTestFinished(() => server.close());
  const get = async (path: string) => {
    const response = await fetch(server.url + path);
    return { status: response.status, ...(await response.json()) };
  };
  const checks = { ledger: "ok", queue: "ok", store: "ok", journal: "ok" };
  expect(await get("/readyz")).toEqual({ status: 200, ok: true, checks });
  expect((await get("/v1/whoami")).code).toBe("route_not_found");

  const { queue, store } = service.context;
  vi.spyOn(queue, "depth").mockRejectedValueOnce(new HandoffError("queue_unavailable", "redis.internal is down"));
  const down = await get("/readyz");
  expect(down).toMatchObject({ status: 503, checks: { ...checks, queue: "queue_unavailable" } });
  expect(JSON.stringify(down)).not.toContain("redis.internal");

  await store.create(recordKey(999), Buffer.from("{}"));
  expect(await get("/readyz")).toMatchObject({ status: 503, checks: { ...checks, journal: "store_ahead" } });
  expect(await get("/healthz")).toEqual({ status: 200, ok: true });
});

test("metrics count work without naming whose it is", async () => {
  const { as, stranger, url } = await startApi({ daemon: true, env: { HANDOFF_LOG_LEVEL: "silent" } });
  await (await as("agent", { tenant: "acme" })).put("plans.txt", "1", "moonshot");
  const text = String(await stranger.get(`${url}/metrics`));
  expect(text).toContain('handoff_operations_ended_total{kind="import",state="completed"} 1');
  expect(text).not.toMatch(/acme|moonshot|plans/);
});
