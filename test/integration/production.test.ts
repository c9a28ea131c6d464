// What an operator does, through the HTTP API of a service on PostgreSQL, Redis and S3, with a worker apart from it.
import { EventEmitter, once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { HandoffClient } from "../../service/client/client.js";
import { serve } from "../../service/http/serve.js";
import { type DaytonaStandIn, startDaytona } from "../fakes/daytona/index.js";
import { faultProxy, refuse } from "../support/fault-proxy.js";
import { hasPrograms, hasServers, productionEnv } from "../support/servers.js";
import { startService } from "../support/service.js";
import { startSshd } from "../support/sshd.js";

const POLL = { timeout: 100_000, interval: 100 };
const sh = (script: string, more = {}) => ({ kind: "exec", command: ["sh", "-c", script], ...more });

/** A server outside every sandbox. It counts the commands that call it, and can keep them waiting. */
async function startOutside() {
  const arrivals = new EventEmitter();
  const waiting: ServerResponse[] = [];
  let calls = 0;
  const server = createServer((request, response) => {
    calls++;
    if (request.url === "/wait") waiting.push(response);
    else response.end();
    arrivals.emit("call");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const command = (path: string) =>
    `node -e 'http.get("http://127.0.0.1:${(server.address() as AddressInfo).port}${path}", { agent: false }, (r) => r.resume())'`;
  return {
    call: command("/"),
    callAndWait: command("/wait"),
    calls: () => calls,
    /** Resolves, once a command is waiting, to the way to let it go on. */
    async caller() {
      while (waiting.length === 0) await once(arrivals, "call");
      const response = waiting.shift();
      return () => void response.end();
    },
  };
}

describe.runIf(hasServers() && hasPrograms("bwrap", "sshd", "ssh"))("on PostgreSQL, Redis and S3", () => {
  let daytona: DaytonaStandIn;
  let sshd: Awaited<ReturnType<typeof startSshd>>;
  beforeAll(async () => {
    daytona = await startDaytona();
    sshd = await startSshd();
  });
  afterAll(() => Promise.all([daytona?.close(), sshd?.close()]));

  describe.each([
    { name: "ssh", other: "daytona" },
    { name: "daytona", other: "ssh" },
  ])("with $name", ({ name, other }) => {
    async function start() {
      const servers = await productionEnv();
      const store = await faultProxy(servers.AWS_ENDPOINT_URL);
      const environments = { ssh: sshd.environment, daytona: daytona.environment };
      const { service, env } = await startService({
        env: { ...servers, ...daytona.env, AWS_ENDPOINT_URL: store.url },
        config: { defaultEnvironment: name, environments },
        worker: false,
      });
      const server = await serve(service, { host: "127.0.0.1", port: 0 });
      onTestFinished(() => server.close());
      const startWorker = async () => (await startService({ env })).service;
      const api = new HandoffClient({ url: server.url, apiKey: server.firstKey });
      async function atProvider() {
        const adapter = await service.context.environments.adapter(service.context.config.environments[name]);
        const handles = [];
        for await (const handle of adapter.list(service.context.installation)) handles.push(handle);
        return { adapter, handles };
      }
      return {
        api,
        store,
        startWorker,
        worker: await startWorker(),
        outside: await startOutside(),
        read: async (path: string, source: object = { workspace: "w" }) => String(await api.files.read(source, path)),
        untilReleased: (id: string) =>
          expect.poll(() => api.sandboxes.get(id), POLL).toMatchObject({ state: "released" }),
        atProvider,
        untilNoneAtProvider: () => expect.poll(async () => (await atProvider()).handles, POLL).toEqual([]),
      };
    }

    test("a log is followed, and a cancelled run's log and files outlast a replacement", async () => {
      const { api, outside, read, untilReleased, untilNoneAtProvider } = await start();
      const script = `echo half > half.txt; echo one; ${outside.callAndWait}; echo two >&2; exec ${outside.callAndWait}`;
      const { id } = await api.operations.submit("w", sh(script));
      const log = api.operations.logs(id, { follow: true });
      expect((await log.next()).value).toEqual({ stream: "stdout", text: "one\n" });
      (await outside.caller())();
      expect((await log.next()).value).toEqual({ stream: "stderr", text: "two\n" });
      await outside.caller();

      await api.operations.cancel(id);
      const cancelled = await api.operations.wait(id);
      expect(cancelled).toMatchObject({ state: "cancelled", effect: "occurred", execution: { environment: name } });

      await api.sandboxes.replace(cancelled.execution.sandbox);
      await untilReleased(cancelled.execution.sandbox);
      await untilNoneAtProvider();
      expect(await read("half.txt", { operation: id })).toBe("half\n");
      expect(await api.operations.logPage(id)).toMatchObject({ stdout: "one\n", stderr: "two\n", done: true });
      expect((await api.files.list({ workspace: "w" })).items).toEqual([]);
    });

    test("a store that refuses a result holds it and its sandbox, until it is recovered", async () => {
      const { api, store, outside, read } = await start();
      store.inject(/^PUT .*\/packs\//, refuse(403, "AccessDenied"));
      const held = await api.run("w", sh(`${outside.call}; echo paid > invoice.txt`));
      expect(held).toMatchObject({ state: "held", effect: "occurred", hold: { kind: "export_failed" } });
      const { sandbox } = held.execution;
      const blocked = await api.run("w", sh("cp invoice.txt copy.txt"));
      expect(blocked).toMatchObject({ state: "queued", blockedBy: [held.id] });
      await expect(api.sandboxes.replace(sandbox)).rejects.toMatchObject({ code: "sandbox_held" });
      expect(await api.environments.drain(name, { dryRun: true })).toMatchObject({ moved: [], held: [{ sandbox }] });

      store.heal();
      await api.holds.recover(held.id);
      expect(await api.operations.wait(blocked.id, { until: "ended" })).toMatchObject({ state: "completed" });
      expect([await read("copy.txt"), outside.calls()]).toEqual(["paid\n", 1]);
      expect((await api.holds.list()).items).toEqual([]);
    });

    test("a command whose sandbox is lost runs again only when someone says so", async () => {
      const { api, worker, startWorker, outside, read, atProvider } = await start();
      const { id } = await api.operations.submit("w", sh(`${outside.callAndWait}; echo paid > invoice.txt`));
      await outside.caller();
      // With no worker, nobody can hear how the command ends as its sandbox goes.
      await worker.close();
      const { adapter, handles } = await atProvider();
      await adapter.destroy(handles[0]);
      await expect.poll(() => adapter.inspect(handles[0]), POLL).toBe("missing");
      await startWorker();
      expect(await api.operations.wait(id)).toMatchObject({ state: "held", hold: { kind: "outcome_unknown" } });
      const { state, hold } = await api.holds.recover(id);
      expect([state, outside.calls()]).toEqual(["held", 1]);

      const again = await api.holds.reExecute(id, { hold: hold.digest, acknowledgeRepeatedEffects: true });
      (await outside.caller())();
      expect(await api.operations.wait(again.id)).toMatchObject({ state: "completed" });
      expect([await read("invoice.txt"), outside.calls()]).toEqual(["paid\n", 2]);
      expect(await api.operations.get(id)).toMatchObject({ state: "superseded", supersededBy: again.id });
    });

    test(`a drain to ${other} lets a running command finish, and the next turn has its files`, async () => {
      const { api, outside, untilNoneAtProvider } = await start();
      const { id } = await api.operations.submit("w", sh(`${outside.callAndWait}; echo late > late.txt`));
      const letGo = await outside.caller();
      expect(await api.environments.drain(name, { dryRun: true })).toMatchObject({ busy: [{ operation: id }] });

      const draining = api.environments.drain(name, { to: other });
      await expect.poll(() => api.sandboxes.list(), POLL).toMatchObject({ items: [{ retiring: true }] });
      letGo();
      expect(await draining).toMatchObject({ moved: [{ workspace: "w" }], busy: [], held: [], workspaces: ["w"] });
      await untilNoneAtProvider();

      const { stdout, operation } = await api.exec("w", "cat late.txt");
      expect(operation).toMatchObject({ baseVersion: 1, execution: { environment: other, sandboxFresh: true } });
      expect([stdout, outside.calls()]).toEqual(["late\n", 1]);
    });
  });
});
