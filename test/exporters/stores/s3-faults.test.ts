import { randomBytes } from "node:crypto";
import { ListMultipartUploadsCommand } from "@aws-sdk/client-s3";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { MIB } from "../../../exporters/format/limits.js";
import { probeStore } from "../../../exporters/stores/probe.js";
import { type S3Limits, S3Store } from "../../../exporters/stores/s3.js";
import { createS3Client } from "../../../exporters/stores/s3-client.js";
import { faultProxy, loseReply, passOn, refuse, sendPart } from "../../support/fault-proxy.js";
import { hasServers, sharedEnv } from "../../support/servers.js";
import { keysOf } from "./keys-of.js";
import { ignoreCreateOnly } from "./sign.js";

const COMPLETION = /^POST .*uploadId=/;
const unavailable = { code: "store_unavailable" };
const bytes = randomBytes(20_000);

/** `store` goes through the proxy; `direct` shows what MinIO really holds. */
async function setUp(limits: Partial<S3Limits> = {}) {
  const env = await sharedEnv();
  const proxy = await faultProxy(env.AWS_ENDPOINT_URL);
  const open = (changes, storeLimits = {}) => {
    const settings = { ...env, ...changes };
    // Requests are counted here, so a slow machine must not add any.
    const store = new S3Store(settings.HANDOFF_STORE_URL, settings, { hedgeMs: 600_000, ...storeLimits });
    onTestFinished(() => store.close());
    return store;
  };
  const store = open({ AWS_ENDPOINT_URL: proxy.url }, { attempts: 3, firstBackoffMs: 1, ...limits });
  return { env, proxy, open, store, direct: open({}) };
}

