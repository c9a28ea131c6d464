export const MIB = 1024 * 1024;

/** Files are cut at fixed offsets, so an append or an overwrite in place uploads only the chunks it touched. */
export const CHUNK_BYTES = 4 * MIB;
/** Objects are compressed together in blocks. Larger compresses better but makes reading one small file dearer. */
export const BLOCK_BYTES = MIB;
/** The content one pack or frame aims for. Larger saves requests but each one in flight is held in memory. */
export const PACK_BYTES = 8 * MIB;
/** A pack's rows go into the ledger in one commit. In a large ledger each has its own page, and SQLite blocks while it syncs them. */
export const PACK_OBJECTS = 2048;

export const MAX_FRAME_BYTES = 96 * MIB;
export const MAX_NODE_BYTES = 256 * MIB;
export const MAX_TREE_ENTRIES = 2_000_000;
export const MAX_TREE_BYTES = 100 * 1024 * MIB;
export const MAX_NAME_BYTES = 255;
/** Leaves room under Linux's 4,096 for the folder that a tree is restored into. */
export const MAX_PATH_BYTES = 3800;
export const MAX_LINK_BYTES = 4095;

/** How many digests an error about lost content names in its details. */
export const MAX_REPORTED_DIGESTS = 100;
