import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { isIP } from "node:net";
import { type Job, Queue as JobQueue, WaitingError, Worker } from "bullmq";
import { Redis, type RedisOptions } from "ioredis";
import { HandoffError } from "../../common/errors.js";
import { within } from "../../common/time.js";
import type { Logger } from "../app/log.js";
import { type Handler, Handlers, nameOf } from "./handlers.js";
import type { Consumer, Queue, Wakeup } from "./queue.js";
import { NO_CLUSTER, queueUnavailable } from "./redis-errors.js";

/** Requests wait on an announcement, and a lost one only delays work until the ledger repeats it. */
const ANSWER_MS = 2000;
/** A connection that owes an answer for this long was cut without being closed. It has to outlast the idle poll. */
const SILENT_MS = 4000;
const RECONNECT_MAX_MS = 1000;
/** How soon a dead worker's job is delivered again. Too short costs only a repeated wake-up. */
const LOCK_MS = 10_000;
/** A frozen worker can swallow the signal that a job is waiting. The others look for themselves this often. */
const IDLE_POLL_SECONDS = 1;
const EVENTS_KEPT = 100;

/**
 * Wake-ups as BullMQ jobs. Job ids are random, because an id swallows new jobs for as long as its own is retained,
 * and BullMQ's counter can be lost. Waiting duplicates are merged by a deduplication key, which is dropped before
 * the handler starts. Any key may vanish, so no key is trusted to mean that another still exists.
 */
export class BullQueue implements Queue {
  readonly #url: string;
  readonly #name: string;
  readonly #log: Logger;
  readonly #lockMs: number;
  readonly #redis: Redis;
  readonly #jobs: JobQueue<Wakeup>;
  readonly #consumers = new Set<Consumer>();
  /** Settles when the first attempt to connect has, either way. */
  readonly #firstAttempt: Promise<unknown>;
  /** Why Redis cannot be reached, while it cannot. */
  #outage: Error | undefined;
  /** The refusal that we are reconnecting for, while we are. */
  #refusal: Error | undefined;

