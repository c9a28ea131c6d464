// Reads and writes a git index, and makes the trees that committing it would.
import { createHash } from "node:crypto";
import { visitIndex } from "../../../../exporters/directory/ignore/git-index.js";
import { quoted, treeName, Unmergeable } from "./files.js";
import type { IdFormat } from "./objects.js";
import type { Repository } from "./repository.js";

export const MODES = { file: 0o100644, executable: 0o100755, link: 0o120000, submodule: 0o160000, folder: 0o40000 };

export interface Staged {
  mode: number;
  id: string;
  /** The `ASSUME_UNCHANGED` bit, and the extended flags in the low half. */
  flags: number;
  /** The index that it came from, and where that has the file times that spare git reading the file again. */
  source?: Buffer;
  at?: number;
}

/** By path, as one character for each byte. A folder of a sparse index ends in "/". */
export type Index = Map<string, Staged>;

const STAT = { bytes: 40, mtimeAt: 8, modeAt: 24 };
const [EXTENDED, STAGE, NAME_LENGTH] = [0x4000, 0x3000, 0xfff];
const [ASSUME_UNCHANGED, SKIP_WORKTREE, INTENT_TO_ADD] = [0x8000_0000, 0x4000, 0x2000];
const KNOWN_MODES = new Set(Object.values(MODES));
const MAX_PATH_BYTES = 4096;
const BAD_PATH = /(?:^|\/)(?:\.\.?|\.git)(?:\/|$)|^\/|\/\/|^$/i;

export function sameStaged(a: Staged | undefined, b: Staged | undefined): boolean {
  return a?.id === b?.id && a?.mode === b?.mode && a?.flags === b?.flags;
}

/** Whether git compares the entry with a file in the work tree. */
export function hasFile({ mode, flags }: Staged): boolean {
  return mode !== MODES.submodule && !(flags & (ASSUME_UNCHANGED | SKIP_WORKTREE));
}

export function isOnlyIntended({ flags }: Staged): boolean {
  return Boolean(flags & INTENT_TO_ADD);
}

export async function readIndex(repository: Repository, path: string): Promise<Index> {
  const index: Index = new Map();
  const file = await repository.entry(path);
  if (!file) return index;
  const { algorithm, width, zero } = repository.format;
  const bytes = await repository.bytes(path);
  const checksum = bytes.subarray(-width).toString("hex");
  const isIntact =
    checksum === zero || checksum === createHash(algorithm).update(bytes.subarray(0, -width)).digest("hex");
  const refuse = (why: string): Unmergeable => new Unmergeable(`${repository.shown(path)} ${why}`);
  if (!isIntact) throw refuse("is damaged");
  let fault: string | undefined;
  const parsed = visitIndex(bytes, width, (name, at) => {
    const flagsAt = at + STAT.bytes + width;
    const flags = bytes.readUInt16BE(flagsAt);
    const mode = bytes.readUInt32BE(at + STAT.modeAt);
    const isOdd = !KNOWN_MODES.has(mode) || name.endsWith("/") !== (mode === MODES.folder);
    if (flags & STAGE) fault ??= `has an unresolved conflict in ${quoted(treeName(name))}`;
    if (isOdd || name.length > MAX_PATH_BYTES || BAD_PATH.test(name) || index.has(name)) fault ??= "is damaged";
    // Git distrusts a file that is as new as the index. The merged index is newer, and would make it look unchanged.
    const isRacy = bytes.readUInt32BE(at + STAT.mtimeAt) >= Math.floor(file.mtime / 1e6);
    index.set(name, {
      mode,
      id: bytes.toString("hex", at + STAT.bytes, flagsAt),
      flags: (flags & 0x8000 ? ASSUME_UNCHANGED : 0) + (flags & EXTENDED ? bytes.readUInt16BE(flagsAt + 2) : 0),
      source: isRacy ? undefined : bytes,
      at,
    });
  });
  if (parsed?.isSplit) throw refuse("is split; git update-index --no-split-index joins it");
  if (!parsed || fault) throw refuse(fault ?? "is damaged");
  return index;
}

