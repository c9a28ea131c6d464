import { MAX_PATH_BYTES } from "../../../../exporters/format/limits.js";
import { byteLength, isValidName, nameToBytes } from "../../../../exporters/format/names.js";
import { type Entry, sameContent } from "../../../../exporters/format/tree.js";
import { contentOf } from "../../../../exporters/format/tree-diff.js";
import { type Edits, type Files, quoted, treeName, Unmergeable } from "./files.js";
import { type IdFormat, short } from "./objects.js";

/** An object's id, or `ref: ` and the name of another ref. */
export type RefValue = string;

const SYMBOLIC = "ref: ";
/** As in git. */
const MAX_SYMBOLIC_DEPTH = 5;
const KEPT = "refs/handoff";

export function targetOf(value: RefValue | undefined): string | undefined {
  return value?.startsWith(SYMBOLIC) ? value.slice(SYMBOLIC.length) : undefined;
}

function isRefName(name: string): boolean {
  return name.startsWith("refs/") && byteLength(name) < MAX_PATH_BYTES / 2 && name.split("/").every(isValidName);
}

/** One side's refs. A loose one is read only when it is asked for. */
export class Refs {
  /** The lines of `packed-refs`, by ref. An annotated tag has a second one, for what it points to. */
  readonly packed = new Map<string, string>();
  readonly loose = new Map<string, Entry>();
  readonly locks: string[] = [];

  private constructor(
    private readonly files: Files,
    private readonly folder: Entry | undefined,
    private readonly format: IdFormat,
    private readonly owner: string,
  ) {}

  static async open(files: Files, folder: Entry | undefined, format: IdFormat, owner: string): Promise<Refs> {
    const refs = new Refs(files, folder, format, owner);
    for await (const { path, entry } of files.editor.reader.walk(contentOf(await files.at(folder, "refs")), "refs")) {
      if (path.endsWith(".lock")) refs.locks.push(path);
      else if (entry.type !== "folder" && !path.includes("/.")) refs.loose.set(path, entry);
    }
    const packed = await files.at(folder, "packed-refs");
    if (packed) refs.#readPacked((await files.bytes(packed, `${owner} packed-refs`)).toString("latin1"));
    return refs;
  }

  #readPacked(text: string): void {
    const lines = text.split("\n");
    const damaged = new Unmergeable(`${this.owner} packed-refs is damaged`);
    if (lines.pop() !== "") throw damaged;
    for (let at = lines[0]?.startsWith("#") ? 1 : 0; at < lines.length; at++) {
      const line = lines[at] as string;
      const space = line.indexOf(" ");
      const name = treeName(line.slice(space + 1));
      const peeled = lines[at + 1]?.startsWith("^") ? (lines[++at] as string) : undefined;
      const ids = [line.slice(0, space), ...(peeled ? [peeled.slice(1)] : [])];
      if (!isRefName(name) || !ids.every((id) => this.format.isId(id))) throw damaged;
      this.packed.set(name, peeled ? `${line}\n${peeled}\n` : `${line}\n`);
    }
  }

  names(): Set<string> {
    return new Set([...this.loose.keys(), ...this.packed.keys()]);
  }

  /** The refs that may differ from `other`'s, found without reading any. */
  differingFrom(other: Refs): string[] {
    return [...new Set([...this.names(), ...other.names()])].filter((name) => {
      const [ours, theirs] = [this.loose.get(name), other.loose.get(name)];
      return ours || theirs ? !sameContent(ours, theirs) : this.packed.get(name) !== other.packed.get(name);
    });
  }

  /** `name` may also be that of a `HEAD`. */
  async get(name: string): Promise<RefValue | undefined> {
    const entry = name.startsWith("refs/") ? this.loose.get(name) : await this.files.at(this.folder, name);
    if (!entry) return this.packed.get(name)?.slice(0, 2 * this.format.width);
    const shown = `${this.owner} ${quoted(name)}`;
    const [line = ""] = (await this.files.bytes(entry, shown)).toString("latin1", 0, MAX_PATH_BYTES).split(/\r?\n/);
    const value = treeName(line);
    const target = targetOf(value);
    if (target === undefined ? !this.format.isId(value) : !isRefName(target)) {
      throw new Unmergeable(`${shown} is damaged`);
    }
    return value;
  }

  /** The ref that `name` leads to in the end, and its id unless it does not exist yet. */
  async resolve(name: string): Promise<{ name: string; id: string | undefined }> {
    for (let depth = 0, next = name; depth <= MAX_SYMBOLIC_DEPTH; depth++) {
      const value = await this.get(next);
      const target = targetOf(value);
      if (target === undefined) return { name: next, id: value };
      next = target;
    }
    throw new Unmergeable(`${this.owner} ${quoted(name)} leads in a circle`);
  }
}

