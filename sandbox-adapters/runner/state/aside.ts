import { appendFileSync, closeSync, openSync, rmSync } from "node:fs";
import { join } from "node:path";
import { HandoffError } from "../../../common/errors.js";
import { readInto } from "../../../exporters/directory/disk.js";
import { packObjects } from "../../../exporters/directory/pack-objects.js";
import type { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import { type Digest, sha256 } from "../../../exporters/format/digest.js";
import { NO_BODY } from "../../../exporters/format/frame.js";
import type { PackBuilder } from "../../../exporters/format/pack.js";
import { inPacks, type Want } from "../../../exporters/format/wants.js";
import type { RunnerConfig } from "../config.js";
import type { Records } from "./records.js";

/** A seal's copy must outlast any scan that is made while it is exported. */
const ROLES = ["seal", "scan"] as const;
export type Role = (typeof ROLES)[number];

/** Copies of scanned bytes that processes may overwrite before the service has fetched them. */
export class Aside {
  readonly #config: RunnerConfig;
  readonly #records: Records;

  constructor(config: RunnerConfig, records: Records) {
    this.#config = config;
    this.#records = records;
  }

  /** Replaces the role's copy, or throws and leaves none. Needs the lock. */
  async copy(role: Role, wants: Want[], cache: StatCache): Promise<void> {
    this.remove(role);
    if (wants.length === 0) return;
    const offsets: Record<Digest, number> = {};
    let length = 0;
    const descriptor = openSync(this.#fileOf(role), "w", 0o600);
    const builder = {
      add(digest: Digest, bytes: Buffer): void {
        appendFileSync(descriptor, bytes);
        offsets[digest] = length;
        length += bytes.length;
      },
      finish: async (): Promise<Buffer> => NO_BODY,
    };
    try {
      for (const some of inPacks(wants)) {
        const { missing } = await packObjects(this.#config.workspace, some, { builder, cache });
        if (missing.length > 0)
          throw new HandoffError("tree_changing", "a file changed although the processes were paused");
      }
      this.#records.write(`${role}.aside`, offsets);
    } catch (error) {
      rmSync(this.#fileOf(role), { force: true });
      throw error;
    } finally {
      closeSync(descriptor);
    }
  }

  remove(only?: Role): void {
    for (const role of only ? [only] : ROLES) {
      if (!this.#records.has(`${role}.aside`)) continue;
      this.#records.remove(`${role}.aside`);
      rmSync(this.#fileOf(role), { force: true });
    }
  }

  /** Adds what it has of `wants` to a pack, and returns the others. */
  addTo(builder: PackBuilder, wants: Want[]): Want[] {
    const added = new Set<Digest>();
    for (const role of ROLES) {
      const offsets = this.#records.read(`${role}.aside`) ?? {};
      for (const { digest, size } of wants) {
        const bytes = !added.has(digest) && this.#read(role, offsets[digest], size);
        // Another scan may be replacing the copy just now.
        if (!bytes || sha256(bytes) !== digest) continue;
        builder.add(digest, bytes);
        added.add(digest);
      }
    }
    return wants.filter(({ digest }) => !added.has(digest));
  }

  #read(role: Role, offset: number | undefined, size: number): Buffer | undefined {
    if (offset === undefined) return undefined;
    let descriptor: number;
    try {
      descriptor = openSync(this.#fileOf(role), "r");
    } catch {
      return undefined;
    }
    try {
      return readInto(Buffer.allocUnsafe(size), descriptor, offset);
    } finally {
      closeSync(descriptor);
    }
  }

  #fileOf(role: Role): string {
    return join(this.#config.state, `aside-${role}`);
  }
}
