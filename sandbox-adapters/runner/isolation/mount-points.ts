import { randomBytes } from "node:crypto";
import { chmodSync, lstatSync, renameSync, statSync } from "node:fs";
import { join, relative } from "node:path";
import { type HostView, isInside } from "./mounts.js";

const OWNER_ALL = 0o700;

/**
 * Readies `folder`, which actions see at `inner` and can write to, for the host paths that are shown inside it.
 * Bubblewrap follows links while it makes a mount point, so whatever an earlier action put in the way is renamed.
 * No process of that action is left to put it back.
 */
export function clearMountPoints(folder: string, inner: string, shown: HostView["shown"]): void {
  for (const { source, path } of shown) {
    if (path === inner || !isInside(path, inner)) continue;
    const names = relative(inner, path).split("/");
    const showsFile = statSync(source, { throwIfNoEntry: false })?.isDirectory() === false;
    let place = folder;
    for (const [depth, name] of names.entries()) {
      chmodSync(place, statSync(place).mode | OWNER_ALL);
      const parent = place;
      place = join(parent, name);
      const found = lstatSync(place, { throwIfNoEntry: false });
      if (!found) break;
      if (showsFile && depth === names.length - 1 ? found.isFile() : found.isDirectory()) continue;
      renameSync(place, join(parent, `displaced-${randomBytes(4).toString("hex")}`));
      break;
    }
  }
}