function inOrder(index: Index): [string, Staged][] {
  return [...index].sort(([a], [b]) => (a < b ? -1 : 1));
}

/** Version 2, or 3 where an entry needs it. The extensions that are only caches are left for git to make again. */
export function indexBytes(index: Index, { algorithm, width }: IdFormat): Buffer {
  const entries = inOrder(index);
  const header = Buffer.from("DIRC\0\0\0\0\0\0\0\0");
  header.writeUInt32BE(entries.some(([, { flags }]) => flags & 0xffff) ? 3 : 2, 4);
  header.writeUInt32BE(entries.length, 8);
  const nameAtOf = (flags: number): number => STAT.bytes + width + (flags & 0xffff ? 4 : 2);
  const sizeOf = ([path, { flags }]: [string, Staged]): number => (nameAtOf(flags) + path.length + 8) & ~7;
  const records = Buffer.alloc(entries.reduce((sum, entry) => sum + sizeOf(entry), 0));
  let start = 0;
  for (const entry of entries) {
    const [path, { mode, id, flags, source, at = 0 }] = entry;
    const flagsAt = start + STAT.bytes + width;
    const extended = flags & 0xffff;
    source?.copy(records, start, at, at + STAT.bytes);
    records.writeUInt32BE(mode, start + STAT.modeAt);
    records.write(id, start + STAT.bytes, "hex");
    const assumed = flags & ASSUME_UNCHANGED ? 0x8000 : 0;
    records.writeUInt16BE(assumed | (extended ? EXTENDED : 0) | Math.min(path.length, NAME_LENGTH), flagsAt);
    if (extended) records.writeUInt16BE(extended, flagsAt + 2);
    records.write(path, start + nameAtOf(flags), "latin1");
    start += sizeOf(entry);
  }
  const sparse = entries.some(([, { mode }]) => mode === MODES.folder) ? "sdir\0\0\0\0" : "";
  const body = Buffer.concat([header, records, Buffer.from(sparse)]);
  return Buffer.concat([body, createHash(algorithm).update(body).digest()]);
}

/** The tree objects of an index, by id. */
export function treesOf(index: Index, format: IdFormat): { root: string; trees: Map<string, Buffer> } {
  const trees = new Map<string, Buffer>();
  const newFolder = (path: string) => ({ path, names: new Set<string>(), text: "" });
  const parents: ReturnType<typeof newFolder>[] = [];
  let folder = newFolder("");
  const add = (path: string, mode: number, id: string): void => {
    const name = path.slice(folder.path.length).replace("/", "");
    if (folder.names.has(name)) {
      throw new Unmergeable(`its index would have ${quoted(treeName(folder.path + name))} twice, once as a folder`);
    }
    folder.names.add(name);
    folder.text += `${mode.toString(8)} ${name}\0${Buffer.from(id, "hex").toString("latin1")}`;
  };
  const close = (): string => {
    const { path, text } = folder;
    const body = Buffer.from(text, "latin1");
    const id = format.idOf({ type: "tree", body });
    trees.set(id, body);
    folder = parents.pop() ?? folder;
    if (path !== "") add(path, MODES.folder, id);
    return id;
  };
  // An index and a tree are sorted alike: by bytes, with a "/" after a folder's name.
  for (const [path, staged] of inOrder(index)) {
    if (isOnlyIntended(staged)) continue;
    while (!path.startsWith(folder.path)) close();
    for (let end = path.indexOf("/", folder.path.length); end >= 0 && end < path.length - 1; ) {
      parents.push(folder);
      folder = newFolder(path.slice(0, end + 1));
      end = path.indexOf("/", end + 1);
    }
    add(path, staged.mode, staged.id);
  }
  while (parents.length > 0) close();
  return { root: close(), trees };
}
