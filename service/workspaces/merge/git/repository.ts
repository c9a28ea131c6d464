import type { Entry } from "../../../../exporters/format/tree.js";
import { type Config, parseConfig, settingOf } from "./config.js";
import { type Files, quoted, treeName, Unmergeable } from "./files.js";
import { IdFormat, Objects } from "./objects.js";
import { Refs } from "./refs.js";

/** Extensions that change nothing in the files that a merge reads and writes. */
const HARMLESS = /^extensions\.(?:noop|objectformat|partialclone|preciousobjects|relativeworktrees|worktreeconfig)$/;

/** One side's git folder. It is only ever read as bytes: its config and hooks are the sandbox's, so git never runs on it. */
export class Repository {
  readonly objects: Objects;

  private constructor(
    private readonly files: Files,
    readonly folder: Entry | undefined,
    /** How a reason speaks of it, such as "the head's". */
    readonly owner: string,
    readonly config: Config,
    readonly format: IdFormat,
    readonly refs: Refs,
    objects: Entry | undefined,
  ) {
    this.objects = new Objects(files, objects, format, owner);
  }

  /** Without a folder, it is a repository that holds nothing. */
  static async open(files: Files, folder: Entry | undefined, owner: string): Promise<Repository> {
    const [head, objects, refs, file] = await Promise.all(
      ["HEAD", "objects", "refs", "config"].map((name) => files.at(folder, name)),
    );
    if (folder && (head?.type !== "file" || objects?.type !== "folder" || refs?.type !== "folder")) {
      throw new Unmergeable(`${owner} copy lacks the file HEAD, or the folder objects or refs`);
    }
    const shown = `${owner} config`;
    const config = parseConfig(file ? (await files.bytes(file, shown)).toString("latin1") : "", shown);
    const format = formatOf(config, owner);
    return new Repository(files, folder, owner, config, format, await Refs.open(files, folder, format, owner), objects);
  }

  entry(path: string): Promise<Entry | undefined> {
    return this.files.at(this.folder, path);
  }

  /** A file that is absent is empty. */
  async bytes(path: string): Promise<Buffer> {
    const entry = await this.entry(path);
    return entry ? this.files.bytes(entry, this.shown(path)) : Buffer.alloc(0);
  }

  /** One character for each byte. */
  async text(path: string): Promise<string> {
    return (await this.bytes(path)).toString("latin1");
  }

  shown(path: string): string {
    return `${this.owner} ${quoted(path)}`;
  }

  /** The commits whose parents a shallow clone lacks. */
  async shallow(): Promise<Set<string>> {
    const ids = (await this.text("shallow")).split("\n").filter(Boolean);
    if (!ids.every((id) => this.format.isId(id))) throw new Unmergeable(`${this.shown("shallow")} is damaged`);
    return new Set(ids);
  }

  /** The folders that hold a `HEAD` and an index: the git folder itself, as "", and one for each linked worktree. */
  async checkouts(): Promise<string[]> {
    const linked = await this.files.editor.entriesOf(await this.entry("worktrees"));
    return ["", ...linked.filter(({ type }) => type === "folder").map(({ name }) => `worktrees/${name}`)];
  }

  assertSameFormat(other: Repository): void {
    if (other.folder && other.format.algorithm !== this.format.algorithm) {
      throw new Unmergeable("one side names its objects by SHA-1 and another by SHA-256");
    }
  }
}

function formatOf(config: Config, owner: string): IdFormat {
  const algorithm = settingOf(config, "extensions.objectformat") ?? "sha1";
  const isKnown = (name: string): boolean => {
    const value = settingOf(config, name);
    if (name === "core.repositoryformatversion") return value === "0" || value === "1";
    if (name === "extensions.objectformat") return value === "sha1" || value === "sha256";
    if (name === "extensions.refstorage") return value === "files";
    return !name.startsWith("extensions.") || HARMLESS.test(name);
  };
  const unknown = [...config.keys()].find((name) => !isKnown(name));
  if (unknown) {
    const setting = quoted(treeName(`${unknown} = ${settingOf(config, unknown)}`));
    throw new Unmergeable(`${owner} config has ${setting}, a format that Handoff does not read`);
  }
  return new IdFormat(algorithm === "sha256" ? "sha256" : "sha1");
}

/** The boundary of the united history, as the text of `shallow`. A commit is off it if either side has its parents. */
export async function unitedShallow(a: Repository, b: Repository): Promise<string> {
  const [inA, inB] = [await a.shallow(), await b.shallow()];
  const ids = new Set<string>();
  for (const id of inA) if (inB.has(id) || !(await b.objects.has(id))) ids.add(id);
  for (const id of inB) if (!(await a.objects.has(id))) ids.add(id);
  return [...ids]
    .sort()
    .map((id) => `${id}\n`)
    .join("");
}
