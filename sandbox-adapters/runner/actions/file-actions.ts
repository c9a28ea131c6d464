import { lstatSync, type Stats } from "node:fs";
import * as fs from "node:fs/promises";
import type { ErrorCode } from "../../../common/codes.js";
import { eachAhead } from "../../../common/concurrency.js";
import { codeOf, HandoffError, hasCode } from "../../../common/errors.js";
import { copyKeepingHoles } from "../../../exporters/directory/restore/holes.js";
import { isWithin, parsePath } from "../../../exporters/format/names.js";
import type { Action } from "../protocol.js";
import { beside, inFolder, type Place, Places, removeAt } from "./places.js";

export type FileAction = Extract<Action, { kind: "write" | "copy" | "move" | "delete" }>;
/** Runs after an action's last look at the workspace and before its effect. */
export type BeforeEffect = () => void | Promise<void>;

const COPIES_AT_ONCE = 8;

/** The action failed after it had changed something, so it was not refused. */
export class Incomplete extends Error {}

/** Throws `Incomplete`, or else a refusal that left source and target as they were. */
export async function runFileAction(
  workspace: string,
  action: FileAction,
  content: Buffer,
  beforeEffect: BeforeEffect,
): Promise<void> {
  const places = new Places(workspace);
  try {
    if (action.kind === "write") await write(places.make(parsePath(action.path)), content, action, beforeEffect);
    else if (action.kind === "delete") await remove(sourceAt(places, action.path), action.recursive, beforeEffect);
    else await transfer(places, action, beforeEffect);
  } catch (error) {
    throw refusalOf(error, action.kind, "path" in action ? action.path : action.source);
  } finally {
    places.close();
  }
}

/** The system's own message would name a descriptor instead of the user's path. */
export function refusalOf(error: unknown, verb: string, path: string): Error {
  if (error instanceof HandoffError || error instanceof Incomplete) return error;
  const [code, why]: [ErrorCode, string] = hasCode(error, "ENOSPC", "EDQUOT")
    ? ["disk_full", "the sandbox's disk is full"]
    : hasCode(error, "EACCES", "EPERM", "EROFS")
      ? ["permission_denied", "a file or folder involved does not allow it; change its mode first"]
      : ["file_error", `the system answered ${codeOf(error) ?? error}`];
  return new HandoffError(code, `cannot ${verb} ${JSON.stringify(path)}: ${why}`, { cause: error });
}

function statIfPresent(at: Buffer): Stats | undefined {
  return lstatSync(at, { throwIfNoEntry: false });
}

function sourceAt(places: Places, path: string): Place & { stats: Stats } {
  const place = places.find(parsePath(path));
  const stats = place && statIfPresent(place.at);
  if (!place || !stats) throw new HandoffError("source_missing", `${JSON.stringify(path)} does not exist`);
  return { ...place, stats };
}

function targetExists({ path }: Place): HandoffError {
  return new HandoffError("target_exists", `${JSON.stringify(path)} already exists; set overwrite to replace it`);
}

function pastReturn(path: string, work: Promise<void>): Promise<void> {
  return work.catch((cause) => {
    throw new Incomplete(`${JSON.stringify(path)} could not be removed completely (${codeOf(cause)})`, { cause });
  });
}

async function write(target: Place, content: Buffer, { overwrite }: { overwrite: boolean }, pause: BeforeEffect) {
  const existing = statIfPresent(target.at);
  if (existing && !overwrite) throw targetExists(target);
  const onFolder = new HandoffError("target_exists", `${JSON.stringify(target.path)} is a folder; delete it first`);
  if (existing?.isDirectory()) throw onFolder;
  await staging(target, async (staged) => {
    await fs.writeFile(staged, content, { flag: "wx" });
    await fs.chmod(staged, existing?.isFile() ? existing.mode & 0o777 : 0o644);
    await pause();
    if (!overwrite) return create(staged, target);
    await fs.rename(staged, target.at).catch((error) => Promise.reject(hasCode(error, "EISDIR") ? onFolder : error));
  });
}

async function remove(source: Place & { stats: Stats }, recursive: boolean, pause: BeforeEffect): Promise<void> {
  await pause();
  if (!source.stats.isDirectory()) return fs.unlink(source.at);
  if (recursive) return pastReturn(source.path, removeAt(source.at));
  try {
    await fs.rmdir(source.at);
  } catch (error) {
    if (!hasCode(error, "ENOTEMPTY", "EEXIST")) throw error;
    throw new HandoffError("not_empty", `${JSON.stringify(source.path)} is not empty; set recursive to delete it`);
  }
}

