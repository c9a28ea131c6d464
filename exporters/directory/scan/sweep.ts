import { lstatSync, type Stats, statSync } from "node:fs";
import { diskPath } from "../../format/names.js";
import { listNames } from "../disk.js";
import { Pacer } from "../pacer.js";
import { hasStampAt, isFolderAt } from "./stamps.js";

/** How a folder looked when it was last scanned. */
export interface Look {
  /** Never given to another look, so that a thread need be sent each only once. */
  id: number;
  path: string;
  /** Joined by "/". */
  names: string;
  stamps: Float64Array;
  /** The folder itself, before it was listed. */
  own: Pick<Stats, "mode" | "dev" | "ino" | "mtimeMs" | "ctimeMs">;
  /** Whether its file system moves a folder's ctime whenever a name comes or goes. */
  ctimeShowsNames: boolean;
}

/** One comparison of remembered folders with the disk, in which any number of threads may take part. */
export interface Sweep {
  root: string;
  looks: readonly Look[];
  /** In shared memory: a verdict for each look, and then how many have been claimed. */
  board: Int32Array;
}

const [OPEN, SAME, CHANGED] = [0, 1, 2];

/** Returns the folders that may have changed. `share` can ask another thread to help, which is never waited for. */
export async function changedFolders(
  root: string,
  looks: readonly Look[],
  share?: (sweep: Sweep) => void,
): Promise<string[]> {
  // New memory each time, so that a thread that is late cannot answer for a later sweep.
  const board = new Int32Array(new SharedArrayBuffer((looks.length + 1) * Int32Array.BYTES_PER_ELEMENT));
  const sweep = { root, looks, board };
  share?.(sweep);
  const pacer = new Pacer();
  while (judgeNext(sweep)) if (pacer.due) await pacer.rest();
  const isSame = (look: Look, at: number): boolean => {
    const verdict = Atomics.load(board, at);
    return verdict === OPEN ? looksTheSame(root, look) : verdict === SAME;
  };
  return looks.filter((look, at) => !isSame(look, at)).map(({ path }) => path);
}

/** Claims one folder and gives its verdict. False if none was left. */
export function judgeNext({ root, looks, board }: Sweep): boolean {
  const at = Atomics.add(board, looks.length, 1);
  const look = looks[at];
  if (look) Atomics.store(board, at, looksTheSame(root, look) ? SAME : CHANGED);
  return look !== undefined;
}

function looksTheSame(root: string, { path, names, stamps, own, ctimeShowsNames }: Look): boolean {
  try {
    const disk = diskPath(root, path);
    const { mode, dev, ino, mtimeMs, ctimeMs } = path === "" ? statSync(disk) : lstatSync(disk);
    if (mode !== own.mode || mtimeMs !== own.mtimeMs) return false;
    const hasSameNames = ctimeShowsNames
      ? dev === own.dev && ino === own.ino && ctimeMs === own.ctimeMs
      : listNames(disk).join("/") === names;
    if (!hasSameNames || names === "") return hasSameNames;
    const prefix = path === "" ? "" : `${path}/`;
    // A subfolder has a look of its own.
    return names
      .split("/")
      .every((name, at) => isFolderAt(stamps, at) || hasStampAt(stamps, at, lstatSync(diskPath(root, prefix + name))));
  } catch {
    // The survey finds out what is wrong.
    return false;
  }
}
