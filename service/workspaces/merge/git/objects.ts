import { createHash } from "node:crypto";
import { deflateSync } from "node:zlib";
import type { Entry, FileEntry } from "../../../../exporters/format/tree.js";
import { findEntry } from "../../../../exporters/format/tree-reader.js";
import { type Edits, type Files, quoted, Unmergeable } from "./files.js";
import { type GitObject, inflated, MAX_OBJECT_BYTES, Pack } from "./packs.js";

const OBJECT_MODE = 0o444;

/** How a repository names its objects. */
export class IdFormat {
  /** Bytes in an id. */
  readonly width: number;
  /** Stands for no object. */
  readonly zero: string;

  constructor(readonly algorithm: "sha1" | "sha256") {
    this.width = algorithm === "sha1" ? 20 : 32;
    this.zero = "00".repeat(this.width);
  }

  isId(text: string): boolean {
    return text.length === 2 * this.width && /^[0-9a-f]+$/.test(text);
  }

  idOf({ type, body }: GitObject): string {
    return createHash(this.algorithm).update(`${type} ${body.length}\0`).update(body).digest("hex");
  }
}

export function loosePath(id: string): string {
  return `${id.slice(0, 2)}/${id.slice(2)}`;
}

/** The id of the loose object at this path in `objects`, if it is one. */
export function looseId(path: string, format: IdFormat): string | undefined {
  const id = path.slice(0, 2) + path.slice(3);
  return path[2] === "/" && format.isId(id) ? id : undefined;
}

export function parseLoose(bytes: Buffer): GitObject {
  return { type: bytes.toString("latin1", 0, bytes.indexOf(" ")), body: bytes.subarray(bytes.indexOf(0) + 1) };
}

export function short(id: string): string {
  return id.slice(0, 12);
}

/** One side's `objects` folder. */
export class Objects {
  #packs?: Promise<Map<string, Pack>>;

  constructor(
    private readonly files: Files,
    readonly folder: Entry | undefined,
    private readonly format: IdFormat,
    private readonly owner: string,
  ) {}

  /** By name, without an extension. */
  packs(): Promise<Map<string, Pack>> {
    const list = async (): Promise<Map<string, Pack>> => {
      const entries = await this.files.editor.entriesOf(await this.files.at(this.folder, "pack"));
      const packs = new Map<string, Pack>();
      for (const index of entries) {
        const name = /^([^.]+)\.idx$/.exec(index.name)?.[1];
        const data = findEntry(entries, `${name}.pack`);
        if (!name || data?.type !== "file" || index.type !== "file") continue;
        packs.set(name, new Pack(this.files, index, data, this.format.width, `${this.owner} ${quoted(data.name)}`));
      }
      return packs;
    };
    this.#packs ??= list();
    return this.#packs;
  }

  async loose(id: string): Promise<FileEntry | undefined> {
    const entry = await this.files.at(this.folder, loosePath(id));
    return entry?.type === "file" ? entry : undefined;
  }

  async has(id: string): Promise<boolean> {
    if (await this.loose(id)) return true;
    for (const pack of (await this.packs()).values()) if (await pack.has(id)) return true;
    return false;
  }

  /** The object, checked against its id. */
  async read(id: string): Promise<GitObject | undefined> {
    const file = await this.loose(id);
    let object: GitObject | undefined;
    if (file) {
      const bytes = inflated(await this.files.bytes(file, `${this.owner} object ${short(id)}`), MAX_OBJECT_BYTES);
      if (!bytes) throw this.damaged(id);
      this.files.countUnpacked(bytes.length);
      object = parseLoose(bytes);
    }
    for (const pack of (await this.packs()).values()) object ??= await pack.read(id);
    if (object && this.format.idOf(object) !== id) throw this.damaged(id);
    return object;
  }

  damaged(id: string): Unmergeable {
    return new Unmergeable(`${this.owner} object ${short(id)} is damaged`);
  }
}

/** Adds a loose object to the edits of a git folder, and returns its id. */
export function writeObject(files: Files, edits: Edits, format: IdFormat, object: GitObject): string {
  const id = format.idOf(object);
  const bytes = deflateSync(Buffer.concat([Buffer.from(`${object.type} ${object.body.length}\0`), object.body]));
  edits.set(`objects/${loosePath(id)}`, files.editor.file("", bytes, OBJECT_MODE));
  return id;
}