async function transfer(places: Places, action: Extract<Action, { kind: "copy" | "move" }>, pause: BeforeEffect) {
  const source = sourceAt(places, action.source);
  const destination = parsePath(action.destination);
  if (isWithin(destination, source.path) || isWithin(source.path, destination)) {
    const [from, to] = [source.path, destination].map((path) => JSON.stringify(path));
    throw new HandoffError("invalid_path", `cannot ${action.kind} ${from} to ${to}: one is or contains the other`);
  }
  if (!isKept(source.stats)) {
    throw new HandoffError("invalid_path", `${JSON.stringify(source.path)} is not a file, a folder or a link`);
  }
  const target = places.make(destination);
  if (!action.overwrite && statIfPresent(target.at)) throw targetExists(target);
  const put = action.overwrite ? replace : create;
  const copy = (then: BeforeEffect): Promise<void> =>
    staging(target, async (staged) => {
      await copyEntry(source.at, staged);
      await then();
      await put(staged, target);
    });
  if (action.kind === "copy") return copy(pause);
  await pause();
  try {
    await put(source.at, target);
  } catch (error) {
    // Another mount, or a folder from a lower layer of a container's image.
    if (!hasCode(error, "EXDEV")) throw error;
    await copy(() => {});
    await pastReturn(source.path, removeAt(source.at));
  }
}

/** Builds under a hidden name, so that the target appears whole or not at all. */
async function staging(target: Place, work: (staged: Buffer) => Promise<void>): Promise<void> {
  const staged = beside(target);
  try {
    await work(staged);
  } finally {
    if (statIfPresent(staged)) await removeAt(staged);
  }
}

/** Moves `from` to a name that must be free. The call that takes the name is one that fails if it is taken. */
async function create(from: Buffer, target: Place): Promise<void> {
  const stats = await fs.lstat(from);
  try {
    if (stats.isDirectory()) return await createFolder(from, target.at);
    if (stats.isSymbolicLink()) await fs.symlink(await fs.readlink(from, "buffer"), target.at);
    else await linkOrCopy(from, target.at);
  } catch (error) {
    throw hasCode(error, "EEXIST", "ENOTEMPTY") ? targetExists(target) : error;
  }
  try {
    await fs.unlink(from);
  } catch (error) {
    if (hasCode(error, "ENOENT")) return;
    await pastReturn(target.path, fs.unlink(target.at));
    throw error;
  }
}

async function createFolder(from: Buffer, to: Buffer): Promise<void> {
  await fs.mkdir(to);
  try {
    // This replaces only the empty folder just made: if anything was put in it meanwhile, the rename fails.
    await fs.rename(from, to);
  } catch (error) {
    await fs.rmdir(to).catch(() => {});
    throw error;
  }
}

async function linkOrCopy(from: Buffer, to: Buffer): Promise<void> {
  try {
    await fs.link(from, to);
  } catch (error) {
    if (!hasCode(error, "EPERM", "ENOTSUP", "ENOSYS", "EMLINK")) throw error;
    await copyKeepingHoles(from, to);
  }
}

async function replace(from: Buffer, target: Place): Promise<void> {
  const [incoming, existing] = [await fs.lstat(from), statIfPresent(target.at)];
  // A rename cannot replace a folder or put one over a file, and does nothing between two names of one file.
  if (!existing || !(existing.isDirectory() || incoming.isDirectory() || existing.ino === incoming.ino)) {
    return fs.rename(from, target.at);
  }
  const aside = beside(target);
  await fs.rename(target.at, aside);
  try {
    await fs.rename(from, target.at);
  } catch (error) {
    await pastReturn(target.path, fs.rename(aside, target.at));
    throw error;
  }
  await pastReturn(target.path, removeAt(aside));
}

/** Sockets, pipes and devices are no part of a tree. */
function isKept(stats: Stats): boolean {
  return stats.isFile() || stats.isDirectory() || stats.isSymbolicLink();
}

async function copyEntry(from: Buffer, to: Buffer): Promise<void> {
  const stats = await fs.lstat(from);
  if (stats.isSymbolicLink()) return fs.symlink(await fs.readlink(from, "buffer"), to);
  if (stats.isFile()) return copyKeepingHoles(from, to);
  if (!stats.isDirectory()) return;
  await fs.mkdir(to, 0o700);
  const folders: Buffer[] = [];
  const copyChild = (name: Buffer): Promise<void> => copyEntry(inFolder(from, name), inFolder(to, name));
  // Folders go one at a time, so that the copies in flight do not multiply with depth.
  await eachAhead(await fs.readdir(from, "buffer"), COPIES_AT_ONCE, async (name) =>
    statIfPresent(inFolder(from, name))?.isDirectory() ? folders.push(name) : copyChild(name),
  );
  for (const name of folders) await copyChild(name);
  await fs.chmod(to, stats.mode & 0o777);
}
