import { createHash } from "node:crypto";
import { pipeline } from "node:stream/promises";
import { createInflate } from "node:zlib";
import type { FileEntry } from "../../../../exporters/format/tree.js";
import { contentOf, diffTrees } from "../../../../exporters/format/tree-diff.js";
import { type Files, Unmergeable } from "./files.js";
import { MODES } from "./index-file.js";
import { looseId, parseLoose, short } from "./objects.js";
import { type GitObject, MAX_OBJECT_BYTES, type Pack } from "./packs.js";
import type { Repository } from "./repository.js";

/**
 * The objects that one side gained since the base, checked so that its damage does not spread to the other side. Git
 * checks a pack as it makes or receives one, so only loose objects are read.
 */
export class NewObjects {
  /** What each new commit, tree and tag names. */
  readonly #links = new Map<string, string[]>();
  readonly #complete = new Set<string>();

  private constructor(
    private readonly files: Files,
    private readonly side: Repository,
    private readonly shallow: Set<string>,
    /** Whether it lacks objects by design, as a partial clone does. */
    private readonly borrows: boolean,
  ) {}

  /** Throws if a new loose object does not match its id, or a new pack is not whole. */
  static async check(files: Files, base: Repository, side: Repository): Promise<NewObjects> {
    const isPartial = [...side.config.keys()].some((name) => /\.(?:promisor|partialclone)$/.test(name));
    const borrows = isPartial || (await side.entry("objects/info/alternates")) !== undefined;
    const checked = new NewObjects(files, side, await side.shallow(), borrows);
    const loose: [string, FileEntry][] = [];
    const packs = new Set<Pack | undefined>();
    const folders = [contentOf(base.objects.folder), contentOf(side.objects.folder)] as const;
    for await (const changes of diffTrees(files.editor.reader, ...folders)) {
      for (const { path, after } of changes) {
        const id = looseId(path, side.format);
        if (id && after?.type === "file") loose.push([id, after]);
        const pack = after && /^pack\/(.+)\.(?:idx|pack)$/.exec(path)?.[1];
        if (pack) packs.add((await side.objects.packs()).get(pack));
      }
    }
    for (const pack of packs) await pack?.assertWhole();
    await files.each(
      loose,
      ([, file]) => file.size,
      ([id, file]) => checked.#read(id, file),
    );
    return checked;
  }

  /** Throws unless the side has `tip`, and all that its new objects lead to from there. `what` names the tip. */
  async assertComplete(tip: string, what: string): Promise<void> {
    if (this.borrows) return;
    const { objects, owner } = this.side;
    const reached = new Set([tip]);
    for (const id of reached) {
      if (!this.#complete.has(id)) for (const next of this.#links.get(id) ?? []) reached.add(next);
    }
    const assertHas = async (id: string): Promise<void> => {
      if (this.#complete.has(id) || (await objects.has(id))) return;
      throw new Unmergeable(`${owner} ${what} needs the missing object ${short(id)}`);
    };
    await this.files.each(reached, () => 0, assertHas);
    for (const id of reached) this.#complete.add(id);
  }

  async #read(id: string, file: FileEntry): Promise<void> {
    const { objects, format } = this.side;
    const hash = createHash(format.algorithm);
    let kept: Buffer[] | undefined = [];
    let size = 0;
    try {
      await pipeline(this.files.stream(file), createInflate(), async (parts: AsyncIterable<Buffer>) => {
        for await (const part of parts) {
          const isBlob = size === 0 && part.toString("latin1", 0, 4) === "blob";
          size += part.length;
          this.files.countUnpacked(part.length);
          hash.update(part);
          if (isBlob || size > MAX_OBJECT_BYTES) kept = undefined;
          kept?.push(part);
        }
      });
    } catch (error) {
      throw String((error as NodeJS.ErrnoException).code).startsWith("Z_") ? objects.damaged(id) : error;
    }
    if (hash.digest("hex") !== id) throw objects.damaged(id);
    if (kept) this.#links.set(id, this.#linksOf(id, parseLoose(Buffer.concat(kept))));
  }

  #linksOf(id: string, { type, body }: GitObject): string[] {
    const { objects, format } = this.side;
    const links: string[] = [];
    if (type === "tree") {
      for (let at = 0; at < body.length; ) {
        const idAt = body.indexOf(0, at) + 1;
        if (idAt === 0) throw objects.damaged(id);
        const isSubmodule = Number.parseInt(body.toString("latin1", at, at + 6), 8) === MODES.submodule;
        at = idAt + format.width;
        if (!isSubmodule) links.push(body.toString("hex", idAt, at));
      }
    } else {
      const [header = ""] = body.toString("latin1").split("\n\n", 1);
      for (const [, field, named = ""] of header.matchAll(/^(tree|parent|object) (.*)$/gm)) {
        if (field !== "parent" || !this.shallow.has(id)) links.push(named);
      }
    }
    if (!links.every((named) => format.isId(named))) throw objects.damaged(id);
    // Git knows the empty tree without storing it.
    const emptyTree = format.idOf({ type: "tree", body: Buffer.alloc(0) });
    return links.filter((named) => named !== emptyTree);
  }
}
