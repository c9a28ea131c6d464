// Compares the files of a stored work tree with what an index says of them.
import { createHash } from "node:crypto";
import { MIB } from "../../../../exporters/format/limits.js";
import { nameToBytes } from "../../../../exporters/format/names.js";
import type { Entry, FileEntry, LinkEntry } from "../../../../exporters/format/tree.js";
import { contentOf, diffTrees } from "../../../../exporters/format/tree-diff.js";
import { isOn } from "./config.js";
import { type Files, quoted, treeName, Unmergeable } from "./files.js";
import { hasFile, type Index, MODES, type Staged, sameStaged } from "./index-file.js";
import type { Repository } from "./repository.js";

/** What git did to a file to make its blob. It is told from the blob's id, so no filter or attribute is run or read. */
export type Conversion = "none" | "line endings" | "LFS";

const MAX_CONVERTED_BYTES = 64 * MIB;

export class WorkTree {
  constructor(
    private readonly files: Files,
    private readonly repository: Repository,
    private readonly folder: Entry | undefined,
  ) {}

  /** `path` is as an index spells it. */
  async file(path: string): Promise<FileEntry | LinkEntry | undefined> {
    const entry = await this.files.at(this.folder, treeName(path));
    return entry?.type === "folder" ? undefined : entry;
  }

  /** The mode that git would stage for a file that was staged with `mode`. */
  modeOf(file: FileEntry | LinkEntry, mode: number): number {
    const { config } = this.repository;
    if (file.type === "link" || (mode === MODES.link && isOn(config, "core.symlinks") === false)) return MODES.link;
    if (mode !== MODES.link && isOn(config, "core.filemode") === false) return mode;
    return file.mode & 0o100 ? MODES.executable : MODES.file;
  }

  /** How the file at `path` became `staged`, or undefined if it has changed since. */
  async conversionOf(path: string, staged: Staged): Promise<Conversion | undefined> {
    const file = await this.file(path);
    if (!file || this.modeOf(file, staged.mode) !== staged.mode) return undefined;
    const { format } = this.repository;
    const isBlob = (body: Buffer): boolean => format.idOf({ type: "blob", body }) === staged.id;
    if (file.type === "link") return isBlob(nameToBytes(file.target)) ? "none" : undefined;
    const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${file.digest}\nsize ${file.size}\n`;
    if (isBlob(Buffer.from(pointer))) return "LFS";
    const hash = createHash(format.algorithm).update(`blob ${file.size}\0`);
    for await (const chunk of this.files.stream(file)) hash.update(chunk);
    if (hash.digest("hex") === staged.id) return "none";
    if (file.size > MAX_CONVERTED_BYTES) return undefined;
    return isBlob(await this.blobOf(path, file, "line endings")) ? "line endings" : undefined;
  }

  async blobOf(path: string, file: FileEntry | LinkEntry, conversion: Conversion): Promise<Buffer> {
    const shown = quoted(treeName(path));
    if (conversion === "LFS") throw new Unmergeable(`${shown} is kept in Git LFS, where no merged file can be put`);
    if (file.type === "link") return nameToBytes(file.target);
    const bytes = await this.files.bytes(file, shown);
    return conversion === "none" ? bytes : Buffer.from(bytes.toString("latin1").replaceAll("\r\n", "\n"), "latin1");
  }

  /**
   * Whether a tracked file that this side changed or staged differs from its entry. Only those files are read, so a
   * change that was uncommitted in the base, and that the side left alone, is not counted as its work.
   */
  async hasUnstaged(index: Index, base: { index: Index; workTree: WorkTree }): Promise<boolean> {
    const { editor } = this.files;
    const touched = new Set([...index.keys()].filter((path) => !sameStaged(index.get(path), base.index.get(path))));
    const withoutGit = ({ folder }: WorkTree) => editor.put(contentOf(folder), ".git", undefined);
    const trees = [await withoutGit(base.workTree), await withoutGit(this)] as const;
    for await (const changes of diffTrees(editor.reader, ...trees, { removedContent: true })) {
      for (const { path } of changes) touched.add(nameToBytes(path).toString("latin1"));
    }
    const tracked = [...touched].flatMap((path) => {
      const staged = index.get(path);
      return staged && hasFile(staged) ? { path, staged } : [];
    });
    const sized = await Promise.all(tracked.map(async (each) => ({ ...each, file: await this.file(each.path) })));
    let found = false;
    await this.files.each(
      sized,
      ({ file }) => (file?.type === "file" ? file.size : 0),
      async ({ path, staged }) => {
        if (!found && !(await this.conversionOf(path, staged))) found = true;
      },
    );
    return found;
  }
}
