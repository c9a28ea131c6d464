import { posix } from "node:path";
import { hasCode } from "../../../common/errors.js";
import type { ContentReader } from "../../../exporters/content.js";
import { MAX_LINK_BYTES } from "../../../exporters/format/limits.js";
import { comparePaths } from "../../../exporters/format/names.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import { NEW_FILE_MODE } from "../../workspaces/tree-editor.js";
import { applyBinary } from "./binary.js";
import { applyHunks, withCrlf } from "./hunks.js";
import type { Patch, Section } from "./parse-patch.js";
import { rejected } from "./patch-text.js";
import { assertEditable, bytesOf, linkTo, type Plan, type Planned } from "./plan.js";

const LINK = 0o120000;
/** All that one patch reads and makes, as a multiple of what it may leave. It bounds a patch that repeats one file. */
const WORK_FACTOR = 4;
const MAX_FOLDERS = 20_000;

export async function planPatch(patch: Patch, reader: ContentReader, base: TreeRef): Promise<Plan> {
  const sections = await likeliestReading(patch, reader, base);
  const files = new PatchedFiles(reader, base, sections, patch.savedWithCrlf);
  for (const section of sections) await files.apply(section);
  const changes: Plan["changes"] = [];
  for (const [path, after] of files.results) {
    const before = await reader.lookup(base, path);
    if (before || after) changes.push({ path, before, after });
  }
  const size = changes.reduce((sum, { after }) => sum + (after?.type === "file" ? after.bytes.length : 0), 0);
  assertEditable(size, "what the patch leaves in its files");
  return { changes, emptied: await settleFolders(reader, base, changes) };
}

/** The first reading that misses the fewest of the files that it needs. */
async function likeliestReading({ readings }: Patch, reader: ContentReader, base: TreeRef): Promise<Section[]> {
  let best = { sections: [] as Section[], missing: Number.POSITIVE_INFINITY };
  for (const sections of readings) {
    const needed = sections.filter(({ action, mayCreate }) => action !== "create" && !mayCreate);
    const found = await Promise.all(needed.map(({ source }) => reader.lookup(base, source)));
    const missing = found.filter((entry) => !entry).length;
    if (missing < best.missing) best = { sections, missing };
  }
  return best.sections;
}

/** The files that a patch has touched so far, over the stored ones. */
class PatchedFiles {
  /** Undefined for a path that is removed. */
  readonly results = new Map<string, Planned | undefined>();
  /** Paths that some section removes. Another may take such a name even before that, as when two files swap. */
  readonly #vacated: Set<string>;
  /** Paths that hold another file than the stored one by now. */
  readonly #taken = new Set<string>();
  #workBytes = 0;

  constructor(
    private readonly reader: ContentReader,
    private readonly base: TreeRef,
    sections: Section[],
    private readonly savedWithCrlf: boolean,
  ) {
    const removing = sections.filter(({ action }) => action === "delete" || action === "rename");
    this.#vacated = new Set(removing.map(({ source }) => source));
  }

  async apply(section: Section): Promise<void> {
    const { action, source, path } = section;
    const name = JSON.stringify(path);
    const stored = await this.#stored(source);
    const current = this.results.has(source) ? this.results.get(source) : stored;
    // Within one diff, a copy's or a rename's source is the file as it was before any of the diff.
    const fromStored = stored && (action === "copy" || (action === "rename" && (this.#taken.has(source) || !current)));
    const old = action === "create" ? undefined : fromStored ? stored : current;
    if (!old && action !== "create" && !section.mayCreate) throw await this.#noFile(source);
    const takesName = !old || source !== path;
    if (takesName) await this.#assertFree(path);

    const result = await this.#patched(old, section, name);
    if (action === "delete") {
      if ((await bytesOf(this.reader, result)).length > 0) throw rejected(`${name} holds more than the patch removes`);
      this.results.set(path, undefined);
      return;
    }
    if (action === "rename" && !fromStored) this.results.set(source, undefined);
    if (takesName) this.#taken.add(path);
    this.results.set(path, result);
  }

  async #stored(path: string): Promise<Planned | undefined> {
    const entry = await this.reader.lookup(this.base, path);
    if (entry?.type === "file") return { type: "copy", mode: entry.mode, source: path, entry };
    return entry?.type === "link" ? { type: "link", target: entry.target } : undefined;
  }

  async #noFile(path: string): Promise<Error> {
    const isFolder = (await this.reader.lookup(this.base, path))?.type === "folder";
    return rejected(`${JSON.stringify(path)} ${isFolder ? "is a folder" : "is not a stored file"}`);
  }

  async #assertFree(path: string): Promise<void> {
    const there = this.results.has(path)
      ? this.results.get(path)
      : !this.#vacated.has(path) && (await this.#stored(path));
    if (there) throw rejected(`${JSON.stringify(path)} already exists`);
  }

