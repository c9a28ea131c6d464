import { inGroups } from "../../../common/concurrency.js";
import { type Failure, HandoffError, hasCode } from "../../../common/errors.js";
import { type Digest, unlabelled } from "../../../exporters/format/digest.js";
import { readFrames } from "../../../exporters/format/frame.js";
import { fetchObjects, type ObjectSource, parsePack } from "../../../exporters/format/pack.js";
import { chunksOf, type FileEntry, type TreeRef } from "../../../exporters/format/tree.js";
import { TreeReader } from "../../../exporters/format/tree-reader.js";
import type { MissingObjects } from "../../api/files.js";
import type { ApiConnection } from "../connection.js";
import { ifFound } from "../errors.js";
import type { Operations } from "../operations.js";
import type { Workspaces } from "../resources.js";

/** The parts of a client that push and pull need. */
export interface Peer {
  api: ApiConnection;
  workspaces: Workspaces;
  operations: Operations;
  home: string | undefined;
}

/** A stored tree. A version's digest tells it from the same number in a copy of the service that has diverged. */
export type Base = { version: number; treeDigest: string } | { operation: string };

/** Under the API's limit of 50,000, and a body of about 1 MiB. */
const DIGESTS_PER_REQUEST = 16_000;

/** The tenant's stored objects, through the API. */
export class Remote {
  readonly reader: TreeReader = new TreeReader((nodes) => this.objects(nodes));
  readonly #atHand: ReadonlyMap<Digest, Buffer>[] = [];
  readonly #peer: Peer;
  readonly #signal: AbortSignal | undefined;

  constructor(peer: Peer, signal: AbortSignal | undefined) {
    this.#peer = peer;
    this.#signal = signal;
  }

  /**
   * Objects normally arrive unchecked, since the receiver hashes them anyway. If that fails, `work` is repeated with
   * the service checking too, which makes it try other copies and record the damage.
   */
  async carefully<T>(work: (source: ObjectSource) => Promise<T>): Promise<T> {
    try {
      return await work({ packs: (digests) => this.#packs(digests, false) });
    } catch (error) {
      if (!hasCode(error, "content_corrupt")) throw error;
      return work({ packs: (digests) => this.#packs(digests, true) });
    }
  }

  /** Those that the service lacks or knows to be damaged. */
  async missing(digests: readonly Digest[]): Promise<Set<Digest>> {
    const missing = new Set<Digest>();
    for (const group of inGroups(digests, DIGESTS_PER_REQUEST)) {
      const call = { signal: this.#signal, repeatable: true };
      const answer = await this.#peer.api.post<MissingObjects>("/objects/missing", { digests: group }, call);
      for (const digest of answer.missing) missing.add(digest);
    }
    return missing;
  }

  async upload(pack: Buffer): Promise<void> {
    const headers = { "content-type": "application/octet-stream" };
    await this.#peer.api.json("POST", "/packs", { body: pack, headers, signal: this.#signal, repeatable: true });
  }

  async tree({ treeNode }: { treeNode: string }, reader = this.reader): Promise<TreeRef> {
    return (await reader.node(unlabelled(treeNode))).ref;
  }

  /** These verified objects are not fetched, and need not be stored any more. */
  alsoUse(objects: ReadonlyMap<Digest, Buffer>): void {
    this.#atHand.push(objects);
  }

  /** A few small objects, verified. */
  async objects(digests: readonly Digest[]): Promise<Map<Digest, Buffer>> {
    const found = new Map<Digest, Buffer>();
    for (const digest of digests) {
      const bytes = this.#atHand.find((objects) => objects.has(digest))?.get(digest);
      if (bytes) found.set(digest, bytes);
    }
    const rest = digests.filter((digest) => !found.has(digest));
    for (const [digest, bytes] of await this.carefully((source) => fetchObjects(source, rest)))
      found.set(digest, bytes);
    return found;
  }

  /** Each chunk is verified before it is yielded. */
  async *read(file: FileEntry): AsyncGenerator<Buffer> {
    for (const { digest } of chunksOf(file)) {
      yield (await this.objects([digest])).get(digest) as Buffer;
    }
  }

  /** Undefined once retention has removed it. */
  async find(workspace: string, base: Base): Promise<{ treeNode: string } | undefined> {
    if ("operation" in base) return (await ifFound(this.#peer.operations.trees(base.operation)))?.result ?? undefined;
    const version = await ifFound(this.#peer.workspaces.version(workspace, base.version));
    return version?.treeDigest === base.treeDigest ? version : undefined;
  }

  async *#packs(digests: readonly Digest[], verify: boolean): AsyncGenerator<Buffer> {
    for (const group of inGroups([...new Set(digests)], DIGESTS_PER_REQUEST)) {
      for (const wanted = new Set(group); wanted.size > 0; ) {
        const asked = wanted.size;
        try {
          for await (const pack of this.#fetch([...wanted], verify)) {
            for (const { objects } of parsePack(pack)) for (const [digest] of objects) wanted.delete(digest);
            yield pack;
          }
          break;
        } catch (error) {
          // A broken download is taken up where it broke, for as long as each attempt gets somewhere.
          if (wanted.size === asked || !hasCode(error, "service_unreachable", "invalid_frame")) throw error;
        }
      }
    }
  }

  async *#fetch(digests: Digest[], verify: boolean): AsyncGenerator<Buffer> {
    const call = {
      json: { digests, verify, compress: !this.#peer.api.isLocal },
      signal: this.#signal,
      repeatable: true,
    };
    const stream = await this.#peer.api.send("POST", "/objects/fetch", call, async ({ body }) => body);
    let whole = false;
    for await (const { header, body } of readFrames(stream)) {
      const { end, error } = (header ?? {}) as { end?: boolean; error?: Failure };
      if (error) throw new HandoffError(error.code, error.message);
      if (body.length > 0) yield body;
      whole = end === true;
    }
    if (!whole) throw new HandoffError("service_unreachable", "a download ended early; run the command again");
  }
}
