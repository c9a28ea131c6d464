import { createHash } from "node:crypto";
import { constants, createReadStream, lstatSync } from "node:fs";
import * as fs from "node:fs/promises";
import { posix } from "node:path";
import { pipeline } from "node:stream/promises";
import { codeOf, HandoffError, hasCode } from "../../../common/errors.js";
import { copyKeepingHoles } from "../../../exporters/directory/restore/holes.js";
import { nameFromBytes, nameToBytes, parsePath } from "../../../exporters/format/names.js";
import { digestOf } from "../../../exporters/format/tree.js";
import type { Action, FileChange } from "../protocol.js";
import { type BeforeEffect, Incomplete, refusalOf } from "./file-actions.js";
import { hiddenName, type Place, Places } from "./places.js";

export type ChangeAction = Extract<Action, { kind: "change" }>;
/** Finds a path's place, or nothing if a folder on the way to it is missing or is no folder. */
type Find = (path: string) => Place | undefined;

/**
 * Carries out an edit or a patch. All new content is written under hidden names, and every path is checked, before
 * the first one changes. So a refusal leaves every file as it was, and a program that watches never sees half of one.
 */
export async function changeFiles(
  workspace: string,
  action: ChangeAction,
  body: Buffer,
  pause: BeforeEffect,
): Promise<void> {
  const { files, emptied } = action;
  const staged = new Map<string, string>();
  const step = async (path: string, work: (find: Find, places: Places) => Promise<unknown>): Promise<void> => {
    // Each step closes its own folders, since a patch may name more than a process can hold open.
    const places = new Places(workspace);
    try {
      await work((wanted) => findIn(places, wanted), places);
    } catch (error) {
      throw refusalOf(error, "change", path);
    } finally {
      places.close();
    }
  };

  let changed = false;
  try {
    let offset = 0;
    for (const { path, put } of files) {
      if (!put) continue;
      const bytes = body.subarray(offset, offset + ("size" in put ? put.size : 0));
      offset += bytes.length;
      await step(path, (find) => {
        const hidden = hiddenNear(find, path);
        staged.set(path, hidden.path);
        return stage(find, hidden, put, bytes);
      });
    }
    await pause();
    for (const file of files) await step(file.path, (find) => assertAsExpected(find(file.path), file));
    const going = new Set([...files.filter(({ put }) => !put).map(({ path }) => path), ...emptied]);
    for (const path of staged.keys()) await step(path, (find) => assertRoomFor(find, path, going));

    for (const { path } of files.filter(({ put }) => !put)) {
      await step(path, (find) => fs.unlink(present(find, path).at));
      changed = true;
    }
    // One that still holds an excluded file stays.
    for (const path of emptied) await step(path, (find) => fs.rmdir(present(find, path).at).catch(() => {}));
    for (const [path, hidden] of staged) {
      await step(path, (find, places) => fs.rename(present(find, hidden).at, places.make(parsePath(path)).at));
      staged.delete(path);
      changed = true;
    }
  } catch (error) {
    if (!changed) throw error;
    throw new Incomplete(`only some of the files could be changed (${codeOf(error)})`, { cause: error });
  } finally {
    for (const hidden of staged.values())
      await step(hidden, (find) => fs.rm(present(find, hidden).at, { force: true }));
  }
}

function findIn(places: Places, path: string): Place | undefined {
  const normal = parsePath(path);
  try {
    return places.find(normal);
  } catch (error) {
    if (hasCode(error, "invalid_path")) return undefined;
    throw error;
  }
}

function present(find: Find, path: string): Place {
  const place = find(path);
  if (!place) throw changedMeanwhile(path);
  return place;
}

function changedMeanwhile(path: string): HandoffError {
  return new HandoffError("target_changed", `${JSON.stringify(path)} has just changed in the sandbox; read it again`);
}

function notStored(path: string): HandoffError {
  return new HandoffError("target_exists", `${JSON.stringify(path)} is in the sandbox, though not stored`);
}

/** An excluded file can stand where a new file needs a folder, or be in a folder that a file is to replace. */
async function assertRoomFor(find: Find, path: string, going: Set<string>): Promise<void> {
  let outermost = path;
  while (!find(outermost)) outermost = posix.dirname(outermost);
  const { at } = present(find, outermost);
  const stats = lstatSync(at, { throwIfNoEntry: false });
  if (stats && outermost !== path && !going.has(outermost)) throw notStored(outermost);
  if (!stats?.isDirectory()) return;
  for (const name of await fs.readdir(at, "buffer")) {
    const inner = `${path}/${nameFromBytes(name)}`;
    if (!going.has(inner)) throw notStored(inner);
    await assertRoomFor(find, inner, going);
  }
}

/** An unused name in the innermost folder on the way to `path` that exists already. */
function hiddenNear(find: Find, path: string): Place {
  const folder = posix.dirname(path);
  return find(posix.join(folder, hiddenName())) ?? hiddenNear(find, folder);
}

async function stage(find: Find, { at }: Place, put: NonNullable<FileChange["put"]>, bytes: Buffer): Promise<void> {
  if ("target" in put) return fs.symlink(nameToBytes(put.target), at);
  if ("source" in put) await copyKeepingHoles(present(find, put.source).at, at);
  else await fs.writeFile(at, bytes, { flag: "wx", mode: 0o600 });
  await fs.chmod(at, put.mode);
}

/** The scan before the start does not see excluded files, nor what a running process has written since. */
async function assertAsExpected(place: Place | undefined, { path, expected, put }: FileChange): Promise<void> {
  const stats = place && lstatSync(place.at, { throwIfNoEntry: false });
  if (!expected) {
    if (stats) throw notStored(path);
    return;
  }
  if (!place || !stats) throw changedMeanwhile(path);
  if (!put) await fs.access(place.folder, constants.W_OK);
  if (expected.type === "folder" && stats.isDirectory()) return;
  if (expected.type === "link" && stats.isSymbolicLink()) {
    const target = nameFromBytes(await fs.readlink(place.at, "buffer"));
    if (digestOf({ type: "link", name: "", mtime: 0, target }) === expected.digest) return;
  }
  if (expected.type === "file" && stats.isFile()) {
    const hash = createHash("sha256");
    await pipeline(createReadStream(place.at), hash);
    if (hash.digest("hex") === expected.digest) return;
  }
  throw changedMeanwhile(path);
}