  constructor(url: string, namespace: string, log: Logger, lockMs = LOCK_MS) {
    if (!/^rediss?:\/\//.test(url) || !URL.canParse(url)) {
      throw new HandoffError(
        "invalid_config",
        "HANDOFF_REDIS_URL must be a URL that starts with redis:// or rediss://",
      );
    }
    this.#url = url;
    // The braces keep all of a queue's keys in one slot, for proxies in front of a cluster.
    this.#name = `{${encodeURIComponent(namespace)}}`;
    this.#log = log;
    this.#lockMs = lockMs;
    this.#redis = this.#connect({
      enableOfflineQueue: false,
      maxRetriesPerRequest: 0,
      commandTimeout: ANSWER_MS,
      reconnectOnError: (error) => {
        if (isReadOnly(error)) this.#refusal = error;
        return isReadOnly(error);
      },
    });
    this.#redis.on("error", (error) => {
      if (!this.#outage) log.warn({ error }, "the queue is unreachable; no work is lost");
      this.#outage = error;
    });
    this.#redis.on("ready", () => {
      if (this.#outage) log.info({}, "the queue is reachable again");
      this.#outage = undefined;
      this.#refusal = undefined;
    });
    this.#firstAttempt = once(this.#redis, "ready", { signal: AbortSignal.timeout(ANSWER_MS) }).catch(() => {});
    this.#jobs = new JobQueue(this.#name, {
      connection: this.#redis,
      prefix: "handoff",
      // BullMQ checks once, and a check cut short by an outage would fail every later call.
      skipVersionCheck: true,
      streams: { events: { maxLen: EVENTS_KEPT } },
      defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
    });
    this.#jobs.on("error", (error) => log.debug({ error }, "queue error"));
  }

  async announce(wakeup: Wakeup): Promise<void> {
    const deduplication = { id: nameOf(wakeup) };
    const jobId = randomUUID();
    const add = () => this.#jobs.add(wakeup.kind, wakeup, { jobId, deduplication });
    await this.#promptly(async () => {
      const job = await add();
      if (job.id === jobId || (await job.isWaiting())) return;
      // It was merged with a job that no worker will take, or that one has just taken.
      await this.#jobs.removeDeduplicationKey(deduplication.id);
      await this.#jobs.remove(job.id as string);
      await add();
    });
  }

  async check(): Promise<string[]> {
    // A replica and a full server still answer reads.
    await this.#promptly(() => this.#redis.set(`handoff:${this.#name}:check`, "", "PX", ANSWER_MS));
    // Hosted servers often forbid CONFIG, and seldom INFO.
    const info = await this.#redis.info().catch(() => "");
    const policy = /^maxmemory_policy:(\S+)/m.exec(info)?.[1];
    const eviction =
      `${policy ? `The server's maxmemory-policy is ${policy}` : "The server does not tell its maxmemory-policy"}. ` +
      "An evicted wake-up loses no work, but delays it by seconds. Set the policy to noeviction.";
    return [
      ...(policy === "noeviction" ? [] : [eviction]),
      ...(/^cluster_enabled:1/m.test(info)
        ? [`It works only while this node has the queue's slot. ${NO_CLUSTER}.`]
        : []),
    ];
  }

  depth(): Promise<number> {
    return this.#promptly(() => this.#jobs.getWaitingCount());
  }

  async consume(handler: Handler, concurrency: number): Promise<Consumer> {
    const handlers = new Handlers(handler, this.#log);
    let stopping: Promise<void> | undefined;
    // BullMQ copies these options for a connection of its own, which would otherwise outlive a stop in an outage.
    const retryStrategy = (attempt: number) => (stopping ? null : reconnectDelayMs(attempt));
    const connection = this.#connect({ maxRetriesPerRequest: null, retryStrategy });
    connection.on("error", (error) => this.#log.debug({ error }, "queue error"));

    const take = async (job: Job<Wakeup>, token?: string): Promise<void> => {
      // The job's own key was lost. The ledger announces its work again.
      if (!job.data?.id) return;
      await job.removeDeduplicationKey();
      if (!stopping) return handlers.run(job.data);
      // Fetched as this consumer stopped, so it belongs to another.
      await job.moveToWait(token);
      throw new WaitingError();
    };
    const worker = new Worker(this.#name, take, {
      connection,
      prefix: "handoff",
      concurrency,
      skipVersionCheck: true,
      lockDuration: this.#lockMs,
      stalledInterval: this.#lockMs / 2,
      // By default the second death of a worker fails its job for good.
      maxStalledCount: Number.MAX_SAFE_INTEGER,
      drainDelay: IDLE_POLL_SECONDS,
      runRetryDelay: RECONNECT_MAX_MS,
    });
    worker.on("error", (error) => this.#log.debug({ error }, "queue error"));

    const stop = async (): Promise<void> => {
      const closed = worker.close(connection.status !== "ready").catch(() => {});
      await handlers.idle();
      // Telling Redis that the last jobs are done only spares a repeated wake-up, so it is not waited for long.
      await within(ANSWER_MS, closed);
      connection.disconnect();
      this.#consumers.delete(consumer);
    };
    const consumer: Consumer = { stop: () => (stopping ??= stop()) };
    this.#consumers.add(consumer);
    return consumer;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#consumers].map((consumer) => consumer.stop()));
    const closed = this.#jobs.close();
    this.#redis.disconnect();
    await within(ANSWER_MS, closed);
  }

  #connect(options: RedisOptions): Redis {
    const { protocol, hostname } = new URL(this.#url);
    const isAddress = hostname.startsWith("[") || isIP(hostname) !== 0;
    return new Redis(this.#url, {
      // Node sends no server name unless asked, and hosted servers route by it. An address is not allowed as one.
      ...(protocol === "rediss:" && !isAddress && { tls: { servername: hostname } }),
      connectTimeout: ANSWER_MS,
      socketTimeout: SILENT_MS,
      disconnectTimeout: 0,
      retryStrategy: reconnectDelayMs,
      reconnectOnError: isReadOnly,
      ...options,
    });
  }

  async #promptly<T>(call: () => Promise<T>): Promise<T> {
    await this.#firstAttempt;
    try {
      if (this.#redis.status !== "ready") throw new Error("not connected");
      return await call();
    } catch (cause) {
      throw queueUnavailable(new URL(this.#url).host, this.#outage ?? this.#refusal ?? cause);
    }
  }
}

/** After a failover the old primary keeps our connection and refuses writes. */
function isReadOnly(error: Error): boolean {
  return error.message.startsWith("READONLY");
}

function reconnectDelayMs(attempt: number): number {
  return Math.min(attempt * 100, RECONNECT_MAX_MS);
}
