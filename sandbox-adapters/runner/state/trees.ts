import { join } from "node:path";
import { ParsedIndexes } from "../../../exporters/directory/ignore/parsed-indexes.js";
import { isOverLimit } from "../../../exporters/directory/scan/over-limit.js";
import { type Scan, type ScanOptions, scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { ScanIndex } from "../../../exporters/directory/scan/scan-index.js";
import { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import { isWorthSharing, type SweepThread } from "../../../exporters/directory/scan/sweep-thread.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { NO_BODY } from "../../../exporters/format/frame.js";
import { PackBuilder } from "../../../exporters/format/pack.js";
import { EMPTY_TREE, encodeNode, type TreeRef } from "../../../exporters/format/tree.js";
import type { RunnerConfig } from "../config.js";
import { MAX_LISTED, type Scope, type Skipped } from "../protocol.js";
import type { Records } from "./records.js";

export type Nodes = ReadonlyMap<Digest, Buffer>;

const DIGEST_BYTES = 32;
const HEAD_BYTES = DIGEST_BYTES + 4;
/** Two, so that a scan for drift does not take the nodes from under another caller. */
const KEPT_SCANS = 2;
/** A file of nodes is written afresh once it would be this many times the size of its tree's. */
const MOST_GROWTH = 2;

/** Each node is its digest, its length (u32, big-endian), then its bytes. */
export function encodeNodes(nodes: Nodes): Buffer {
  const parts: Buffer[] = [];
  for (const [digest, bytes] of nodes) {
    const head = Buffer.allocUnsafe(HEAD_BYTES);
    head.write(digest, "hex");
    head.writeUInt32BE(bytes.length, DIGEST_BYTES);
    parts.push(head, bytes);
  }
  return Buffer.concat(parts);
}

export function decodeNodes(bytes: Buffer): Map<Digest, Buffer> {
  const nodes = new Map<Digest, Buffer>();
  for (let at = 0; at + HEAD_BYTES <= bytes.length; ) {
    const end = at + HEAD_BYTES + bytes.readUInt32BE(at + DIGEST_BYTES);
    if (end <= bytes.length)
      nodes.set(bytes.toString("hex", at, at + DIGEST_BYTES), bytes.subarray(at + HEAD_BYTES, end));
    at = end;
  }
  return nodes;
}

/** What a reply lists. No number of sockets may hide that work was left out. */
export function listSkipped({ skipped }: Scan): Skipped[] {
  return [...skipped.filter(isOverLimit), ...skipped.filter((entry) => !isOverLimit(entry))].slice(0, MAX_LISTED);
}

/** Scans the workspace, and keeps the nodes of the latest scans and seal for any process that is asked for them. */
export class Trees {
  readonly #config: RunnerConfig;
  readonly #records: Records;
  readonly #cacheFile: string;
  /** By root node: those that this process has scanned or read, while they are kept. */
  readonly #held = new Map<Digest, Nodes>();
  readonly #index: ScanIndex;
  readonly #gitIndexes = new ParsedIndexes();
  /** The tree that this process last kept, and the size of its file then. */
  #latest?: { name: string; nodes: Nodes; size: number };
  #cache?: Promise<StatCache>;
  #cacheUsed = false;

  constructor(config: RunnerConfig, records: Records, thread?: SweepThread) {
    this.#config = config;
    this.#records = records;
    this.#cacheFile = join(config.state, "stat-cache");
    this.#index = new ScanIndex((sweep) => isWorthSharing(sweep) && thread?.share(sweep));
  }

  cache(): Promise<StatCache> {
    this.#cache ??= StatCache.load(this.#cacheFile);
    this.#cacheUsed = true;
    return this.#cache;
  }

  /** The cache only saves time, so failing to save it is no error, and it never takes the last of the disk. */
  async saveCache(): Promise<void> {
    if (!this.#cacheUsed || !this.#records.exists || this.#records.ballast.diskIsLow) return;
    this.#cacheUsed = false;
    await (await this.#cache)?.save(this.#cacheFile).catch(() => {});
  }

  /** Needs the lock, as a scan may open up an unreadable folder for a moment. */
  async scan({ exclude, omit, include, partial, mapped }: Scope & Pick<ScanOptions, "omit" | "mapped">): Promise<Scan> {
    return scanDirectory(this.#config.workspace, {
      cache: await this.cache(),
      // A scan of the outputs alone would push the rest of the tree out of the index.
      index: omit ? undefined : this.#index,
      gitIndexes: this.#gitIndexes,
      exclude,
      omit,
      include,
      partial,
      mapped,
      untouched: this.#config.attached,
    });
  }

  /** Needs the lock. */
  keep(role: "scan" | "seal", { tree, nodes }: Scan): void {
    const records = this.#records;
    const before = records.read("trees") ?? { scans: [] };
    const scans = [...before.scans.filter((root) => root !== tree.node), tree.node].slice(-KEPT_SCANS);
    const kept = role === "scan" ? { ...before, scans } : { ...before, seal: tree.node };
    const roots = [...kept.scans, kept.seal];
    this.#write(`${tree.node}.nodes`, nodes);
    this.#held.set(tree.node, nodes);
    if (JSON.stringify(kept) === JSON.stringify(before)) return;
    records.write("trees", kept);
    for (const root of [...before.scans, before.seal]) {
      if (root && !roots.includes(root)) records.remove(`${root}.nodes`);
    }
    for (const root of this.#held.keys()) if (!roots.includes(root)) this.#held.delete(root);
  }

  /** A tree's file may hold other nodes too, so that a turn need only add what it changed to the file of the last. */
  #write(name: string, nodes: Nodes): void {
    const records = this.#records;
    // By size, because a power cut can leave a file short, and another process may have replaced it.
    const latest = this.#latest && records.sizeOf(this.#latest.name) === this.#latest.size ? this.#latest : undefined;
    if (latest?.name === name) return;
    let size = 0;
    for (const bytes of nodes.values()) size += HEAD_BYTES + bytes.length;
    if (latest) {
      const added = encodeNodes(new Map([...nodes].filter(([digest]) => !latest.nodes.has(digest))));
      const grown = latest.size + added.length;
      if (grown <= MOST_GROWTH * size && records.extend(latest.name, added, name)) {
        this.#latest = { name, nodes, size: grown };
        return;
      }
    }
    // A power cut can take back what was added, and leave another tree's nodes of the same size under this name.
    const stored = records.sizeOf(name) === size ? decodeNodes(records.readBytes(name) ?? NO_BODY) : undefined;
    const isWhole = stored && [...nodes.keys()].every((digest) => stored.has(digest));
    if (!isWhole) records.writeBytes(name, encodeNodes(nodes));
    this.#latest = { name, nodes, size };
  }

  /** The kept tree that has this content, whatever its files' times. */
  keptAs(digest: Digest): TreeRef | undefined {
    const { scans = [], seal } = this.#records.read("trees") ?? {};
    for (const root of seal ? [seal, ...scans] : scans) {
      const bytes = this.nodesOf(root).get(root);
      const ref = bytes ? encodeNode(JSON.parse(bytes.toString()).entries).ref : EMPTY_TREE;
      if (ref.digest === digest) return ref;
    }
    return undefined;
  }

  /** Empty if that tree is no longer kept. */
  nodesOf(root: Digest): Nodes {
    const held = this.#held.get(root);
    if (held) return held;
    const bytes = this.#records.readBytes(`${root}.nodes`);
    if (!bytes) return new Map();
    const nodes = decodeNodes(bytes);
    this.#held.set(root, nodes);
    return nodes;
  }

  pack(digests: Digest[]): Promise<Buffer> {
    const { scans, seal } = this.#records.read("trees") ?? { scans: [] };
    const roots = [...(seal ? [seal] : []), ...scans.reverse()];
    const builder = new PackBuilder();
    let wanted = digests;
    for (const root of roots) {
      if (wanted.length === 0) break;
      const nodes = this.nodesOf(root);
      for (const digest of wanted) {
        const bytes = nodes.get(digest);
        if (bytes && !builder.full) builder.add(digest, bytes);
      }
      wanted = builder.full ? [] : wanted.filter((digest) => !nodes.has(digest));
    }
    return builder.finish();
  }
}
