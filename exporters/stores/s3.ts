import type { IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { crc32 } from "node:zlib";
import {
  AbortMultipartUploadCommand,
  type CompletedPart,
  CompleteMultipartUploadCommand,
  CreateMultipartUploadCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  PutObjectCommand,
  type S3Client,
  UploadPartCommand,
} from "@aws-sdk/client-s3";
import pLimit, { type LimitFunction } from "p-limit";
import { mapAhead } from "../../common/concurrency.js";
import { HandoffError } from "../../common/errors.js";
import { scratch } from "../../common/scratch.js";
import { MIB } from "../format/limits.js";
import { assertKey, assertPrefix, conflictAt } from "./keys.js";
import { createS3Client, parseS3Url, type S3Address } from "./s3-client.js";
import { isTransient, nameOf, s3Failure, statusOf } from "./s3-errors.js";
import type { ByteRange, Store, StoredKey } from "./store.js";

export interface S3Limits {
  /** Silence that ends a request. Too short gives up on a busy server; too long ties a worker to a dead one. */
  idleMs: number;
  /** Silence after which a small request is sent again beside the first. */
  hedgeMs: number;
  attempts: number;
  /** Doubles after each attempt. */
  firstBackoffMs: number;
  /** Calls beyond this many wait their turn. */
  callsInFlight: number;
}

const LIMITS: S3Limits = { idleMs: 15_000, hedgeMs: 3000, attempts: 7, firstBackoffMs: 100, callsInFlight: 32 };
/** No new attempt starts this long after the first, so that stalls do not add up to minutes. */
const RETRY_WINDOW_MS = 25_000;
/** Packs are far smaller. Above this, sending parts side by side is worth two more requests. */
const MULTIPART_ABOVE_BYTES = 32 * MIB;
const PART_BYTES = 16 * MIB;
const PARTS_IN_FLIGHT = 3;
/** A server may refuse a body this large by closing the connection, which hides its 412. */
const EARLY_CLOSE_BYTES = 64 * 1024;

interface Target {
  Bucket: string;
  Key: string;
}

interface Fetched {
  bytes: Buffer;
  /** Of the whole value. */
  size: number;
}

export class S3Store implements Store {
  readonly location: string;
  readonly #address: S3Address;
  readonly #limits: S3Limits;
  readonly #client: S3Client;
  readonly #inTurn: LimitFunction;
  #closed = false;

  constructor(url: string, env: Record<string, string | undefined>, limits: Partial<S3Limits> = {}) {
    this.#address = parseS3Url(url);
    this.location = url.replace(/\/$/, "");
    this.#limits = { ...LIMITS, ...limits };
    this.#client = createS3Client(env, this.#limits.idleMs, this.#limits.hedgeMs);
    this.#inTurn = pLimit(this.#limits.callsInFlight);
  }

  async create(key: string, bytes: Buffer): Promise<void> {
    if (bytes.length > MULTIPART_ABOVE_BYTES) return this.createInParts(key, bytes);
    const ChecksumCRC32 = checksumOf(bytes);
    await this.#createBy(key, bytes, (target) =>
      this.#client.send(new PutObjectCommand({ ...target, Body: bytes, ChecksumCRC32, IfNoneMatch: "*" })),
    );
  }

  async createInParts(key: string, bytes: Buffer): Promise<void> {
    await this.#createBy(key, bytes, (target) => this.#uploadParts(target, bytes));
  }

  async read(key: string, range?: ByteRange): Promise<Buffer | undefined> {
    // HTTP cannot ask for no bytes.
    if (range?.length === 0) return (await this.size(key)) === undefined ? undefined : Buffer.alloc(0);
    const target = this.#targetOf(key);
    return (await this.#retrying(`read ${key}`, () => this.#fetch(target, range)))?.bytes;
  }

  /** Reads one byte, because the 404 of a HEAD does not say whether it is the key or the bucket that is missing. */
  async size(key: string): Promise<number | undefined> {
    const target = this.#targetOf(key);
    return (await this.#retrying(`read ${key}`, () => this.#fetch(target, { offset: 0, length: 1 })))?.size;
  }

  async *list(prefix: string, after?: string): AsyncGenerator<StoredKey> {
    assertPrefix(prefix);
    // MinIO refuses a starting point outside the prefix.
    const startsWithin = after?.startsWith(prefix) && after !== "";
    if (after !== undefined && !startsWithin && after > prefix) return;
    const { bucket: Bucket, prefix: root } = this.#address;
    const query = { Bucket, Prefix: root + prefix, StartAfter: startsWithin ? root + after : undefined };
    let ContinuationToken: string | undefined;
    do {
      const page = await this.#retrying(`list ${prefix || "keys"}`, async () => {
        const answer = await this.#client.send(new ListObjectsV2Command({ ...query, ContinuationToken }));
        // Any empty 200 parses as a listing of nothing, which would make the store look empty.
        if (answer.IsTruncated === undefined) throw new Error("the answer was not a listing");
        return answer;
      });
      for (const { Key, Size } of page.Contents ?? []) {
        // Consoles make folders as empty keys that end in a slash.
        if (Key && !Key.endsWith("/")) yield { key: Key.slice(root.length), size: Size ?? 0 };
      }
      ContinuationToken = page.NextContinuationToken;
    } while (ContinuationToken);
  }

  async delete(key: string): Promise<void> {
    const target = this.#targetOf(key);
    await this.#retrying(`delete ${key}`, () => this.#client.send(new DeleteObjectCommand(target)).catch(ifAbsent));
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#client.destroy();
  }

  #targetOf(key: string): Target {
    assertKey(key);
    return { Bucket: this.#address.bucket, Key: this.#address.prefix + key };
  }

  /** A 412 may answer our own earlier write, whose reply was lost, so only the stored bytes can say who won. */
  async #createBy(key: string, bytes: Buffer, write: (target: Target) => Promise<unknown>): Promise<void> {
    const target = this.#targetOf(key);
    await this.#retrying(`write ${key}`, async (attempt) => {
      let stored = attempt > 1 && bytes.length > EARLY_CLOSE_BYTES ? await this.#fetch(target) : undefined;
      if (!stored) {
        try {
          await write(target);
          return;
        } catch (error) {
          if (statusOf(error) !== 412) throw error;
        }
        stored = await this.#fetch(target);
      }
      if (!stored) throw new Error("the key was refused as existing, but could not be read");
      if (!stored.bytes.equals(bytes)) throw conflictAt(this.location, key);
    });
  }

  async #uploadParts(target: Target, bytes: Buffer): Promise<void> {
    const begin = new CreateMultipartUploadCommand({ ...target, ChecksumAlgorithm: "CRC32" });
    const upload = { ...target, UploadId: (await this.#client.send(begin)).UploadId };
    const sendPart = async (PartNumber: number): Promise<CompletedPart> => {
      const Body = bytes.subarray((PartNumber - 1) * PART_BYTES, PartNumber * PART_BYTES);
      const part = { PartNumber, ChecksumCRC32: checksumOf(Body) };
      const { ETag } = await this.#client.send(new UploadPartCommand({ ...upload, ...part, Body }));
      return { ...part, ETag };
    };
    try {
      const numbers = Array.from({ length: Math.ceil(bytes.length / PART_BYTES) || 1 }, (_, index) => index + 1);
      const Parts: CompletedPart[] = [];
      for await (const part of mapAhead(numbers, PARTS_IN_FLIGHT, sendPart)) Parts.push(part);
      await this.#client.send(
        new CompleteMultipartUploadCommand({ ...upload, MultipartUpload: { Parts }, IfNoneMatch: "*" }),
      );
    } catch (error) {
      // Parts are billed until they are aborted.
      await this.#client.send(new AbortMultipartUploadCommand(upload)).catch(() => {});
      throw error;
    }
  }

  async #fetch(target: Target, range?: ByteRange): Promise<Fetched | undefined> {
    const Range = range && `bytes=${range.offset}-${range.offset + range.length - 1}`;
    try {
      const { Body, ContentLength, ContentRange } = await this.#client.send(new GetObjectCommand({ ...target, Range }));
      const bytes = await collect(Body as IncomingMessage, ContentLength);
      if (ContentRange) return { bytes, size: Number(ContentRange.split("/")[1]) };
      // A server may answer a range with the whole value.
      return { bytes: range ? bytes.subarray(range.offset, range.offset + range.length) : bytes, size: bytes.length };
    } catch (error) {
      // The range starts at or past the end. `size` asks from 0, so for it the value is empty.
      return statusOf(error) === 416 ? { bytes: Buffer.alloc(0), size: 0 } : ifAbsent(error);
    }
  }

  async #retrying<T>(action: string, work: (attempt: number) => Promise<T>): Promise<T> {
    let startedAt: number | undefined;
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#inTurn(() => {
          if (this.#closed) throw new HandoffError("store_unavailable", `cannot ${action}: the store was closed`);
          startedAt ??= performance.now();
          return work(attempt);
        });
      } catch (error) {
        const isLate = attempt > 1 && performance.now() - (startedAt ?? 0) > RETRY_WINDOW_MS;
        if (!isTransient(error) || isLate || attempt >= this.#limits.attempts) {
          throw s3Failure(action, this.location, error);
        }
      }
      await sleep(this.#limits.firstBackoffMs * 2 ** (attempt - 1) * (0.5 + Math.random() / 2));
    }
  }
}

/** Lets the server refuse a damaged upload. SHA-256 would cost both ends more, and the proof is the read-back anyway. */
function checksumOf(bytes: Buffer): string {
  const checksum = Buffer.alloc(4);
  checksum.writeUInt32BE(crc32(bytes));
  return checksum.toString("base64");
}

/** Only this one answer means absence. Any other 404, such as a missing bucket's, must not read as lost data. */
function ifAbsent(error: unknown): undefined {
  if (nameOf(error) === "NoSuchKey") return undefined;
  throw error;
}

/** Fills one buffer as the bytes arrive, so that a value is never in memory twice. */
async function collect(body: IncomingMessage, length: number | undefined): Promise<Buffer> {
  if (length === undefined) return buffer(body);
  const bytes = scratch(Buffer.allocUnsafe(length));
  let filled = 0;
  body.on("data", (chunk: Buffer) => {
    filled += chunk.copy(bytes, filled);
  });
  await finished(body);
  if (filled !== length) throw new Error(`${filled} of ${length} bytes arrived`);
  return bytes;
}
