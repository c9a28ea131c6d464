import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { redisCommand, startValkey } from "../../../infra/servers.js";
import { silentLog } from "../../../service/app/log.js";
import { BullQueue } from "../../../service/queue/bullmq.js";
import { hasServers, programs } from "../../support/servers.js";
import { gatedHandler, queueAt, until, wakeup } from "./fixture.js";

const unavailable = { code: "queue_unavailable" };

async function ownValkey() {
  const { server, env, close } = await startValkey(programs().valkey);
  onTestFinished(close);
  return { server, url: env.HANDOFF_REDIS_URL };
}

function stuckConsumer(url: string, namespace: string) {
  const child = spawn(process.execPath, ["--import", "tsx", "test/service/queue/stuck-consumer.ts", url, namespace]);
  onTestFinished(() => void child.kill("SIGKILL"));
  return { child, took: once(child.stdout, "data").then(String), exited: once(child, "exit") };
}

const announced = (queue, id) =>
  until(() =>
    queue.announce(wakeup(id)).then(
      () => true,
      () => false,
    ),
  );

describe.runIf(hasServers())("the BullMQ queue", () => {
  test("a job whose worker is killed twice is still delivered, with no new announcement", async () => {
    const [{ url }, namespace, gate] = [await ownValkey(), randomUUID(), gatedHandler()];
    const queue = new BullQueue(url, namespace, silentLog, 500);
    onTestFinished(() => queue.close());
    await queue.announce(wakeup("a"));
    for (let kill = 0; kill < 2; kill++) {
      const { child, took, exited } = stuckConsumer(url, namespace);
      expect(await took).toBe("a");
      child.kill("SIGKILL");
      await exited;
    }
    gate.open();
    await queue.consume(gate.handler, 1);
    await until(() => gate.finished.includes("a"));
  });

  test("opens while Redis is down, and works after it starts, restarts and is flushed", async () => {
    const [{ server, url }, gate] = [await ownValkey(), gatedHandler()];
    await server.stop();
    const queue = await queueAt(url);
    gate.open();
    await queue.consume(gate.handler, 1);
    const error = await queue.announce(wakeup("lost")).catch((thrown) => thrown);
    expect(error).toMatchObject(unavailable);
    expect(error.message).not.toContain(new URL(url).password);
    await expect(queue.depth()).rejects.toMatchObject(unavailable);

    const faults = [() => server.start(), () => server.restart(), () => redisCommand(url, "flushall")];
    for (const [index, fault] of faults.entries()) {
      await fault();
      await announced(queue, `${index}`);
      await until(() => gate.finished.includes(`${index}`));
    }
    expect(gate.finished).toEqual(["0", "1", "2"]);
  });

  test("a flush under a running handler does not cost its slot", async () => {
    const [{ url }, gate] = [await ownValkey(), gatedHandler()];
    const queue = await queueAt(url);
    await queue.consume(gate.handler, 1);
    await queue.announce(wakeup("a"));
    await until(() => gate.started.length === 1);
    await redisCommand(url, "flushall");
    await queue.announce(wakeup("a"));
    gate.open();
    await until(() => gate.finished.length === 2);
  });

  test.each(["up", "down since it took a job", "never up"])(
    "a process ends once closed, with Redis %s",
    async (how) => {
      const [{ server, url }, namespace] = [await ownValkey(), randomUUID()];
      if (how === "never up") await server.stop();
      else await (await queueAt(url, namespace)).announce(wakeup("a"));
      const { child, took, exited } = stuckConsumer(url, namespace);
      if (how !== "never up") await took;
      if (how !== "up") await server.stop();
      child.stdin.end();
      expect(await exited).toEqual([0, null]);
    },
  );

  test("a server that accepts and says nothing does not hang an announcement", async () => {
    const silent = createServer((socket) => socket.on("error", () => {}).resume());
    await once(silent.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void silent.close());
    const queue = await queueAt(`redis://127.0.0.1:${silent.address().port}`);
    await expect(queue.announce(wakeup("a"))).rejects.toMatchObject(unavailable);
  });

  test("a wrong password is named as the cause", async () => {
    const url = Object.assign(new URL((await ownValkey()).url), { password: "wrong" });
    await expect((await queueAt(url.href)).depth()).rejects.toMatchObject({
      ...unavailable,
      message: expect.stringContaining("WRONGPASS"),
    });
  });

  test("a URL of another kind is refused", async () => {
    await expect(queueAt("127.0.0.1:1")).rejects.toMatchObject({ code: "invalid_config" });
  });
});
