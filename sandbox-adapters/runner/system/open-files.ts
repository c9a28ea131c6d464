import { constants, readdirSync, readFileSync, readlinkSync, type Stats, statSync } from "node:fs";
import { nameFromBytes } from "../../../exporters/format/names.js";
import { readProc } from "./processes.js";

const ACCESS_MODE = constants.O_WRONLY | constants.O_RDWR;
const SHARED_MAPPING = /^\S+ .w.s \S+ \S+ \S+ +(\/.*)$/gm;
const DELETED = " (deleted)";

interface Open {
  /** Workspace files that the process can write to. */
  files: Set<string>;
  /** Pipes, by device and inode. */
  reads: string[];
  feeds: string[];
}

/** A process or its descriptor can vanish at any moment, and another user's cannot be read. */
function ifVisible<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

function inWorkspace(root: string, bytes: Buffer): string | undefined {
  const path = nameFromBytes(bytes);
  return path.startsWith(`${root}/`) ? path.slice(root.length + 1) : undefined;
}

/** A shared mapping goes on writing after its descriptor is closed. */
export function mappedFiles(pid: number, root: string): string[] {
  const maps = ifVisible(() => readFileSync(`/proc/${pid}/maps`, "latin1")) ?? "";
  return [...maps.matchAll(SHARED_MAPPING)]
    .map(([, path = ""]) => path.replaceAll("\\012", "\n"))
    .flatMap((path) => (path.endsWith(DELETED) ? [] : (inWorkspace(root, Buffer.from(path, "latin1")) ?? [])));
}

function openBy(pid: number, root: string): Open {
  const open: Open = { files: new Set(mappedFiles(pid, root)), reads: [], feeds: [] };
  for (const descriptor of ifVisible(() => readdirSync(`/proc/${pid}/fd`)) ?? []) {
    const link = `/proc/${pid}/fd/${descriptor}`;
    const target = ifVisible(() => readlinkSync(link, "buffer"));
    const stats: Stats | undefined = target && ifVisible(() => statSync(link));
    const path = target && stats?.isFile() && stats.nlink > 0 ? inWorkspace(root, target) : undefined;
    if (!stats?.isFIFO() && path === undefined) continue;
    const flags = /^flags:\s+(\d+)/m.exec(readProc(pid, `fdinfo/${descriptor}`))?.[1] ?? "0";
    const writes = (Number.parseInt(flags, 8) & ACCESS_MODE) !== 0;
    if (path === undefined) (writes ? open.feeds : open.reads).push(`${stats?.dev} ${stats?.ino}`);
    else if (writes) open.files.add(path);
  }
  return open;
}

/**
 * The workspace files that each of these processes is writing, itself or through pipes to others of them.
 * `root` is the workspace's real path as they see it. Empty where there is no `/proc`.
 */
export function filesBeingWritten(pids: number[], root: string): Map<number, string[]> {
  const processes = new Map(pids.map((pid) => [pid, openBy(pid, nameFromBytes(Buffer.from(root)))]));
  const feeders = new Map<string, Open[]>();
  for (const open of processes.values()) {
    for (const pipe of open.feeds) if (!feeders.get(pipe)?.push(open)) feeders.set(pipe, [open]);
  }
  const grown = new Set([...processes.values()].filter(({ files }) => files.size > 0));
  for (const reader of grown) {
    grown.delete(reader);
    for (const feeder of reader.reads.flatMap((pipe) => feeders.get(pipe) ?? [])) {
      const before = feeder.files.size;
      for (const file of reader.files) feeder.files.add(file);
      if (feeder.files.size > before) grown.add(feeder);
    }
  }
  return new Map([...processes].flatMap(([pid, { files }]) => (files.size > 0 ? [[pid, [...files]] as const] : [])));
}
