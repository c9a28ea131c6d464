import { MAX_TREE_BYTES, MAX_TREE_ENTRIES } from "../../../exporters/format/limits.js";
import { BLOCK } from "./tar-header.js";

/** The largest workspace, with room for each entry's headers. It also bounds what a small body can unfold to. */
export const MAX_ARCHIVE_BYTES = MAX_TREE_BYTES + MAX_TREE_ENTRIES * 8 * BLOCK;

/** One member of a tar or zip. */
export interface ArchiveEntry {
  type: "file" | "folder" | "link" | "hardLink" | "device";
  /** Escaped, and not yet checked. */
  path: string;
  target: string;
  mode: number;
  mtime: number;
  size: number;
  /** Readable until the next entry is asked for. */
  bytes: AsyncIterable<Buffer>;
}
