import { HandoffError } from "../../../common/errors.js";
import type { Content } from "../../../exporters/content.js";
import { splitPath } from "../../../exporters/format/names.js";
import {
  assertWithinLimits,
  EMPTY_TREE,
  type Entry,
  encodeNode,
  type FileEntry,
  type LinkEntry,
  type TreeRef,
} from "../../../exporters/format/tree.js";
import { IMPLIED } from "../../workspaces/merge/overlay.js";

type Stage = ReturnType<Content["stage"]>;

interface DraftFolder {
  type: "folder";
  name: string;
  mode: number;
  mtime: number;
  children: Map<string, Draft>;
}

export type Draft = FileEntry | LinkEntry | DraftFolder;

export function draftFolder(name: string, mode: number, mtime: number): DraftFolder {
  return { type: "folder", name, mode, mtime, children: new Map() };
}

/** A tree put together from entries that arrive in any order. It holds their names and digests, never their bytes. */
export class DraftTree {
  readonly #root = draftFolder("", 0o755, 0);
  #placed = 0;

  find(path: string): Draft | undefined {
    let found: Draft | undefined = this.#root;
    for (const name of splitPath(path)) found = found?.type === "folder" ? found.children.get(name) : undefined;
    return found;
  }

  /** A later entry replaces an earlier one, as it does on disk. */
  put(parents: string[], draft: Draft): void {
    const refuse = (why: string): Error =>
      new HandoffError("invalid_path", `${JSON.stringify([...parents, draft.name].join("/").slice(0, 200))} ${why}`);
    let folder = this.#root;
    for (const name of parents) {
      const child = folder.children.get(name) ?? this.#place(folder, draftFolder(name, 0o755, IMPLIED));
      if (child.type !== "folder") throw refuse(`lies under the ${child.type} ${JSON.stringify(name)}`);
      folder = child;
    }
    const earlier = folder.children.get(draft.name);
    if (earlier?.type === "folder" && earlier.children.size > 0) {
      if (draft.type !== "folder") throw refuse(`is both a folder with content and a ${draft.type}`);
      draft.children = earlier.children;
    }
    this.#place(folder, draft);
  }

  /** Stores every folder's node and returns the root. */
  store(stage: Stage): Promise<TreeRef> {
    return storeFolder(this.#root, stage);
  }

  #place(folder: DraftFolder, draft: Draft): Draft {
    if (!folder.children.has(draft.name)) assertWithinLimits(0, ++this.#placed);
    folder.children.set(draft.name, draft);
    return draft;
  }
}

async function storeFolder(folder: DraftFolder, stage: Stage): Promise<TreeRef> {
  if (folder.children.size === 0) return EMPTY_TREE;
  const entries: Entry[] = [];
  for (const child of folder.children.values()) {
    entries.push(child.type === "folder" ? { ...child, ...(await storeFolder(child, stage)) } : child);
  }
  const { ref, bytes } = encodeNode(entries);
  await stage.addNode(ref.node, bytes);
  return ref;
}