/** Changes to one side's refs. */
export class RefWriter {
  readonly #names = new Set<string>();
  /** How many refs lie under each folder. */
  readonly #folders = new Map<string, number>();
  readonly #packed: Map<string, string>;
  readonly #loose: Edits = new Map();
  #repacked = false;

  constructor(
    private readonly files: Files,
    refs: Refs,
  ) {
    this.#packed = new Map(refs.packed);
    for (const name of refs.names()) this.#mark(name, true);
  }

  has(name: string): boolean {
    return this.#names.has(name);
  }

  /** Git cannot have both `a` and `a/b`. */
  hasRoomFor(name: string): boolean {
    return !this.#folders.get(name) && !foldersOf(name).some((folder) => this.#names.has(folder));
  }

  /** A value that is packed in `source` stays packed, so that thousands of fetched tags do not become files. */
  set(name: string, value: RefValue | undefined, source?: Refs): void {
    const lines = source?.packed.get(name);
    if (value === undefined) {
      if (!this.has(name)) return;
      this.#repacked = this.#packed.delete(name) || this.#repacked;
      this.#loose.set(name, undefined);
    } else if (lines?.startsWith(value)) {
      this.#repacked = true;
      this.#packed.set(name, lines);
      this.#loose.set(name, undefined);
    } else this.#loose.set(name, refFile(this.files, value));
    this.#mark(name, value !== undefined);
  }

  /** Keeps a tip that cannot stay at `name` reachable, and returns the ref that does so. */
  keep(name: string, id: string): string {
    const kept = [`${KEPT}/${name.replace(/^refs\//, "")}/${short(id)}`, `${KEPT}/${short(id)}`].find((candidate) =>
      this.hasRoomFor(candidate),
    );
    if (!kept) throw new Unmergeable(`it has a ref that stands in the way of ${KEPT}/`);
    this.set(kept, id);
    return kept;
  }

  edits(): Edits {
    if (!this.#repacked) return this.#loose;
    const lines = [...this.#packed].map(([name, text]) => ({ name: nameToBytes(name), text }));
    lines.sort((a, b) => a.name.compare(b.name));
    // The header does not claim that every tag is peeled, which either side's file may not have been.
    const text = `# pack-refs with: sorted \n${lines.map(({ text }) => text).join("")}`;
    return new Map([...this.#loose, ["packed-refs", this.files.textFile(text)]]);
  }

  #mark(name: string, exists: boolean): void {
    if (this.has(name) === exists) return;
    this.#names[exists ? "add" : "delete"](name);
    for (const folder of foldersOf(name))
      this.#folders.set(folder, (this.#folders.get(folder) ?? 0) + (exists ? 1 : -1));
  }
}

export function refFile(files: Files, value: RefValue): Entry {
  return files.editor.file("", nameToBytes(`${value}\n`));
}

function foldersOf(name: string): string[] {
  return [...name.matchAll(/\//g)].map(({ index }) => name.slice(0, index));
}