describe.runIf(hasServers())("the S3 store, with faults on the wire", () => {
  test("a write lands and its reply is lost: the retry gets 412, and equal bytes are success", async () => {
    const { proxy, store, direct } = await setUp();
    proxy.inject(/^PUT/, loseReply, 1);
    await store.create("k", bytes);
    expect(proxy.forwarded).toEqual(["PUT 200", "PUT 412", "GET 200"]);
    expect(await direct.read("k")).toEqual(bytes);
  });

  test("a write is lost and a rival's lands: the retry gets 412, and other bytes are a conflict", async () => {
    const { proxy, store, direct } = await setUp();
    proxy.inject(/^PUT/, ({ response }) => direct.create("k", Buffer.from("rival")).then(() => response.destroy()), 1);
    await expect(store.create("k", bytes)).rejects.toMatchObject({ code: "store_conflict" });
    expect(proxy.forwarded).toEqual(["PUT 412", "GET 200"]);
    expect(`${await direct.read("k")}`).toBe("rival");
  });

  test("a pack whose reply is lost is not sent again", async () => {
    const { proxy, store } = await setUp();
    proxy.inject(/^PUT/, loseReply, 1);
    await store.create("k", randomBytes(MIB));
    expect(proxy.forwarded).toEqual(["PUT 200", "GET 200"]);
  });

  test("a multipart completion lands and its reply is lost", async () => {
    const { proxy, store, direct } = await setUp();
    proxy.inject(COMPLETION, loseReply, 1);
    await store.createInParts("k", bytes);
    expect(await direct.read("k")).toEqual(bytes);
  });

  test.each([
    ["create", /^PUT/],
    ["createInParts", COMPLETION],
  ])("%s gets 409: it is tried again, and existence is not assumed", async (create, route) => {
    const { env, proxy, store, direct } = await setUp();
    proxy.inject(route, refuse(409, "ConditionalRequestConflict"), 5);
    await expect(store[create]("k", bytes)).rejects.toMatchObject(unavailable);
    expect(await direct.read("k")).toBeUndefined();
    const [Bucket, prefix] = env.HANDOFF_STORE_URL.slice("s3://".length).split("/");
    const open = await createS3Client(env, 5000).send(
      new ListMultipartUploadsCommand({ Bucket, Prefix: `${prefix}/k` }),
    );
    expect(open.Uploads ?? []).toEqual([]);

    await store[create]("k", bytes);
    expect(await direct.read("k")).toEqual(bytes);
  });

  test("a 412 for a key that is not there is no success", async () => {
    const { proxy, store, direct } = await setUp();
    proxy.inject(/^PUT/, refuse(412, "PreconditionFailed"), 1);
    await store.create("k", bytes);
    expect(await direct.read("k")).toEqual(bytes);
  });

  test.each(["create", "createInParts"])("a bit that flips during %s is refused by its checksum", async (create) => {
    const { proxy, store, direct } = await setUp();
    const flip = (exchange) => {
      exchange.body[7] ^= 1;
      return passOn(exchange);
    };
    proxy.inject(/^PUT/, flip, 1);
    await store[create]("k", bytes);
    expect(proxy.forwarded.filter((line) => line.startsWith("PUT"))).toEqual(["PUT 400", "PUT 200"]);
    expect(await direct.read("k")).toEqual(bytes);
  });

  test.each([
    ["put", /^PUT [^?]*\?x-id=PutObject/],
    ["multipart completion", COMPLETION],
  ])("the probe refuses a store that ignores If-None-Match on %s", async (route, pattern) => {
    const { env, proxy, store, direct } = await setUp();
    proxy.inject(pattern, ignoreCreateOnly(env));
    const error = await probeStore(store).catch((thrown) => thrown);
    expect(error.code).toBe("store_unsafe");
    expect(error.message).toContain(`${env.HANDOFF_STORE_URL} ignores If-None-Match on ${route}`);
    proxy.heal();
    await probeStore(store);
    expect(await keysOf(direct)).toEqual([]);
  });

  describe.each([
    ["ends halfway", sendPart(0.5, "close")],
    ["stalls halfway", sendPart(0.5, "stall")],
    ["stalls after the headers", sendPart(0, "stall")],
    ["never starts", () => {}],
  ])("an answer that %s", (_, fault) => {
    test.each([
      ["a read", (store) => store.read("k"), bytes],
      ["a ranged read", (store) => store.read("k", { offset: 5, length: 9000 }), bytes.subarray(5, 9005)],
      ["a listing", (store) => keysOf(store), ["k"]],
    ])("fails %s, unless another attempt succeeds", async (_, call, expected) => {
      const { proxy, open, store, direct } = await setUp({ idleMs: 50, attempts: 2 });
      await direct.create("k", bytes);
      proxy.inject(/^GET/, fault);
      await expect(call(store)).rejects.toMatchObject(unavailable);
      proxy.heal();
      proxy.inject(/^GET/, fault, 1);
      expect(await call(open({ AWS_ENDPOINT_URL: proxy.url }, { idleMs: 200, firstBackoffMs: 20 }))).toEqual(expected);
    });
  });

  test("a request that meets silence is sent again long before its deadline, and a slow answer still counts", async () => {
    const { proxy, store, direct } = await setUp({ hedgeMs: 50, idleMs: 600_000, attempts: 1 });
    for (const method of [/^PUT/, /^GET/]) proxy.inject(method, () => {}, 1);
    await store.create("k", bytes);
    expect(await store.read("k")).toEqual(bytes);

    proxy.heal();
    // Another key, because a spare copy of the read above may still be on its way.
    await direct.create("slow", bytes);
    const repeated = new Promise((resolve) => {
      proxy.inject(/^GET .*\/slow/, (first) => repeated.then(() => passOn(first)), 1);
      proxy.inject(/^GET .*\/slow/, resolve);
    });
    expect(await store.read("slow")).toEqual(bytes);
  });

  test("a write that gets no answer ends at the idle deadline", async () => {
    const { proxy, store } = await setUp({ idleMs: 50 });
    proxy.inject(/^PUT/, () => {});
    await expect(store.create("k", bytes)).rejects.toMatchObject(unavailable);
  });

  test("throttling is waited out, and a full store is named", async () => {
    const { proxy, store } = await setUp();
    proxy.inject(/^PUT/, refuse(503, "SlowDown"), 2);
    await store.create("k", bytes);
    proxy.inject(/^PUT/, refuse(507, "XMinioStorageFull"));
    await expect(store.create("other", bytes)).rejects.toMatchObject({ code: "disk_full" });
  });

  test("a missing bucket is an error, and never a missing key", async () => {
    const store = (await setUp()).open({ HANDOFF_STORE_URL: "s3://no-such-bucket/p" });
    const calls = [store.read("k"), store.size("k"), store.delete("k"), store.create("k", bytes), keysOf(store)];
    for (const { reason } of await Promise.allSettled(calls)) {
      expect(reason).toMatchObject({ ...unavailable, message: expect.stringContaining("Create the bucket") });
    }
  });

  test("a gateway's bare 404 is no missing key, and its empty 200 is no empty listing", async () => {
    const { proxy, store } = await setUp();
    proxy.inject(/list-type/, ({ response }) => response.end());
    proxy.inject(/^GET/, ({ response }) => response.writeHead(404).end());
    await expect(store.read("k")).rejects.toMatchObject(unavailable);
    await expect(keysOf(store)).rejects.toMatchObject(unavailable);
  });

  test("a wrong secret is named as the cause, and not shown", async () => {
    const store = (await setUp()).open({ AWS_SECRET_ACCESS_KEY: "not-the-secret" });
    const { message } = await store.read("k").catch((error) => error);
    expect(message).toContain("AWS_SECRET_ACCESS_KEY");
    expect(message).not.toContain("not-the-secret");
  });

  test("no more calls are in flight than the limit", async () => {
    const { proxy, store } = await setUp({ callsInFlight: 4 });
    let [inFlight, most, release] = [0, 0, () => {}];
    const released = new Promise<void>((resolve) => {
      release = resolve;
    });
    proxy.inject(/^PUT/, async (exchange) => {
      most = Math.max(most, ++inFlight);
      const [answer] = await Promise.all([exchange.forward(), released]);
      inFlight--;
      exchange.answer(answer);
    });
    const writes = Promise.all(Array.from({ length: 20 }, (_, index) => store.create(`k${index}`, bytes)));
    await vi.waitUntil(() => proxy.forwarded.length >= 4, 30_000);
    release();
    await writes;
    expect(most).toBe(4);
  });
});

test.each(["bucket", "https://bucket/p", "s3://", "s3://key:hunter2@bucket", "s3://bucket/a b", "s3://bucket/../p"])(
  "the store URL %s is refused without being repeated",
  (url) => {
    expect(() => new S3Store(url, {})).toThrow(
      expect.objectContaining({ code: "invalid_config", message: expect.not.stringContaining("hunter2") }),
    );
  },
);
