// Reads and writes a git index, and makes the trees that committing it would.
import { createHash } from "node:crypto";
import { indexRecords } from "../../../../exporters/directory/ignore/git-index.js";
import { quoted, treeName, Unmergeable } from "./files.js";
import type { IdFormat } from "./objects.js";
import type { Repository } from "./repository.js";

export const MODES = { file: 0o100644, executable: 0o100755, link: 0o120000, submodule: 0o160000, folder: 0o40000 };

export interface Staged {
  mode: number;
  id: string;
  /** The `ASSUME_UNCHANGED` bit, and the extended flags in the low half. */
  flags: number;
  /** What git last saw of the file, which spares it reading the file again. */
  stat?: Buffer;
}

/** By path, as one character for each byte. A folder of a sparse index ends in "/". */
export type Index = Map<string, Staged>;

const STAT = { bytes: 40, mtimeAt: 8, modeAt: 24 };
const [EXTENDED, STAGE, NAME_LENGTH] = [0x4000, 0x3000, 0xfff];
const [ASSUME_UNCHANGED, SKIP_WORKTREE, INTENT_TO_ADD] = [0x8000_0000, 0x4000, 0x2000];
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
  const parsed = isIntact ? indexRecords(bytes, width) : undefined;
  const refuse = (why: string): Unmergeable => new Unmergeable(`${repository.shown(path)} ${why}`);
  if (!parsed) throw refuse("is damaged");
  if (parsed.isSplit) throw refuse("is split; git update-index --no-split-index joins it");
  for (const [name, record] of parsed.records) {
    const flagsAt = STAT.bytes + width;
    const flags = record.readUInt16BE(flagsAt);
    if (flags & STAGE) throw refuse(`has an unresolved conflict in ${quoted(treeName(name))}`);
    const mode = record.readUInt32BE(STAT.modeAt);
    const isOdd = !Object.values(MODES).includes(mode) || name.endsWith("/") !== (mode === MODES.folder);
    if (isOdd || name.length > MAX_PATH_BYTES || BAD_PATH.test(name) || index.has(name)) throw refuse("is damaged");
    // Git distrusts a file that is as new as the index. The merged index is newer, and would make it look unchanged.
    const isRacy = record.readUInt32BE(STAT.mtimeAt) >= Math.floor(file.mtime / 1e6);
    index.set(name, {
      mode,
      id: record.toString("hex", STAT.bytes, flagsAt),
      flags: (flags & 0x8000 ? ASSUME_UNCHANGED : 0) + (flags & EXTENDED ? record.readUInt16BE(flagsAt + 2) : 0),
      stat: isRacy ? undefined : record,
    });
  }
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
  const records = entries.map(([path, { mode, id, flags, stat }]) => {
    const flagsAt = STAT.bytes + width;
    const extended = flags & 0xffff;
    const nameAt = flagsAt + (extended ? 4 : 2);
    const record = Buffer.allocUnsafe((nameAt + path.length + 8) & ~7).fill(0);
    stat?.copy(record, 0, 0, STAT.bytes);
    record.writeUInt32BE(mode, STAT.modeAt);
    record.write(id, STAT.bytes, "hex");
    const assumed = flags & ASSUME_UNCHANGED ? 0x8000 : 0;
    record.writeUInt16BE(assumed | (extended ? EXTENDED : 0) | Math.min(path.length, NAME_LENGTH), flagsAt);
    if (extended) record.writeUInt16BE(extended, flagsAt + 2);
    record.write(path, nameAt, "latin1");
    return record;
  });
  const sparse = entries.some(([, { mode }]) => mode === MODES.folder) ? "sdir\0\0\0\0" : "";
  const body = Buffer.concat([header, ...records, Buffer.from(sparse)]);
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
