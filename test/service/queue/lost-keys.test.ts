import { randomUUID } from "node:crypto";
import { Redis } from "ioredis";
import { describe, expect, onTestFinished, test } from "vitest";
import { hasServers, productionEnv, sharedEnv } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { OPEN } from "../app/fixture.js";
import { gatedHandler, queueAt, until, wakeup } from "./fixture.js";

function keysAt(url: string, namespace: string) {
  const redis = new Redis(url);
  onTestFinished(() => redis.disconnect());
  const prefix = `handoff:{${namespace}}:`;
  const list = async () => (await redis.keys(`${prefix}*`)).map((key) => key.slice(prefix.length));
  return {
    list,
    /** Deletes the keys that match, of which there must be one. */
    async lose(pattern: RegExp) {
      const keys = (await list()).filter((key) => pattern.test(key));
      expect(keys).not.toEqual([]);
      await redis.del(keys.map((key) => prefix + key));
    },
  };
}

const KINDS = {
  "the wait list": /^wait$/,
  "the active list": /^active$/,
  "the jobs": /^[\da-f-]+$/,
  "the locks": /:lock$/,
  "the deduplication keys": /^de:/,
  "the counter": /^id$/,
  "the marker": /^marker$/,
  "the settings": /^meta$/,
  "the events": /^events$/,
  "the time of the last look for stalled jobs": /^stalled/,
};

describe.runIf(hasServers())("when Redis loses", () => {
  test.each(Object.entries(KINDS))("%s, the next announcement is delivered", async (_, pattern) => {
    const [url, namespace, gate] = [(await sharedEnv()).HANDOFF_REDIS_URL, randomUUID(), gatedHandler()];
    const [queue, keys] = [await queueAt(url, namespace), keysAt(url, namespace)];
    await queue.consume(gate.handler, 1);
    await queue.announce(wakeup("running"));
    await until(() => gate.started.length === 1);
    await queue.announce(wakeup("waiting"));
    // A new kind of key needs a case of its own.
    expect((await keys.list()).filter((key) => !Object.values(KINDS).some((kind) => kind.test(key)))).toEqual([]);

    await keys.lose(pattern);
    for (const id of ["new", "waiting", "running"]) await queue.announce(wakeup(id));
    gate.open();
    await until(() => gate.finished.filter((id) => id === "running").length === 2);
    expect(new Set(gate.finished)).toEqual(new Set(["running", "waiting", "new"]));
  });

  test("the wait list, a queued operation still completes", async () => {
    const env = await productionEnv();
    const { service, submit, settle, files } = await startService({
      env,
      config: { environments: { local: OPEN } },
      worker: false,
    });
    const { id } = await submit("site", { kind: "write", path: "a", content: "kept" });
    await until(async () => (await service.context.queue.depth()) === 1);
    await keysAt(env.HANDOFF_REDIS_URL, service.context.installation).lose(/^wait$/);
    await service.startWorker();
    expect(await settle(id)).toMatchObject({ state: "completed" });
    expect(await files("site")).toEqual({ a: "kept" });
  });
});