  async #patched(old: Planned | undefined, section: Section, name: string): Promise<Planned> {
    const { oldMode, newMode, hunks, binary } = section;
    const isLink = old ? old.type === "link" : newMode === LINK;
    if ([oldMode, newMode].some((mode) => mode !== undefined && (mode === LINK) !== isLink)) {
      throw rejected(`${name} is ${isLink ? "a link, not a file" : "a file, not a link"}`);
    }
    const mode = modeAfter(old && old.type !== "link" ? old.mode : NEW_FILE_MODE, newMode);
    if (old && hunks.length === 0 && !binary) return old.type === "link" ? old : { ...old, mode };

    const before = old ? await bytesOf(this.reader, old) : Buffer.alloc(0);
    const bytes = binary
      ? applyBinary(before, binary, section.ids, name)
      : await this.#withHunks(before, section, name);
    this.#workBytes += before.length + bytes.length;
    assertEditable(this.#workBytes / WORK_FACTOR, "what the patch changes");
    if (!isLink || section.action === "delete") return { type: "file", mode, bytes };
    if (bytes.length === 0 || bytes.length > MAX_LINK_BYTES || bytes.includes(0)) {
      throw rejected(`${name} would be a link with no valid target`);
    }
    return linkTo(bytes);
  }

  async #withHunks(before: Buffer, { hunks }: Section, name: string): Promise<Buffer> {
    try {
      return await applyHunks(before, hunks, name);
    } catch (error) {
      if (!(hasCode(error, "patch_rejected") && this.savedWithCrlf && before.includes("\r\n"))) throw error;
      return applyHunks(before, hunks.map(withCrlf), name);
    }
  }
}

/** Git knows only whether a file is executable, so the rest of its mode stays. */
function modeAfter(mode: number, gitMode: number | undefined): number {
  if (gitMode === undefined || (gitMode & 0o100) === (mode & 0o100)) return mode;
  return gitMode & 0o100 ? mode | 0o100 | ((mode & 0o044) >> 2) : mode & ~0o111;
}

function foldersAbove(paths: Set<string>): Set<string> {
  const folders = new Set<string>();
  for (const path of paths) {
    for (let at = posix.dirname(path); at !== "." && !folders.has(at); at = posix.dirname(at)) folders.add(at);
    if (folders.size > MAX_FOLDERS)
      throw rejected(`it reaches more than ${MAX_FOLDERS} folders; import the files instead`);
  }
  return folders;
}

/** Refuses a file that has no folder to go in, or a folder in its way. Returns the folders that are left empty. */
async function settleFolders(reader: ContentReader, base: TreeRef, changes: Plan["changes"]): Promise<string[]> {
  const gone = new Set(changes.filter(({ after }) => !after).map(({ path }) => path));
  const written = new Set(changes.filter(({ after }) => after).map(({ path }) => path));
  const needed = foldersAbove(written);
  for (const folder of needed) {
    const entry = gone.has(folder) ? undefined : await reader.lookup(base, folder);
    if (written.has(folder) || (entry && entry.type !== "folder")) {
      throw rejected(`${JSON.stringify(folder)} is not a folder, and links are never followed`);
    }
  }

  const emptied: string[] = [];
  const candidates = new Set([...foldersAbove(gone), ...written]);
  for (const path of [...candidates].sort(comparePaths).reverse()) {
    const entry = needed.has(path) ? undefined : await reader.lookup(base, path);
    if (entry?.type !== "folder") continue;
    if ((await reader.entries(entry)).every(({ name }) => gone.has(`${path}/${name}`))) {
      gone.add(path);
      emptied.push(path);
    } else if (written.has(path)) {
      throw rejected(`${JSON.stringify(path)} is a folder`);
    }
  }
  return emptied;
}
