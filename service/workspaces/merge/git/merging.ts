import type { TreeRef } from "../../../../exporters/format/tree.js";
import type { Side, Sides } from "../sides.js";
import type { Edits, Files } from "./files.js";
import type { History } from "./history.js";
import type { NewObjects } from "./new-objects.js";
import type { RefWriter } from "./refs.js";
import type { Repository } from "./repository.js";

/** What the repositories of one merge of trees share. */
export interface Surroundings {
  files: Files;
  trees: Sides<TreeRef>;
  /** The tree with its other files merged, from which a merge commit is made. */
  merged: TreeRef;
  /** By work tree, the tips that were joined and what joined them. The repository around it records that. */
  joined: Map<string, Record<Side | "tip", string>>;
  /** A sentence for the record, about the git folder at `path`. */
  notes: { path: string; detail: string }[];
}

/** The merge of one repository, which is made as edits to the head's git folder. */
export interface Merging extends Surroundings {
  path: string;
  sides: Sides<Repository>;
  newObjects: Record<Side, NewObjects>;
  history: History;
  edits: Edits;
  refs: RefWriter;
  /** Where a branch or a `HEAD` must end up, to agree with the index that was chosen for it. */
  tips: Map<string, string | undefined>;
  note(detail: string): void;
}
